package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

// steadyNode has a service, a pooled pod and one outside the pool, each with a steady load.
type steadyNode struct {
	*harness

	groups map[string]string
}

func newSteadyNode(t *testing.T) steadyNode {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	_, pooled := h.addSandbox(pool, batch("pooled", 1000, gi))
	container := h.files.Add(h.files.ContainerGroup(pooled, "id"))
	web, job := h.runPod("burstable", service("web", 100)), h.runPod("besteffort", batch("job", 1000, gi))
	h.load[web], h.load[job], h.load[container], h.load["/system.slice"] = 1000, 500, 700, 200
	return steadyNode{h, map[string]string{
		"the node": "/", "the pods' root": h.files.Kubepods, "the pool": pool, "a service": web, "a pod outside the pool": job,
	}}
}

// misreading gives what a counter shows in a tick, from what it should show and what it gains in each tick.
type misreading = func(tick int, total, gain time.Duration) time.Duration

// watch runs past two censuses, with one group's counter misread.
func (n steadyNode) watch(group string, misread misreading) (seen []int64) {
	var perTick time.Duration
	for loaded, millicores := range n.load {
		if group == "/" || strings.HasPrefix(loaded, group) {
			perTick += tickEvery * time.Duration(millicores) / 1000
		}
	}
	for tick := 1; tick <= 230; tick++ {
		for loaded, millicores := range n.load {
			n.files.Burn(loaded, tickEvery*time.Duration(millicores)/1000)
		}
		shown := misread(tick, time.Minute+time.Duration(tick)*perTick, perTick)
		n.files.Write(group, "cpu.stat", fmt.Sprintf("usage_usec %012d\nnr_periods 0\nnr_throttled 0", shown.Microseconds()))
		n.time.Step(tickEvery)
		if n.tick(); n.mail.Status != nil {
			seen = append(seen, n.decision.CPUBudget, n.offered().CPU, n.decision.Outlook.CPU.OnlineForecast)
		}
	}
	return seen
}

func TestACounterThatIsResetOrJumpsLeavesNoDent(t *testing.T) {
	want := newSteadyNode(t).watch("/", func(_ int, total, _ time.Duration) time.Duration { return total })
	// The first is between two censuses, and the second is that of a census.
	for _, at := range []int{60, 112} {
		for fault, misread := range map[string]misreading{
			"reads zero once": func(tick int, total, _ time.Duration) time.Duration {
				if tick == at {
					return 0
				}
				return total
			},
			"starts again from zero": func(tick int, total, gain time.Duration) time.Duration {
				if tick >= at {
					return gain * time.Duration(tick-at)
				}
				return total
			},
			"jumps by what a census could believe": func(tick int, total, _ time.Duration) time.Duration {
				if tick >= at {
					return total + 15*time.Second
				}
				return total
			},
		} {
			for name := range newSteadyNode(t).groups {
				t.Run(fmt.Sprint("the counter of ", name, " ", fault, " in tick ", at), func(t *testing.T) {
					t.Parallel()
					n := newSteadyNode(t)
					if diff := cmp.Diff(want, n.watch(n.groups[name], misread)); diff != "" {
						t.Errorf("%.600s", diff)
					}
				})
			}
		}
	}
}
