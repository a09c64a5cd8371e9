package replay

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Each job requests 2 cores and 4Gi of a node that lends 8 and about 7, and one more always waits.
func TestLendingByUseLosesLittleWhenUseChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var times []time.Duration
	for at := time.Duration(0); at <= 2*day; at += 30 * time.Second {
		times = append(times, at)
	}
	for name, mebibytes := range map[string]func(run int) float64{
		"steady":                       func(int) float64 { return 500 },
		"doubles once":                 func(run int) float64 { return float64(int(900) << min(run/100, 1)) },
		"doubles from run to run":      func(run int) float64 { return math.Min(32*math.Exp2(float64(max(run-100, 0))), 4096) },
		"varies tenfold":               func(int) float64 { return 400 * math.Pow(10, random.Float64()) },
		"is now and then ten times it": func(int) float64 { return 400 * math.Pow(10, float64(random.IntN(20)/19)) },
	} {
		var jobs []trace.Job
		for run := range 900 {
			j := job(day+time.Duration(run)*90*time.Second, 15*time.Minute, 2, 4, "team")
			j.Use = trace.Resources{CPU: 700, Memory: int64(mebibytes(run)) << 20}
			jobs = append(jobs, j)
		}
		replayed := func(mode v1alpha1.SizingMode) *Result {
			usage := withJobs(t, onePod("a", times, func(time.Duration) int64 { return 1000 }), jobs...)
			return mustRun(t, usage, Options{Policy: &v1alpha1.ReclaimPolicySpec{Sizing: mode}})
		}
		byUse, asRequested := replayed("").Batch, replayed(v1alpha1.SizingAsRequested).Batch
		t.Logf("%s: %+v, and as requested %.3f", name, byUse, asRequested.Goodput)
		if byUse.Lost > 0.02 || byUse.EvictedTwice > 0 || byUse.Goodput < 0.99*asRequested.Goodput || name == "steady" && byUse.Goodput < 3*asRequested.Goodput {
			t.Errorf("a workload whose memory %s does badly", name)
		}
	}
}
