package placement

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAWatchedReportIsDatedByWhenItWasSeen(t *testing.T) {
	const created = -24 * time.Hour
	now := time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		nodeClock time.Duration
		initial   bool
		want      time.Duration
	}{
		"a slow clock does not age a new report":                  {nodeClock: -time.Hour},
		"a fast clock does not prolong it":                        {nodeClock: time.Hour},
		"at start-up a report keeps its age":                      {nodeClock: -time.Hour, initial: true, want: -time.Hour},
		"at start-up one from the future is as old as its object": {nodeClock: time.Hour, initial: true, want: created},
	} {
		watched := WatchedReportOf(&v1alpha1.NodeHeadroom{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(created))},
			Status:     v1alpha1.NodeHeadroomStatus{UpdateTime: metav1.NewTime(now.Add(c.nodeClock))},
		})
		if got := watched.SeenAt(now, c.initial).Time.Sub(now); got != c.want {
			t.Errorf("%s: it is dated %s from now, want %s", name, got, c.want)
		}
	}
	if got := WatchedReportOf(nil).SeenAt(now, false); got != (Report{}) {
		t.Errorf("a missing report is %+v", got)
	}
}
