package replay

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func everyFiveMinutes(until time.Duration) (times []time.Duration) {
	for at := time.Duration(0); at <= until; at += 5 * time.Minute {
		times = append(times, at)
	}
	return times
}

func job(submit, duration time.Duration, cores, gib int64, team string) trace.Job {
	return trace.Job{Submit: time.Unix(0, 0).Add(submit), Duration: duration, Request: trace.Resources{CPU: 1000 * cores, Memory: gib << 30}, Team: team}
}

func withJobs(t *testing.T, usage *trace.Trace, jobs ...trace.Job) *trace.Trace {
	t.Helper()
	if err := usage.SetJobs(jobs); err != nil {
		t.Fatal(err)
	}
	return usage
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-3*want }

// steady leaves 9 cores idle and a budget of 8, for a day after the warm-up.
func steady() *trace.Trace {
	return onePod("a", everyFiveMinutes(2*day), func(time.Duration) int64 { return 1000 })
}

func TestJobsTakeTurnsAtTheRoom(t *testing.T) {
	result := mustRun(t, withJobs(t, steady(), job(30*time.Hour, 100*time.Second, 6, 1, "")), Options{Copies: 3, Prices: Prices{CoreHour: 2}})
	b := result.Batch
	if b.Submitted != 3 || b.Finished != 3 || b.WaitSeconds.P50 != 100 || b.WaitSeconds.P90 != 200 || b.Slowdown.P90 != 1 || !near(b.Goodput, 3*6*100/(9*86400.0)) {
		t.Errorf("batch = %+v", b)
	}
	if cores := 3 * 6 * 100 / 86400.0; !near(result.Gain.Nodes, cores/10) || !near(result.Gain.PerMonth, cores*2*730) {
		t.Errorf("gain = %+v", result.Gain)
	}
	if peer := result.KoordinatorBatch; peer.Submitted != 3 || peer.Started != 0 {
		t.Errorf("on an offer of 5 cores: %+v", peer)
	}
}

func TestASuppressedJobIsSlowed(t *testing.T) {
	// For two hours the job gets 3 of its 6 cores.
	usage := onePod("a", everyFiveMinutes(2*day), func(at time.Duration) int64 {
		if at >= 31*time.Hour && at < 33*time.Hour {
			return 6000
		}
		return 1000
	})
	if b := mustRun(t, withJobs(t, usage, job(30*time.Hour, 4*time.Hour, 6, 1, "")), Options{}).Batch; b.Slowdown.P50 != 1.25 || b.Evictions != 0 || !near(b.CoreHours, 24) {
		t.Errorf("batch = %+v", b)
	}
}

func TestAnEvictedJobStartsAgainFromNothing(t *testing.T) {
	usage := edited(steady(), func(at time.Duration, nodes [][]trace.Pod) {
		if at == 31*time.Hour {
			nodes[0][0].Use.Memory = 7500 << 20
		}
	})
	lenient := &v1alpha1.ReclaimPolicySpec{Settings: v1alpha1.Settings{MinReclaimedResourceForReport: v1alpha1.Amounts{"memory": resource.MustParse("3Gi")}}}
	b := mustRun(t, withJobs(t, usage, job(30*time.Hour, 3*time.Hour, 2, 3, "")), Options{Policy: lenient}).Batch
	if b.Evictions != 1 || b.Started != 1 || b.Finished != 1 || !near(b.Lost, 0.25) || b.Slowdown.P50 != 1 || !near(b.CoreHours, 6) {
		t.Errorf("batch = %+v", b)
	}
}

func TestAFloodAndAJobThatFitsNowhereHoldNobodyUp(t *testing.T) {
	jobs := []trace.Job{job(29*time.Hour, time.Hour, 64, 1, "late"), job(30*time.Hour+time.Minute, time.Hour, 1, 1, "late")}
	for range 200 {
		jobs = append(jobs, job(30*time.Hour, 20*time.Hour, 1, 1, "flood"))
	}
	jobs[2].Duration = time.Hour
	result := mustRun(t, withJobs(t, steady(), jobs...), Options{})
	if b := result.Batch; b.Finished != 2 || !strings.Contains(strings.Join(result.Notes, ""), "1 are larger than any node") {
		t.Errorf("batch = %+v, notes = %q", b, result.Notes)
	}
}

