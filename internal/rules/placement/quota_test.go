package placement

import (
	"testing"
	"time"
)

func TestAQuotaIgnoresNoiseAndFollowsALastingChange(t *testing.T) {
	now, quota := time.Unix(0, 0), Quota{}
	follow := func(steps int, cpu func(step int) int64) (writes int) {
		for step := range steps {
			before := quota.Published
			now = now.Add(5 * time.Second)
			if quota = quota.Follow(amount(cpu(step), 1<<30), now); quota.Published != before {
				writes++
			}
		}
		return writes
	}
	if writes := follow(100, func(step int) int64 { return []int64{100_000, 120_000, 80_000}[step%3] }); writes != 1 || quota.Published != amount(100_000, 1<<30) {
		t.Errorf("noise of a fifth gave %d writes and %v, want only the first offer", writes, quota.Published)
	}
	if follow(120, func(int) int64 { return 50_000 }); quota.Published.CPU < 50_000 || quota.Published.CPU > 52_000 {
		t.Errorf("ten minutes after the offer halved, the quota is %v", quota.Published)
	}
}
