package forecast

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	capacity = 32000
	oneDay   = 24 * time.Hour
)

// node drives a history with a clock of its own.
type node struct {
	*History
	now  time.Time
	step time.Duration
}

func newNode() *node {
	return &node{NewHistory(), time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC), 5 * time.Minute}
}

// see observes the pods without time passing.
func (n *node) see(pods ...Usage) *node {
	n.Observe(n.now, capacity, pods)
	return n
}

// hold observes the pods after each step of a period.
func (n *node) hold(period time.Duration, pods ...Usage) *node {
	for range period / n.step {
		n.now = n.now.Add(n.step)
		n.see(pods...)
	}
	return n
}

func (n *node) wantPeak(t *testing.T, when string, low, high int64) {
	t.Helper()
	if peak := n.Peak(1); peak < low || peak > high {
		t.Errorf("%s: peak = %d, want %d to %d", when, peak, low, high)
	}
}

func web(use int64) Usage { return Usage{ID: "web-1", Workload: "web", Request: 8000, Use: use} }

// burstyNode has seen web use one core for three days, and six for a while every few hours.
func burstyNode() *node {
	n := newNode()
	for range 24 {
		n.hold(15*time.Minute, web(6000)).hold(165*time.Minute, web(1000))
	}
	return n
}

func TestANewPodCountsAtItsRequestAndIsTrustedGradually(t *testing.T) {
	n := newNode().hold(oneDay, web(1000))
	before, idle := n.Peak(1), Usage{ID: "idle", Request: 10000}
	n.see(web(1000), idle).wantPeak(t, "on arrival", before+10000, before+10000)
	if got := n.Unproven(1); got < 10000 || got > 10100 {
		t.Errorf("unproven on arrival = %d, want the request", got)
	}
	for last := n.Peak(0.1); n.now.Day() < 8; {
		peak := n.hold(n.step, web(1000), idle).Peak(0.1)
		if peak > last {
			t.Fatalf("at %v the peak rose from %d to %d", n.now, last, peak)
		}
		last = peak
	}
	n.wantPeak(t, "after a day", 1000, 1200)
}

func TestANewNodeIsUsefulWithinAnHour(t *testing.T) {
	var pods []Usage
	for i := range 8 {
		pods = append(pods, Usage{ID: fmt.Sprint(i), Request: 4000, Use: 1000})
	}
	n := newNode().see(pods...)
	n.wantPeak(t, "at first", capacity, capacity)
	n.hold(WarmUp/2, pods...).wantPeak(t, "after half the warm-up", 20000, 21500)
	n.hold(WarmUp/2, pods...).wantPeak(t, "after the warm-up", 8000, 10000)
}

func TestAPodThatLeavesFreesItsShareAtOnce(t *testing.T) {
	n, small := newNode(), Usage{ID: "small", Request: 1000, Use: 500}
	for range 24 {
		n.hold(165*time.Minute, small, web(1000)).hold(15*time.Minute, small, web(6000))
	}
	n.hold(time.Hour, small, web(1000)).wantPeak(t, "with the pod", 6500, 10000)
	n.see(small).wantPeak(t, "without it", 500, 700)
}

func TestAReplacementStartsFromItsPredecessorsHistory(t *testing.T) {
	heir, stranger := web(1000), Usage{ID: "other", Workload: "other", Request: 8000, Use: 1000}
	heir.ID = "web-2"
	for name, arrive := range map[string]func(*node, Usage){
		"at once":       func(n *node, u Usage) { n.see(u) },
		"after a pause": func(n *node, u Usage) { n.hold(10 * time.Minute).see(u) },
		"side by side":  func(n *node, u Usage) { n.see(web(1000), u).see(u) },
	} {
		t.Run(name, func(t *testing.T) {
			bursty := burstyNode()
			arrive(bursty, heir)
			bursty.hold(2*time.Hour, heir).wantPeak(t, "the heir of a bursty pod", 6000, 10000)

			calm := newNode().hold(oneDay, web(1000))
			arrive(calm, heir)
			calm.wantPeak(t, "the heir of a calm pod", 2750, 3000)

			calm = newNode().hold(oneDay, web(1000))
			arrive(calm, stranger)
			calm.wantPeak(t, "a stranger", 8000, 8000)
		})
	}
}

func TestAPodMissingFromOneSampleKeepsItsHistory(t *testing.T) {
	pod := Usage{ID: "bare", Request: 8000, Use: 1000}
	newNode().hold(oneDay, pod).hold(5*time.Minute).see(pod).wantPeak(t, "back", 1000, 1200)
}