func TestTheSlowdownFollowsItsSetting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var jobs []trace.Job
	for range 3000 {
		jobs = append(jobs, job(time.Duration(random.Int64N(int64(2*day))), time.Duration(1+random.IntN(12))*time.Hour, 1<<random.IntN(3), 1, ""))
	}
	var last Result
	for i, cpu := range []v1alpha1.CPUHeadroom{{AcceptedSlowdown: "1"}, {}, {AcceptedSlowdown: "1.3"}} {
		result := mustRun(t, withJobs(t, generated(4, 7*day), jobs...), Options{Policy: &v1alpha1.ReclaimPolicySpec{Settings: v1alpha1.Settings{CPUHeadroom: cpu}}})
		b, limit := result.Batch, []float64{1.05, 1.1, 1.3}[i]
		t.Logf("%+v: %+v", cpu, b)
		if b.Slowdown.P90 > limit || b.Lost > 0.005 || i > 0 && (b.Goodput <= last.Batch.Goodput || b.Slowdown.P90 < 1+(limit-1)/3 || b.Goodput < 1.5*result.KoordinatorBatch.Goodput) {
			t.Errorf("with %+v, Koordinator's goodput is %.3f", cpu, result.KoordinatorBatch.Goodput)
		}
		last = *result
	}
}

func TestNodesThatComeAndGoCountForTheirTime(t *testing.T) {
	// Two of the eight are there at any time.
	whole := mustRun(t, generated(8, 4*day), Options{})
	result := mustRun(t, withJobs(t, edited(generated(8, 4*day), func(at time.Duration, nodes [][]trace.Pod) {
		for i := range nodes {
			if i/2 != min(int(at/day), 3) {
				nodes[i] = nil
			}
		}
	}), job(40*time.Hour, 12*time.Hour, 1, 1, "")), Options{})
	if result.Nodes != 2 || result.NodesSeen != 8 || math.Abs(result.CPU.Capacity-64) > 0.1 || math.Abs(4*result.CPU.Methods[byPolicy].Gained/whole.CPU.Methods[byPolicy].Gained-1) > 0.1 {
		t.Errorf("%s %+v", result.Summary(), result.CPU.Methods[byPolicy])
	}
	if b := result.Batch; b.Evictions != 1 || b.Finished != 1 || !near(b.Lost, 0.4) {
		t.Errorf("a job on a node that went away: %+v", b)
	}
}

func TestTheOfferByHourAndTheOneThatHolds(t *testing.T) {
	usage := onePod("a", everyFiveMinutes(3*day), func(at time.Duration) int64 { return 1000 + 4000*int64(at%day/(21*time.Hour)) })
	cpu := mustRun(t, usage, Options{}).CPU
	if cpu.ByHour[22] > 4.4 || cpu.ByHour[10] < 7.5 || cpu.Reliable > 4.4 || cpu.Reliable < 3 {
		t.Errorf("%.1f cores hold, and by hour %.1f", cpu.Reliable, cpu.ByHour)
	}
}

func TestAJobFallsBackAtItsDeadlineAndStillCosts(t *testing.T) {
	long := job(30*time.Hour, time.Hour, 6, 1, "a")
	long.Terms = trace.Terms{Adopted: true, Deadline: 10 * time.Minute}
	huge := long
	huge.Request.Memory, huge.Team = 9<<30, "b"
	result := mustRun(t, withJobs(t, steady(), long, huge), Options{Copies: 3, Prices: Prices{CoreHour: 1}})
	if b := result.Batch; b.Finished != 1 || b.FellBack != 2 || b.Ordinary != 3 || b.Waiting != 0 || b.WaitSeconds.P90 != 600 {
		t.Errorf("batch = %+v", b)
	}
	const perMonth = 730.0 / 24
	if a := result.Teams[0]; !near(a.Moved.CoreHours, 6*perMonth) || !near(a.Fallback.Cost, 12*perMonth) || len(result.TooLarge) != 1 || result.TooLarge[0].Team != "b" {
		t.Errorf("teams = %+v, and too large are %+v", result.Teams, result.TooLarge)
	}
	if bill := result.Bill; !near(bill.Before.NodeHours-bill.After.NodeHours, 0.6*perMonth) {
		t.Errorf("bill = %+v", bill)
	}
}

func TestAJobThatNeverStartsCountsInTheWaits(t *testing.T) {
	result := mustRun(t, withJobs(t, steady(), job(30*time.Hour, time.Hour, 6, 1, "")), Options{})
	if own, peer := result.Batch, result.KoordinatorBatch; own.WaitSeconds.P90 != 0 || peer.Waiting != 1 || peer.WaitSeconds.P90 != 18*3600 {
		t.Errorf("waits are %+v, and on a smaller offer %+v", own, peer)
	}
}

func TestJobsOfManySizesFillTheRoomPastThoseThatNeverFit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	var jobs []trace.Job
	for i := range 6000 {
		// Nodes lend about 20 cores and 60 GiB, so some of each kind never fit.
		j := job(day+time.Duration(i)*time.Second, time.Duration(20+random.IntN(100))*time.Minute, 1, 1, "")
		if i%2 == 0 {
			j.Request.CPU += random.Int64N(31_000)
		} else {
			j.Request.Memory += random.Int64N(100 << 30)
		}
		jobs = append(jobs, j)
	}
	if b := mustRun(t, withJobs(t, generated(4, 3*day), jobs...), Options{}).Batch; b.Goodput < 0.65 || b.Started+b.Waiting != 6000 {
		t.Errorf("batch = %+v", b)
	}
}
