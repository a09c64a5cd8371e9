package reports

import (
	"encoding/json"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestANodeWhoseClockIsSlowCountsOnceItIsSeenToReport(t *testing.T) {
	now := time.Now()
	written := func(at time.Time) *nodeReport {
		status, err := json.Marshal(v1alpha1.NodeHeadroomStatus{
			UpdateTime: metav1.NewTime(at),
			Offered:    reclaimed.Resources{CPU: 4000}.List(),
			Conditions: []metav1.Condition{{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue}},
		})
		if err != nil {
			t.Fatal(err)
		}
		return decodeReport(&stored.Object{ObjectMeta: metav1.ObjectMeta{Name: "slow"}, Status: status})
	}
	reports := &Reports{synced: func() bool { return true }, byNode: map[string]placement.Report{}}
	expect := func(when string, at time.Time, want int64) {
		t.Helper()
		if offered, err := reports.Offer(t.Context(), at); err != nil || offered.CPU != want {
			t.Errorf("%s the offer is %dm, %v, want %dm", when, offered.CPU, err, want)
		}
	}
	first, second := written(now.Add(-time.Hour)), written(now.Add(-59*time.Minute))
	reports.record(nil, first, true)
	expect("at start-up", now, 0)
	reports.record(first, first, false)
	expect("after a relist", now, 0)
	reports.record(first, second, false)
	expect("after a new report", now, 4000)
	expect("once the agent has been silent", now.Add(time.Hour), 0)
}