func TestWhatAResizeAddsIsNew(t *testing.T) {
	grown, shrunk := web(1000), web(1000)
	grown.Request, shrunk.Request = 16000, 2000
	n := newNode().hold(oneDay, web(1000)).see(grown)
	n.wantPeak(t, "grown", 8500, 9000)
	n.hold(WarmUp, grown).wantPeak(t, "after the warm-up", 1000, 1300)
	n.see(shrunk).wantPeak(t, "shrunk", 1000, 1100)
}

func TestAPodWithNoRequestStartsAtTwiceItsUse(t *testing.T) {
	pod := Usage{ID: "best-effort", Use: 700}
	n := newNode().see(pod)
	n.wantPeak(t, "new", 1400, 1400)
	n.hold(WarmUp, pod).wantPeak(t, "after the warm-up", 700, 800)
}

func TestTheSystemAloneHoldsBackLittleMoreThanItUses(t *testing.T) {
	n, random := newNode(), rand.New(rand.NewPCG(1, 1))
	n.see(Usage{ID: SystemID, Use: 500}).wantPeak(t, "at first", 500, 550)
	for range 600 {
		n.hold(n.step, Usage{ID: SystemID, Use: 450 + random.Int64N(100)}).wantPeak(t, "later", 450, 750)
	}
}

func TestAStartupBoostCountsInFullAndLeavesNoTrace(t *testing.T) {
	other := Usage{ID: "other", Request: 1000, Use: 500}
	start := func(use int64) *node {
		n := newNode().hold(oneDay, other)
		want := n.Peak(1) + max(12000, use)
		n.hold(20*time.Minute, other, Usage{ID: "web-1", Request: 12000, Use: use, Starting: true}).wantPeak(t, "boosted", want-5, want+5)
		return n.hold(3*time.Hour, other, web(1000))
	}
	if busy, idle := start(15000).Peak(0.1), start(0).Peak(0.1); busy != idle {
		t.Errorf("peak = %d after a busy start and %d after an idle one", busy, idle)
	}
}

func TestThePeakOfStartingUpIsSoonForgotten(t *testing.T) {
	n := newNode()
	n.step = 10 * time.Second
	n.see(web(0)).hold(2*time.Minute, web(8000)).hold(8*time.Hour, web(1000)).wantPeak(t, "later", 1000, 1400)
}

func TestGapsAndClockSteps(t *testing.T) {
	for _, jump := range []time.Duration{-365 * oneDay, -time.Minute, 3 * time.Hour, 365 * oneDay} {
		t.Run(jump.String(), func(t *testing.T) {
			n := burstyNode()
			n.now = n.now.Add(jump)
			n.see(web(1000)).wantPeak(t, "at once", 6000, 10000)
			n.hold(2*time.Hour, web(1000)).wantPeak(t, "bursts are remembered", 6000, 10000)

			n = newNode().see(web(1000))
			n.now = n.now.Add(jump)
			n.see(web(1000)).wantPeak(t, "a new pod earns little trust", 6000, 8000)
			n.hold(WarmUp, web(1000)).wantPeak(t, "and then warms up", 1000, 2200)
		})
	}
	n := newNode().hold(oneDay, web(1000))
	n.now = n.now.Add(2 * oneDay)
	n.see(web(1000)).wantPeak(t, "after two days unseen", 8000, 8000)
}

func TestElapsedTimeMattersAndTheNumberOfCallsDoesNot(t *testing.T) {
	run := func(step time.Duration) float64 {
		n := newNode()
		n.step = step
		for range 8 {
			n.hold(3*time.Hour, web(1000)).hold(30*time.Minute, web(5000))
		}
		return float64(n.hold(5*time.Hour, web(1000)).Peak(1))
	}
	if often, seldom := run(10*time.Second), run(5*time.Minute); math.Abs(often-seldom) > 0.02*seldom {
		t.Errorf("peak = %.0f with 10 s steps and %.0f with 5 min steps", often, seldom)
	}
}

func TestLevelShifts(t *testing.T) {
	n := newNode().hold(3*oneDay, web(1000))
	n.hold(n.step, web(5000)).wantPeak(t, "just after a rise", 5500, 8000)
	n.hold(oneDay, web(5000)).wantPeak(t, "a day after", 5000, 5700)
	n.hold(time.Hour, web(1000)).wantPeak(t, "just after a fall", 5000, 8000)
	n.hold(60*oneDay, web(1000)).wantPeak(t, "two months after", 1000, 1500)
}

