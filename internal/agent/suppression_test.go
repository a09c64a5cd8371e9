package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestSuppressesInEveryLayoutAndTouchesNothingElse(t *testing.T) {
	forEachLayout(t, func(t *testing.T, h *harness) {
		web := h.runPod("burstable", service("web", 1000))
		h.runPod("", service("database", 1000))
		h.runPod("besteffort", service("ordinary", 0))
		job := h.runPod("besteffort", batch("job", 1000, gi))
		before := h.files.Controls()

		h.load[web], h.load[job] = 600, 2000
		h.pass(time.Second)
		h.expectQuota(job, 3000)
		h.expectFile(h.files.ContainerGroup(job, "job"), "cpu.idle", 1)
		if got := h.files.MemoryLimit(job); got != fmt.Sprint(2*gi) {
			t.Errorf("the memory limit is %s", got)
		}

		h.load[web] = 3000
		h.pass(tickEvery)
		h.expectQuota(job, 600)
		h.load[web] = 4000
		h.pass(tickEvery)
		h.expectQuota(job, 50)
		h.load[web] = 600
		h.pass(5 * time.Second)
		h.expectQuota(job, 3000)

		for file, text := range h.files.Controls() {
			_, below, isJobs := strings.Cut(file, job+"/")
			// The kubelet fails to start over an idle QoS cgroup, and reads a pod's weight as a request.
			if text != before[file] && (!isJobs || below == "cpu.idle" || below == "cpu.weight" || below == "cpu.shares") {
				t.Errorf("%s became %q", file, text)
			}
		}
	})
}

func TestAQuotaThatBarelyBindsGetsALongPeriod(t *testing.T) {
	forEachLayout(t, func(t *testing.T, h *harness) {
		web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", batch("job", 1000, gi))
		before := h.files.Bandwidth(job)
		expect := func(online int64, wait time.Duration, want string) {
			t.Helper()
			h.load[web] = online
			if h.pass(wait); h.files.Bandwidth(job) != want {
				t.Fatalf("beside %d millicores the quota and period are %s, want %s", online, h.files.Bandwidth(job), want)
			}
		}
		expect(600, 2*time.Second, "300000 100000")
		h.files.Throttle(job)
		expect(600, 2*time.Second, "1500000 500000")
		expect(1000, tickEvery, "1300000 500000")
		expect(3400, tickEvery, "20000 100000")
		expect(600, 10*time.Second, "1500000 500000")

		h.restart()
		if err := Cleanup(h.options); err != nil || h.files.Bandwidth(job) != before {
			t.Errorf("after cleanup they are %s, want %s (%v)", h.files.Bandwidth(job), before, err)
		}
	})
}

func TestCleanupAfterACrashRestoresEachOwnValue(t *testing.T) {
	forEachLayout(t, func(t *testing.T, h *harness) {
		weight := map[int]string{1: "cpu.shares", 2: "cpu.weight"}[h.files.Version]
		var containers []string
		for _, original := range []string{"77", "170"} {
			container := h.files.ContainerGroup(h.runPod("besteffort", batch(original, 1000, gi)), original)
			h.files.Write(container, weight, original)
			containers = append(containers, container)
		}
		before := h.files.Controls()
		h.pass(2 * time.Second)
		limited := h.files.Controls()

		h.restart()
		h.pass(2 * time.Second)
		if diff := cmp.Diff(limited, h.files.Controls()); diff != "" || cmp.Equal(before, limited) {
			t.Errorf("a restart must leave the limits in force:\n%s", diff)
		}

		for _, container := range containers {
			h.files.Write(container, weight, "100") // what the kernel leaves when cpu.idle is cleared
		}
		if err := Cleanup(h.options); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(before, h.files.Controls()); diff != "" {
			t.Errorf("after cleanup (-before +after):\n%s", diff)
		}
	})
}

