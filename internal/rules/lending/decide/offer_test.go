package decide

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestSettingsShapeBudgetAndOffer(t *testing.T) {
	// Online pods use 2 cores and request 4, which is their forecast while they are new.
	for settings, want := range map[string]struct{ budget, offer int64 }{
		"{}":                                        {7000, 5500},
		`cpuHeadroom: {riskPercent: "1"}`:           {7000, 5500},
		`cpuHeadroom: {acceptedSlowdown: "1"}`:      {7000, 5000},
		`cpuHeadroom: {acceptedSlowdown: "1.5"}`:    {7000, 7500},
		"thresholds: {cpuSuppressPercent: 30}":      {1000, 0},
		"reservedResourceForAllocate: {cpu: 1}":     {6000, 4400},
		"reservedResourceForReport: {cpu: 1}":       {7000, 4500},
		"minReclaimedResourceForReport: {cpu: 8}":   {7000, 8000},
		"minReclaimedResourceForAllocate: {cpu: 8}": {8000, 8000},
		"cpuHeadroom: {maxCapacityPercent: 20}":     {7000, 2000},
		"{cpuHeadroom: {maxCapacityPercent: 20}, reservedResourceForReport: {cpu: 500m}}": {7000, 1500},
		"reservedResourceForAllocate: {cpu: 1E}":                                          {0, 0},
	} {
		t.Run(settings, func(t *testing.T) {
			n := newTestNode(t, settings)
			n.OnlinePodsUse.CPU = 2000
			n.online = []lending.OnlinePod{{UID: "web", Requests: reclaimed.Resources{CPU: 4000}, Use: n.OnlinePodsUse, NotRunning: true}}
			if d := n.step(time.Second); d.CPUBudget != want.budget || d.Outlook.CPU.Offer != want.offer {
				t.Errorf("budget %d and offer %d, want %v", d.CPUBudget, d.Outlook.CPU.Offer, want)
			}
		})
	}
}

func TestTheSystemCountsAtLeastItsReservation(t *testing.T) {
	for systemUse, want := range map[int64]int64{200: 8000, 3000: 6000} {
		n := newTestNode(t, "{}")
		n.Allocatable.CPU, n.SystemUse.CPU = 9000, systemUse
		if got := n.step(time.Second).CPUBudget; got != want {
			t.Errorf("with the system at %dm the budget is %d, want %d", systemUse, got, want)
		}
	}
}

func TestCacheLendPercent(t *testing.T) {
	for lent, want := range map[int]int64{0: 65 * percent, 50: 75 * percent, 100: 85 * percent} {
		n := newTestNode(t, fmt.Sprintf("memoryHeadroom: {cacheLendPercent: %d}", lent))
		n.OnlineCache = 20 * percent
		if got := n.step(time.Second).Outlook.Memory; got.Offer != want || got.Budget != 85*percent {
			t.Errorf("lending %d%%: %+v, want an offer of %d", lent, got, want)
		}
	}
}

func TestAnIdleNewPodIsChargedOnceAndEvictsNothing(t *testing.T) {
	n := newTestNode(t, "thresholds: {minSuppressionToleranceDuration: 0s}")
	n.add("a", 0, 4000, percent)
	n.pod("a").Tolerance = 1
	n.online = []lending.OnlinePod{{UID: "idle", Requests: reclaimed.Resources{CPU: 8000}}}
	n.expectEvictions(time.Second, "")
	if cpu := n.decision.Outlook.CPU; cpu.Offer != 1100 || cpu.NewPods != 8000 || cpu.Budget != 9000 {
		t.Fatalf("at first: %+v", cpu)
	}
	for range 2 * forecast.WarmUp / time.Minute {
		n.step(time.Minute)
	}
	if cpu := n.decision.Outlook.CPU; cpu.Offer < 6000 || cpu.NewPods > 2000 {
		t.Fatalf("after the warm-up: %+v", cpu)
	}
}

