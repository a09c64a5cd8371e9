package placement

import (
	"time"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// WatchedReport is one version of a NodeHeadroom, for a caller that watches them and so can date a report by its own clock.
type WatchedReport struct {
	Report Report // as ReportOf dates it

	updated time.Time // by the node's clock
	created time.Time
	tracked bool // the API server records the time of each write
}

// WatchedReportOf reads a NodeHeadroom, which may be nil. It needs the object's managedFields.
func WatchedReportOf(headroom *v1alpha1.NodeHeadroom) WatchedReport {
	if headroom == nil {
		return WatchedReport{}
	}
	return WatchedReport{
		Report:  ReportOf(headroom),
		updated: headroom.Status.UpdateTime.Time,
		created: headroom.CreationTimestamp.Time,
		tracked: len(headroom.ManagedFields) > 0,
	}
}

// Repeats reports whether this version says nothing new. A relist or a new label is no sign of life, so the earlier date stands.
func (w WatchedReport) Repeats(before WatchedReport) bool {
	return w.Report == before.Report && w.updated.Equal(before.updated)
}

// SeenAt dates a new version by when the watcher saw it, so that a node's wrong clock does no harm. initial says that it
// is from the watch's first list. Such a report may be of any age, so it keeps its own date unless that is in the future.
// So after a start, a node whose clock is slow may look outdated until its next report.
func (w WatchedReport) SeenAt(now time.Time, initial bool) Report {
	report := w.Report
	switch {
	case report.Time.IsZero():
	case initial && !report.Time.After(now):
	case initial && !w.tracked && w.created.Before(now):
		// The node's clock is ahead, and the API server tracks no writes to an object that was created empty.
		report.Time = w.created
	default:
		report.Time = now
	}
	return report
}