func TestDriftIsRepairedInOneTick(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.load[h.runPod("burstable", service("web", 1000))] = 1600
	job := h.runPod("besteffort", batch("job", 1000, gi))
	h.pass(time.Second)
	h.expectQuota(job, 2000)
	limited := h.files.Controls()

	h.files.Write(job, "cpu.max", "max 100000")
	h.files.Write(job, "memory.max", "max")
	h.files.Write(h.files.ContainerGroup(job, "job"), "cpu.idle", "0")
	h.pass(tickEvery)
	if diff := cmp.Diff(limited, h.files.Controls()); diff != "" || h.writer.Repairs != 3 {
		t.Errorf("%d repairs, want 3:\n%s", h.writer.Repairs, diff)
	}
}

func TestEveryPodOfAFullNodeIsLimitedAndRepaired(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	var jobs []string
	for i := range 36 {
		jobs = append(jobs, h.runPod("besteffort", batch(fmt.Sprint(i), 100, gi)))
	}
	h.pass(2 * tickEvery)
	for _, job := range jobs {
		h.expectQuota(job, 100)
		h.files.Write(job, "memory.max", "max")
	}
	h.pass(2 * time.Second)
	for _, job := range jobs {
		h.expectFile(job, "memory.max", 2*gi)
	}
}

func TestAPodKeepsItsRecordedLimits(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	limited, garbled := batch("limited", 1000, gi), batch("garbled", 1000, gi)
	limited.Annotations[v1alpha1.AnnotationOriginalResources] = `{"main":{"limits":{"cpu":"1200m","memory":"1536Mi"}}}`
	garbled.Annotations[v1alpha1.AnnotationOriginalResources] = `{"main":`
	// A reclaimed pod is found whatever its QoS class.
	limitedGroup, garbledGroup := h.runPod("burstable", limited), h.runPod("besteffort", garbled)
	h.pass(500 * time.Millisecond)
	h.expectQuota(limitedGroup, 1200)
	h.expectFile(limitedGroup, "memory.max", 3*gi/2)
	h.expectQuota(garbledGroup, 2400)
	h.expectFile(garbledGroup, "memory.max", 16*gi*197/200>>12<<12) // all that the node can lend
	if events := h.mail.Events; len(events) != 1 || events[0].Reason != v1alpha1.EventInvalidAnnotation {
		t.Errorf("got the events %+v", events)
	}
}

func TestUnderV1APodsQuotaNeverBlocksItsContainers(t *testing.T) {
	h := newHarness(t, cgrouptest.Cgroupfs(1))
	pod := batch("job", 4000, gi)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("3")}
	job := h.runPod("burstable", pod)
	container := h.files.ContainerGroup(job, "job")
	h.files.Write(job, "cpu.cfs_quota_us", "300000")
	h.files.Write(container, "cpu.cfs_quota_us", "300000")
	h.pass(6 * time.Second)
	h.expectQuota(container, 3000)                              // never above its own
	h.expectQuota(h.files.ContainerGroup(job, "sandbox"), 3000) // nor its pod's

	h.load[h.runPod("burstable", service("web", 1000))] = 1600
	h.pass(time.Second)
	h.expectQuota(job, 3000)
	h.expectQuota(container, 2000)
}

func TestADeletedPodStaysLimitedWhileItRuns(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pod := batch("job", 1000, gi)
	web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", pod)
	h.pass(time.Second)
	h.cluster.SetPod(pod, false)
	h.load[web] = 4000
	h.pass(time.Second)
	h.expectQuota(job, 250)
	h.files.Remove(job)
	h.pass(time.Second)
	if len(h.snapshot.Tenants) > 0 || h.enforceError != nil {
		t.Errorf("%d tenants are left, with the error %v", len(h.snapshot.Tenants), h.enforceError)
	}
}