func TestOverselling(t *testing.T) {
	for name, c := range map[string]struct {
		maxRate      string
		use, written int64
		throttled    bool
		want         int64
	}{
		"is off by default":          {maxRate: "1", use: 1000, want: 9000},
		"aims at the target":         {maxRate: "2", use: 2000, want: 10800},
		"stops at the maximum":       {maxRate: "1.1", use: 100, want: 9900},
		"needs pods that use little": {maxRate: "2", use: 3000, want: 9000},
		"does not count twice":       {maxRate: "2", use: 1000, written: 8000, want: 9000},
		"needs unthrottled pods":     {maxRate: "2", use: 1000, throttled: true, want: 9000},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTestNode(t, fmt.Sprintf("cpuHeadroom: {oversell: {maxRate: %q}}", c.maxRate))
			n.add("a", 0, 4000, percent)
			n.pod("a").Use.CPU, n.pod("a").Throttled, n.pod("a").Written.CPU = c.use, c.throttled, c.written
			if first := n.step(time.Second).Outlook.CPU; first.Oversold != first.Headroom {
				t.Errorf("oversold at first sight: %+v", first)
			}
			for range 120 {
				n.step(time.Minute)
			}
			if o := n.decision.Outlook; o.CPU.Oversold != c.want || o.CPU.Offer != min(c.want*11/10, 10_000) || o.Memory.Oversold != o.Memory.Headroom {
				t.Errorf("%+v and %+v, want %d oversold", o.CPU, o.Memory, c.want)
			}
		})
	}
}

func TestBudgetFallsAtOnceAndComesBackInSteps(t *testing.T) {
	n := newTestNode(t, "{}")
	n.step(time.Second)
	n.OnlinePodsUse.CPU = 8000
	if got := n.step(100 * time.Millisecond).CPUBudget; got != 1000 {
		t.Fatalf("the budget fell to %d", got)
	}
	for range 100 {
		n.step(100 * time.Millisecond)
	}
	n.OnlinePodsUse.CPU = 0
	var got []int64
	for range 5 {
		got = append(got, n.step(time.Second).CPUBudget)
	}
	if want := "[5000 7000 8000 9000 9000]"; fmt.Sprint(got) != want {
		t.Errorf("it came back as %v, want %s", got, want)
	}
}

func TestJitterCostsLittleBudgetAndHidesNoRise(t *testing.T) {
	const tick, ticks = 100 * time.Millisecond, 600
	n, random := newTestNode(t, "{}"), rand.New(rand.NewPCG(9, 10))
	var sum int64
	for range ticks {
		n.OnlinePodsUse.CPU = 3000 + int64(250*random.NormFloat64())
		sum += n.step(tick).CPUBudget
	}
	if mean := sum / ticks; mean < 5900 || mean > 6050 {
		t.Errorf("the mean budget is %d, where 6000 is left on average", mean)
	}
	n.OnlinePodsUse.CPU = 4500
	if got := n.step(tick).CPUBudget; got != 4500 {
		t.Errorf("after a rise the budget is %d", got)
	}
}

func TestBudgetFollowsARiseThatStraddlesTwoSamples(t *testing.T) {
	const tick, rise = 100 * time.Millisecond, 4000
	for part := int64(0); part <= rise; part += 50 {
		n, random := newTestNode(t, "{}"), rand.New(rand.NewPCG(9, 10))
		for range 50 {
			n.OnlinePodsUse.CPU = 3000 + int64(250*random.NormFloat64())
			n.step(tick)
		}
		n.OnlinePodsUse.CPU = 3000 + part
		n.step(tick)
		n.OnlinePodsUse.CPU = 3000 + rise
		// A fall of up to 2% of the node may wait for a second.
		if got := n.step(tick).CPUBudget; got > 2000+200 {
			t.Errorf("with %d of the rise in the first sample, the budget is %d after the second", part, got)
		}
	}
}

func TestWhatCannotBeMeasuredIsNotOffered(t *testing.T) {
	n := newTestNode(t, "minReclaimedResourceForReport: {cpu: 1, memory: 1Gi}")
	n.MemoryError = errors.New("no memory controller")
	status := report.NewReporter(1).Next(n.now, &n.step(time.Second).Outlook)
	if got := reclaimed.FromList(status.Offered); got.CPU != 9900 || got.Memory != 0 || status.Conditions[1].Message != "no memory controller" {
		t.Errorf("without memory: %v, %v", got, status.Conditions)
	}
	n.CPUError = errors.New("no cpu.stat")
	status = report.NewReporter(1).Next(n.now, &n.step(time.Second).Outlook)
	n.expectReason(v1alpha1.ReasonNotMeasured)
	if got := reclaimed.FromList(status.Offered); got != (reclaimed.Resources{}) || n.decision.CPUBudget != 0 {
		t.Errorf("without CPU: offer %v, budget %d", got, n.decision.CPUBudget)
	}
}

