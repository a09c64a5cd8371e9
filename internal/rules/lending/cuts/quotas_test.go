package cuts

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestQuotas(t *testing.T) {
	hungry := func(request int64) Claim { return Claim{Request: request, Limit: reclaimed.Saturated, Throttled: true} }
	for name, c := range map[string]struct {
		budget int64
		claims []Claim
		want   string
	}{
		"shared by requests":              {4000, []Claim{hungry(1000), hungry(3000)}, "[1000 3000]"},
		"a limit leaves the rest":         {4000, []Claim{{Request: 3000, Limit: 500}, hungry(1000)}, "[500 3500]"},
		"so does a pod that uses little":  {4000, []Claim{{Request: 3000, Limit: 4000, Use: 100, Quota: 3000}, hungry(1000)}, "[200 3800]"},
		"nothing is withheld for no one":  {4000, []Claim{{Request: 1000, Limit: reclaimed.Saturated, Quota: 100}}, "[4000]"},
		"a pod can always start and exit": {0, []Claim{hungry(1000), {Limit: 1000, InTransit: true}, {Limit: 20}}, "[50 250 20]"},
		"a saturated request is a weight": {4000, []Claim{hungry(reclaimed.Saturated), hungry(reclaimed.Saturated)}, "[2000 2000]"},
	} {
		if got := fmt.Sprint(Quotas(c.budget, c.claims)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestQuotasStayWithinBudgetAndLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 2000 {
		budget, claims := random.Int64N(20_000), make([]Claim, random.IntN(8))
		for i := range claims {
			claims[i] = Claim{
				Request: random.Int64N(4000), Limit: 1 + random.Int64N(8000), Use: random.Int64N(4000),
				Quota: random.Int64N(4000), Throttled: random.IntN(2) == 0,
			}
		}
		var aboveFloors int64
		for i, quota := range Quotas(budget, claims) {
			if quota <= 0 || quota > claims[i].Limit {
				t.Fatalf("%+v got %d", claims[i], quota)
			}
			if quota > minQuota {
				aboveFloors += quota
			}
		}
		if aboveFloors > budget {
			t.Fatalf("%+v got %d of %d", claims, aboveFloors, budget)
		}
	}
}

func TestQuotaPeriodBoundsTheWaitWhileThrottled(t *testing.T) {
	for idle := int64(0); idle <= 8000; idle += 70 {
		for quota := int64(10); quota <= 9000; quota += 90 {
			period := QuotaPeriod(quota, idle)
			wait := period * time.Duration(max(idle-quota, 0)) / time.Duration(max(idle, 1))
			if period < 100*time.Millisecond || period > 500*time.Millisecond || wait > 100*time.Millisecond {
				t.Fatalf("%d of %d idle: a period of %s, with a wait of %s", quota, idle, period, wait)
			}
		}
	}
	if got := QuotaPeriod(1200, 1400); got != 500*time.Millisecond {
		t.Errorf("the default ceiling on a node that is 30%% busy gives %s", got)
	}
}