func TestOnlineDemandBeyondUse(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*harness)
		quota   int64
	}{
		"pinned cores": {
			arrange: func(h *harness) {
				group := h.runPod("", service("database", 2000))
				h.files.Write(h.files.ContainerGroup(group, "database"), "cpuset.cpus.effective", "2-3")
				h.load[group] = 100
			},
			quota: 1600,
		},
		"another tool's startup boost": {
			arrange: func(h *harness) {
				pod := service("jvm", 3000)
				pod.Annotations["vpaCpuStartupBoost/main"] = `{"requests":{"cpu":"500m"}}`
				h.load[h.runPod("burstable", pod)] = 100
			},
			quota: 1550, // what it does not use takes half of the idle CPU
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			job := h.runPod("besteffort", batch("job", 1000, gi))
			c.arrange(h)
			h.pass(8 * time.Second) // until a small change has been averaged in
			h.expectQuota(job, c.quota)
			if offered := h.offered().CPU; offered > c.quota*11/10 {
				t.Errorf("offered %d", offered)
			}
		})
	}
}

func TestAStartupSpikeLeavesNoHistory(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pod := service("jvm", 3000)
	pod.Annotations["vpaCpuStartupBoost/main"] = `{"requests":{"cpu":"200m"}}`
	group := h.runPod("burstable", pod)
	h.load[group] = 3000
	h.pass(25 * time.Second)
	if cpu := h.mail.Status.CPU; h.offered().CPU > 660 || cpu.Boosted.MilliValue() != 3000 {
		t.Fatalf("while boosted: %+v", cpu)
	}
	h.load[group] = 100
	h.cluster.SetPod(service("jvm", 200), true)
	h.pass(30 * time.Second)

	never := newHarness(t, cgrouptest.Systemd())
	never.load[never.runPod("burstable", service("jvm", 200))] = 100
	never.pass(15 * time.Second)
	if got, want := h.lender.CPUHistory.Peak(1), never.lender.CPUHistory.Peak(1); got > want+10 || h.decision.Outlook.CPU.Boosted != 0 {
		t.Errorf("the forecast is %d after the boost, and %d without one", got, want)
	}
}

func TestPressureOnOnlinePodsStopsLendingOnAKernelThatCannotLimitDisks(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.files.SetPressure(h.runPod("besteffort", batch("job", 1000, gi)), "memory.pressure", 90, 0)
	h.files.SetPressure(h.files.Kubepods, "memory.pressure", 90, 0)
	h.files.SetPressure(h.runPod("", service("database", 1000)), "io.pressure", 60, 0)
	h.pass(33 * time.Second)
	h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonIOPressure)
}

func TestAContainerIsNotMadeIdleWhileTheRuntimeSetsItUp(t *testing.T) {
	h := newHarness(t, cgrouptest.Cgroupfs(2))
	pod := batch("job", 1000, gi)
	pod.Status.Phase = corev1.PodPending
	h.cluster.SetPod(pod, true)
	job := h.files.AddPod("besteffort", string(pod.UID), "job")
	h.pass(6 * time.Second)
	h.expectQuota(job, 3600)
	h.expectFile(h.files.ContainerGroup(job, "job"), "cpu.idle", 0)

	h.runPod("besteffort", batch("job", 1000, gi))
	restarted := h.files.Add(h.files.ContainerGroup(job, "restarted"))
	h.pass(time.Second)
	h.expectFile(h.files.ContainerGroup(job, "job"), "cpu.idle", 1)
	h.expectFile(restarted, "cpu.idle", 0)
	h.pass(5 * time.Second) // with no word from the API server
	h.expectFile(restarted, "cpu.idle", 1)
}

func TestPinnedCoresStayHeldAfterARestartWithoutTheAPIServer(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job, database := h.runPod("besteffort", batch("job", 1000, gi)), h.runPod("", service("database", 2000))
	h.files.Write(h.files.ContainerGroup(database, "database"), "cpuset.cpus.effective", "2-3")
	h.pass(2 * time.Second)
	h.restart()
	h.pass(2 * time.Second)
	h.expectQuota(job, 1600)
	h.expectFile(h.files.ContainerGroup(job, "job"), "cpu.idle", 0)
}
