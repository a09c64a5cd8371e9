package simulate

import (
	"math"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
)

// A trace does not say how many pods a node may have, so jobs get the kubelet's default.
const podSlots = 110

// host is a node with its report and its jobs.
type host struct {
	*Node

	runs      []*run
	report    placement.Report
	occupancy placement.Occupancy
	measured  bool
	changed   bool // it may have more room than at the last round of placements
	// updated is when its runs were last given their work, and nextEnd when the first of them will be done.
	updated, nextEnd float64
}

func (h *host) fits(requests reclaimed.Resources) bool {
	return placement.Fit(&placement.Tenant{Lent: requests, Tolerance: reclaimed.AnyRate}, &h.report, &h.occupancy, time.Time{}).Refusal == placement.Admitted
}

func (h *host) remove(gone func(*run) bool) {
	h.runs = slices.DeleteFunc(h.runs, func(r *run) bool {
		if !gone(r) {
			return false
		}
		r.job.team.Lent = r.job.team.Lent.Sub(r.job.requests)
		return true
	})
	h.changed = true
	h.refresh()
}

func (h *host) refresh() {
	h.Pods, h.occupancy = h.Pods[:0], placement.Vacant(podSlots, int(config.DefaultHeadroomArgs().ReservedPodSlots))
	for _, r := range h.runs {
		h.Pods = append(h.Pods, &r.Pod)
		h.occupancy.Add(placement.Tenant{Lent: r.job.requests, Tolerance: reclaimed.AnyRate})
	}
	h.ShareCPU()
	h.nextEnd = math.Inf(1)
	for _, r := range h.runs {
		if h.measured {
			h.nextEnd = min(h.nextEnd, h.updated+r.left/float64(r.Use.CPU))
		}
	}
}

// run is one attempt at a job. Work is in millicore-seconds.
type run struct {
	Pod

	job          *job
	left, scored float64
	seconds      float64
}

func (r *run) work(seconds float64) float64 {
	done := min(seconds*float64(r.Use.CPU), r.left)
	r.left, r.seconds = r.left-done, r.seconds+done/float64(r.Use.CPU)
	return done
}

// done allows a millisecond for rounding.
func (r *run) done() bool { return r.left < float64(r.Use.CPU)/1000 }