func TestASteadyClimbIsForeseen(t *testing.T) {
	n := newNode().hold(3*oneDay, web(2000))
	const perStep = 30
	for use := int64(2000); use < 6000; use += perStep {
		if peak := n.hold(n.step, web(use)).Peak(1); use > 3000 && peak < use+12*perStep {
			t.Fatalf("at %d the peak is %d, below the use an hour later", use, peak)
		}
	}
}

func TestMissesCountTheForecastsThatWereBeaten(t *testing.T) {
	n := newNode()
	for range 288 {
		n.hold(n.step, web(1000)).Peak(1)
	}
	big := Usage{ID: "big", Request: 9000, Use: 9000}
	if n.see(web(1000), big).see(web(1000)); n.Misses() != 0 {
		t.Errorf("%d misses of steady use and an arrival", n.Misses())
	}
	if n.hold(time.Hour, web(7000)); n.Misses() != 12 {
		t.Errorf("%d misses of one surprise, want the 12 forecasts of the hour before", n.Misses())
	}
}

func TestANodeThatFillsUpDoesNotLearnFear(t *testing.T) {
	n, pods := newNode(), []Usage{{ID: SystemID, Use: 300}}
	for i := range 7 {
		n.hold(2*time.Hour, pods...)
		pods = append(pods, Usage{ID: fmt.Sprint(i), Request: 4000, Use: 2000})
	}
	if peak := n.hold(oneDay, pods...).Peak(0.1); peak > 17000 {
		t.Errorf("peak = %d for a steady use of 14300", peak)
	}
}

func TestInvariantsHoldForAnyInput(t *testing.T) {
	amounts := rapid.OneOf(rapid.Int64Range(0, 20000), rapid.Int64())
	usage := rapid.Custom(func(t *rapid.T) Usage {
		return Usage{
			ID: rapid.SampledFrom([]string{"a", "b", "c", "", SystemID}).Draw(t, "id"), Workload: rapid.SampledFrom([]string{"", "w"}).Draw(t, "workload"),
			Request: amounts.Draw(t, "request"), Use: amounts.Draw(t, "use"), Starting: rapid.IntRange(0, 9).Draw(t, "starting") == 9,
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		n := newNode()
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			n.now = n.now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, 10 * time.Minute, time.Hour, -oneDay, 400 * oneDay}).Draw(t, "elapsed"))
			pods := rapid.SliceOfN(usage, 0, 6).Draw(t, "pods")
			var use float64
			for _, u := range pods {
				use += float64(max(u.Use, 0))
			}
			n.see(pods...)
			last := int64(math.MaxInt64)
			for _, risk := range []float64{0, 0.01, 0.1, 0.5, 1, 5, 50, 100} {
				peak, unproven := n.Peak(risk), n.Unproven(risk)
				if peak > last || float64(peak) < min(use, math.MaxInt64)*(1-1e-12) || unproven < 0 || unproven > peak {
					t.Fatalf("risk %v: peak %d with %d unproven, after %d and with use %v", risk, peak, unproven, last, use)
				}
				last = peak
			}
		}
		if err := NewHistory().UnmarshalBinary(marshal(t, n.History)); err != nil {
			t.Fatalf("its own history is refused: %v", err)
		}
	})
}

// fullNode has 250 pods, of which one is replaced at every step by a pod of a new workload.
func fullNode(n *node, steps int) []Usage {
	pods := make([]Usage, 250)
	for step := range steps {
		for i := range pods {
			if step == 0 || i == step%len(pods) {
				pods[i] = Usage{ID: fmt.Sprintf("%018d%018d", step, i), Workload: fmt.Sprintf("namespace/Job/%d-%d", step, i), Request: 120}
			}
			pods[i].Use = int64((i*7 + step*13) % 50)
		}
		n.hold(n.step, pods...)
	}
	return pods
}

func TestMemoryIsBoundedUnderChurn(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, n := heap(), newNode()
	fullNode(n, 30*288)
	if held, stored := heap()-before, len(marshal(t, n.History)); held > 512<<10 || stored > 256<<10 {
		t.Errorf("250 pods take %d bytes of heap and %d stored", held, stored)
	}
}

func BenchmarkObserveAndPeak250Pods(b *testing.B) {
	n := newNode()
	pods := fullNode(n, 288)
	n.step = 10 * time.Second
	for b.Loop() {
		n.hold(n.step, pods...).Peak(1)
	}
}
