package upstream

import (
	"testing"
	"time"
)

func TestAWaitingPodAlwaysHasAnEventThatHasNotExpired(t *testing.T) {
	const retryEvery, eventLife = 330 * time.Second, time.Hour
	created := time.Unix(1000, 0)
	recorded, count := created, 0
	for now := created.Add(retryEvery); now.Sub(created) < 24*time.Hour; now = now.Add(retryEvery) {
		if now.Sub(recorded) >= eventLife {
			t.Fatalf("the pod has no event after %s", now.Sub(created))
		}
		if reminderDue(created, now.Add(-retryEvery), now) {
			recorded, count = now, count+1
		}
	}
	if count != 47 {
		t.Errorf("%d reminders in a day, want one for each half hour but the first", count)
	}
}
