package agent

import (
	"path"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAnOvercommittedNodeLendsOnlyWhatTheMachineHas(t *testing.T) {
	machine, multiplied := reclaimed.Resources{CPU: 4000, Memory: 16 * gi}, reclaimed.Resources{CPU: 10_000, Memory: 40 * gi}
	for name, status := range map[string]corev1.NodeStatus{
		"both figures":     {Capacity: multiplied.List(), Allocatable: multiplied.List()},
		"only capacity":    {Capacity: multiplied.List(), Allocatable: machine.List()},
		"only allocatable": {Capacity: machine.List(), Allocatable: multiplied.List()},
	} {
		t.Run(name, func(t *testing.T) {
			forEachLayout(t, func(t *testing.T, h *harness) {
				h.files.MachineMemory = machine.Memory
				h.files.Write("/", map[int]string{1: "cpuset.cpus", 2: "cpuset.cpus.effective"}[h.files.Version], "0-3")
				h.cluster.SetNode(&corev1.Node{Status: status}, true)
				job := h.runPod("besteffort", batch("job", 1000, gi))
				h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi})
				h.pass(2 * time.Second)
				if got := h.offered(); got.CPU != 3960 || got.Memory>>20 != 16*1024*85/100 {
					t.Errorf("offered %v", got)
				}
				h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 13*gi + gi/2})
				if h.pass(time.Second); len(h.mail.Evictions) != 1 {
					t.Errorf("at 91%% of the machine's memory the evictions are %v", h.mail.Evictions)
				}
			})
		})
	}
}

func TestTheKubeletsReservationCountsThoughTheNodeHidesIt(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.files.Write(h.files.Kubepods, "memory.max", "12884901888")
	if h.pass(time.Second); h.decision.Outlook.Memory.SystemUse != 4*gi {
		t.Errorf("got %+v", h.decision.Outlook.Memory)
	}
}

func TestAnImpossibleReadingChangesNothing(t *testing.T) {
	run := func(t *testing.T, glitch func(h *harness, web, job string)) (seen []int64) {
		h := newHarness(t, cgrouptest.Systemd())
		web, job := h.runPod("burstable", service("web", 100)), h.runPod("besteffort", batch("job", 1000, gi))
		h.load[web], h.load[job] = 1000, 1000
		h.files.SetMemory(web, cgrouptest.Memory{Anonymous: gi})
		h.pass(11 * time.Second)
		glitch(h, web, job)
		for range 150 {
			h.pass(tickEvery)
			h.files.SetMemory(web, cgrouptest.Memory{Anonymous: gi})
			h.files.SetMemory(job, cgrouptest.Memory{})
			seen = append(seen, h.files.Quota(job), h.offered().CPU, h.offered().Memory, int64(len(h.mail.Evictions)))
		}
		return append(seen, h.lender.CPUHistory.Peak(1), h.lender.MemoryHistory.Peak(1))
	}
	want := run(t, func(*harness, string, string) {})
	for name, glitch := range map[string]func(h *harness, web, job string){
		"a service's CPU time":       func(h *harness, web, _ string) { h.files.Burn(web, time.Hour) },
		"a reclaimed pod's CPU time": func(h *harness, _, job string) { h.files.Burn(job, time.Hour) },
		"the system's CPU time":      func(h *harness, _, _ string) { h.files.Burn("/system.slice", time.Hour) },
		"time spent waiting": func(h *harness, _, _ string) {
			h.files.SetPressure(h.files.Child(h.files.Kubepods, "burstable"), "cpu.pressure", 0, time.Hour)
		},
		"the pods' memory": func(h *harness, web, _ string) {
			for _, group := range []string{web, h.files.Kubepods} {
				h.files.Write(group, "memory.current", "9000000000000000")
			}
		},
		"a reclaimed pod's memory": func(h *harness, _, job string) { h.files.Write(job, "memory.current", "9000000000000000") },
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, run(t, glitch)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestWaitingOnOnesOwnLimitIsNotDemand(t *testing.T) {
	for name, c := range map[string]struct {
		limited    func(h *harness) (group, throttled string)
		othersWait time.Duration // in each tick
		waiting    int64
	}{
		"a container's limit": {limited: func(h *harness) (string, string) {
			pod := h.runPod("burstable", service("limited", 200))
			return pod, h.files.ContainerGroup(pod, "limited")
		}},
		"a Guaranteed pod's": {limited: func(h *harness) (string, string) {
			pod := h.runPod("", service("limited", 200))
			return pod, pod
		}},
		"a system unit's": {limited: func(h *harness) (string, string) {
			unit := h.files.Add("/system.slice/backup.service")
			return unit, unit
		}},
		"which hides no other pod's waiting": {waiting: 500, othersWait: tickEvery / 5, limited: func(h *harness) (string, string) {
			pod := h.runPod("burstable", service("limited", 200))
			return pod, pod
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			web, job := h.runPod("burstable", service("web", 2000)), h.runPod("besteffort", batch("job", 1000, gi))
			limited, throttled := c.limited(h)
			h.load[web], h.load[limited] = 2000, 200
			for tick := range time.Duration(120) {
				h.files.Throttle(throttled)
				h.files.SetPressure(limited, "cpu.pressure", 80, tick*tickEvery*8/10)
				h.files.SetPressure(path.Dir(limited), "cpu.pressure", 50, tick*tickEvery/2)
				h.files.SetPressure(web, "cpu.pressure", 0, tick*c.othersWait)
				h.pass(tickEvery)
			}
			if h.expectQuota(job, 1400); h.snapshot.Sample.Stalls.CPU != c.waiting {
				t.Errorf("online pods waited for %d millicores, want %d", h.snapshot.Sample.Stalls.CPU, c.waiting)
			}
		})
	}
}

func TestOnACrowdedNodeAnIdlePodThatWakesIsNotTakenForAService(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	var job string
	for i := range 30 {
		job = h.runPod("besteffort", batch(strconv.Itoa(i), 100, gi/8))
	}
	ordinary := h.runPod("besteffort", service("ordinary", 0))
	h.pass(time.Second)
	for _, c := range []struct{ job, ordinary int64 }{{1000, 0}, {0, 700}, {500, 700}, {0, 0}} {
		h.load[job], h.load[ordinary] = c.job, c.ordinary
		if h.pass(2 * tickEvery); h.snapshot.Sample.OnlinePodsUse.CPU != c.ordinary {
			t.Errorf("with %+v, online pods use %d", c, h.snapshot.Sample.OnlinePodsUse.CPU)
		}
	}
}

func TestAPodAtItsOwnLimitIsNotSuppressed(t *testing.T) {
	for limit, suppressed := range map[string]bool{"200m": false, "64": true} {
		h := newHarness(t, cgrouptest.Systemd())
		pod := batch("job", 200, gi)
		pod.Annotations[v1alpha1.AnnotationOriginalResources] = `{"main":{"limits":{"cpu":"` + limit + `"}}}`
		group := h.runPod("besteffort", pod)
		h.load[group] = 200
		for range 30 {
			h.files.Throttle(group)
			h.pass(tickEvery)
		}
		if got := h.snapshot.Sample.Reclaimed[0].Throttled; got != suppressed {
			t.Errorf("with a limit of %s, suppressed is %t", limit, got)
		}
	}
}