func TestWhereNoCutCanBeTriedSustainedPressureStopsLending(t *testing.T) {
	for reason, stall := range map[string]func(*lending.Sample, float64){
		v1alpha1.ReasonIOPressure:     func(s *lending.Sample, share float64) { s.IOStall = share },
		v1alpha1.ReasonMemoryPressure: func(s *lending.Sample, share float64) { s.MemoryStall = share },
	} {
		n := newTestNode(t, "protect: {disk: false, pageCache: false}")
		n.add("a", 0, 1000, percent)
		for _, phase := range []struct {
			share  float64
			during time.Duration
			want   string
		}{
			{0.5, 20 * time.Second, v1alpha1.ReasonLending}, {0, time.Second, v1alpha1.ReasonLending},
			{0.5, 20 * time.Second, v1alpha1.ReasonLending}, {0.5, 20 * time.Second, reason},
			{0, 20 * time.Second, reason}, {0, 20 * time.Second, v1alpha1.ReasonLending},
		} {
			stall(&n.Sample, phase.share)
			n.expectEvictions(phase.during, "")
			n.expectReason(phase.want)
		}
	}
}

func TestBurstsStarveNothingAndTheReportShowsWhatWasEnforced(t *testing.T) {
	const tick, ticks, capacity, ceiling = 100 * time.Millisecond, 1200, 10_000, 9000
	for name, c := range map[string]struct{ every, length, calm int }{
		"a tick in eight":       {8, 1, 3000},
		"300 ms of each second": {10, 3, 0},
		"200 ms of every 400":   {4, 2, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTestNode(t, "{}")
			var online, used, enforced, reported, budget int64
			for i := range ticks {
				n.OnlinePodsUse.CPU = int64(c.calm)
				if i%c.every < c.length {
					n.OnlinePodsUse.CPU = capacity
				}
				// The budget in force is the last tick's.
				online, used = online+n.OnlinePodsUse.CPU, used+min(budget, capacity-n.OnlinePodsUse.CPU)
				budget = n.step(tick).CPUBudget
				if n.OnlinePodsUse.CPU == capacity && budget != 0 {
					t.Fatalf("in a burst the budget is %d", budget)
				}
				if i >= ticks/2 {
					enforced, reported = enforced+budget, reported+n.decision.Outlook.CPU.Budget
				}
			}
			// All but the first tick after each burst.
			calmTicks := int64(ticks / c.every * (c.every - c.length - 1))
			if want := calmTicks * (ceiling - int64(c.calm)); used < want*95/100 {
				t.Errorf("batch used %d of %d, with %d left under the ceiling", used, want, ticks*ceiling-online)
			}
			if ratio := float64(reported) / float64(enforced); ratio < 0.99 || ratio > 1.01 {
				t.Errorf("the reported budget is %.2f times the enforced one", ratio)
			}
		})
	}
}

func TestTheReportedBudgetLagsAsTheEnforcedOneDoes(t *testing.T) {
	n := newTestNode(t, "{}")
	var enforced, reported int64
	for i := range 600 {
		// Two busy seconds in four are no burst, so the budget comes back in steps.
		n.OnlinePodsUse.CPU = int64(i / 20 % 2 * 9000)
		if d := n.step(100 * time.Millisecond); i >= 200 {
			enforced, reported = enforced+d.CPUBudget, reported+d.Outlook.CPU.Budget
		}
	}
	if ratio := float64(reported) / float64(enforced); enforced > 400*3000 || ratio < 0.98 || ratio > 1.02 {
		t.Errorf("%d was enforced on average, and %d reported", enforced/400, reported/400)
	}
	n.policy.Paused, n.OnlinePodsUse.CPU = true, 0
	if got := n.step(time.Minute).Outlook.CPU.Budget; got != 9000 {
		t.Errorf("the budget follows online use under a pause too, and is %d", got)
	}
}

func TestThePoolRidesOutOnlyAShortBurstThatFillsTheNode(t *testing.T) {
	for name, c := range map[string]struct {
		use    int64
		during time.Duration
		want   int64
	}{
		"full speed for 300 ms":       {10_000, 300 * time.Millisecond, 9000},
		"for a second":                {10_000, time.Second, 0},
		"a rise that leaves CPU idle": {6000, 100 * time.Millisecond, 3000},
	} {
		n := newTestNode(t, "{}")
		n.AllPooled = true
		n.step(time.Second)
		n.OnlinePodsUse.CPU = c.use
		for range c.during / (100 * time.Millisecond) {
			n.step(100 * time.Millisecond)
		}
		if n.decision.CPUBudget != c.want {
			t.Errorf("%s: the budget is %d, want %d", name, n.decision.CPUBudget, c.want)
		}
	}
}
