package report

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func lendingOutlook() Outlook {
	return Outlook{
		Conditions: Conditions{Lending: metav1.Condition{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonLending}},
		CPU:        &offer.Terms{Capacity: 10_000, Budget: 9000, Firm: 9000},
	}
}

func TestAFallIsReportedAtOnceAndARiseSlowly(t *testing.T) {
	now, reporter := time.Unix(1e9, 0), NewReporter(1)
	outlook := lendingOutlook()
	// offer steps until a write, and returns the offer written and the time that it took.
	offer := func(millicores int64) (int64, time.Duration) {
		outlook.CPU.Offer = millicores
		for waited := time.Second; ; waited += time.Second {
			now = now.Add(time.Second)
			if status := reporter.Next(now, &outlook); status != nil {
				return status.Offered.Cpu().MilliValue(), waited
			}
		}
	}
	for _, step := range []struct {
		name            string
		offer, want     int64
		soonest, latest time.Duration
	}{
		{"the first is rounded down", 5009, 5000, 0, time.Second},
		{"a fall", 4000, 4000, 0, time.Second},
		{"a rise", 8000, 8000, riseWindow, 2 * riseWindow},
		{"a slight fall waits for the heartbeat", 7950, 7950, 55 * time.Second, 66 * time.Second},
		{"and so does no change", 7950, 7950, 55 * time.Second, 66 * time.Second},
		{"twice", 7950, 7950, 55 * time.Second, 66 * time.Second},
		{"a fall long after a rise", 4000, 4000, 0, time.Second},
		{"leaves the next rise as quick", 8000, 8000, riseWindow, 2 * riseWindow},
		{"a fall soon after a rise", 4000, 4000, 0, time.Second},
		{"holds the next rise back", 8000, 4000, 55 * time.Second, 66 * time.Second},
	} {
		if got, waited := offer(step.offer); got != step.want || waited < step.soonest || waited > step.latest {
			t.Errorf("%s: wrote %d after %s", step.name, got, waited)
		}
	}
	for fell := now.Add(-time.Minute); ; {
		got, _ := offer(8000)
		if got == 8000 {
			break
		}
		if now.Sub(fell) > 2*waryWindow {
			t.Fatalf("after %s the offer is still %d", now.Sub(fell), got)
		}
	}
	outlook.OnlineRequests = reclaimed.Resources{CPU: 1}
	if got, waited := offer(9000); got != 9000 || waited != time.Second {
		t.Errorf("when the online pods changed: wrote %d after %s", got, waited)
	}
}

func TestNodesSpreadTheirHeartbeats(t *testing.T) {
	const nodes = 10
	heartbeats := map[time.Time]bool{}
	for seed := range uint64(nodes) {
		reporter := NewReporter(seed)
		reporter.Next(time.Unix(1e9, 0), new(lendingOutlook()))
		heartbeats[reporter.heartbeat] = true
	}
	if len(heartbeats) < nodes {
		t.Errorf("only %d different heartbeats", len(heartbeats))
	}
}
