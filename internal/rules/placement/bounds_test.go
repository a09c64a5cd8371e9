package placement

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func (w *world) bound(team string, cores int64) {
	w.line.SetBounds(team, []Bound{{Name: "lent", Hard: amount(cores*1000, reclaimed.Saturated), Covers: func(*corev1.Pod) bool { return true }}}, w.now)
}

func TestABoundHoldsATeamBackAndLeavesTheRestToOthers(t *testing.T) {
	w := newWorld(t, 0, time.Minute)
	h := w.addHost(host{cores: 16})
	w.bound("capped", 3)
	capped := w.submit(50, spec{team: "capped", cores: 1})
	w.submit(50, spec{team: "free", cores: 1})
	w.pass(5*time.Minute, w.check)
	w.expectCores(map[string]int64{"capped": 3, "free": 13})
	writes := w.writes
	for range 10 {
		w.endOldest(h, "capped")
		w.expectCores(map[string]int64{"capped": 3, "free": 13})
	}
	if told := capped[49].told; !strings.Contains(told, `ResourceQuota "lent"`) || w.writes > writes || w.preempted > 0 {
		t.Errorf("the last pod was told %q, with %d more writes and %d preemptions", told, w.writes-writes, w.preempted)
	}
	w.line.SetBounds("capped", nil, w.now)
	w.pass(5*time.Minute, w.check)
	w.expectCores(map[string]int64{"capped": 8, "free": 8})
}

func TestNoFaultTakesATeamPastItsBound(t *testing.T) {
	for seed := range uint64(200) {
		w := newWorld(t, seed, time.Minute)
		w.faults = 0.1
		for range 3 {
			w.addHost(host{cores: 4 + w.random.Int64N(8)})
		}
		w.bound("capped", 6)
		within := func() {
			if cores := w.cores("capped"); cores > 6 {
				t.Fatalf("seed %d: the team has %d cores%s", seed, cores, w)
			}
		}
		for range 12 {
			s := spec{team: "capped", cores: 1 + w.random.Int64N(3), life: time.Duration(5+w.random.IntN(60)) * time.Second}
			if s.priority = []int32{lowPriority, 0, highPriority}[w.random.IntN(3)]; w.random.IntN(4) == 0 {
				w.submitGang(2, s, nil)
			} else {
				w.submit(2, s)
			}
			w.pass(3*time.Second, within)
		}
		w.pass(time.Hour, within)
		for _, j := range w.jobs {
			if j.Gang == "" {
				t.Fatalf("seed %d: pod %s never ran%s", seed, j.Name, w)
			}
		}
	}
}

func TestMemoryThatIsHeldCountsTowardsAShare(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 8})
	hog := w.run(h, 1, spec{team: "hog", cores: 1})
	w.run(h, 2, spec{team: "honest", cores: 1})
	others := w.run(h, 5, spec{team: "other", cores: 1})
	report := Report{Time: w.now, Lending: true, MaxRate: reclaimed.AnyRate, Offered: amount(8000, 1<<40)}
	report.Overuse[0] = Overuse{"hog", 1 << 39}
	w.line.SetReport(h.name, report, w.now)
	w.submit(5, spec{team: "hog", cores: 1})
	w.submit(5, spec{team: "honest", cores: 1})
	w.end(others[0])
	w.settle()
	w.expectCores(map[string]int64{"hog": 1, "honest": 3})
	w.end(hog[0])
	if lent := w.line.Accounts(w.now)["hog"].Lent; lent != (reclaimed.Resources{}) {
		t.Errorf("with its pod gone, the team is charged %v", lent)
	}
}
