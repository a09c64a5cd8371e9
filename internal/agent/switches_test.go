package agent

import (
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// halfTheCPU is stricter than the default, so that a switch which brought the defaults back would show.
const halfTheCPU = "thresholds: {cpuSuppressPercent: 50}"

// forEachSwitch gives a test each way to stop a node from lending, and the reason that the node then reports.
func forEachSwitch(t *testing.T, test func(t *testing.T, h *harness, flip func(), reason string)) {
	annotate := func(name string) func(*harness) {
		return func(h *harness) { h.setNode(map[string]string{name: "true"}) }
	}
	apply := func(spec string) func(*harness) {
		return func(h *harness) { h.setPolicy(spec) }
	}
	for name, c := range map[string]struct {
		flip   func(*harness)
		reason string
	}{
		"a paused node":                {annotate(v1alpha1.AnnotationPaused), v1alpha1.ReasonPaused},
		"a draining node":              {annotate(v1alpha1.AnnotationDraining), v1alpha1.ReasonDraining},
		"a paused policy":              {apply("{paused: true, settings: {" + halfTheCPU + "}}"), v1alpha1.ReasonPaused},
		"a paused policy, and invalid": {apply("{paused: true, settings: {thresholds: {cpuSuppressPercent: 150}}}"), v1alpha1.ReasonPaused},
		"a dry run":                    {apply("settings: {enableReclaim: true, dryRun: true, " + halfTheCPU + "}"), v1alpha1.ReasonDryRun},
		"enableReclaim false":          {apply("settings: {enableReclaim: false, " + halfTheCPU + "}"), v1alpha1.ReasonDisabled},
		"a deleted policy":             {func(h *harness) { h.cluster.SetPolicy(nil, nil) }, v1alpha1.ReasonNoPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			h.setPolicy("settings: {enableReclaim: true, " + halfTheCPU + "}")
			test(t, h, func() { c.flip(h) }, c.reason)
		})
	}
}

func TestNoSwitchTurnsProtectionOff(t *testing.T) {
	forEachSwitch(t, func(t *testing.T, h *harness, flip func(), reason string) {
		web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", batch("job", 1000, 2*gi))
		h.pass(2 * time.Second)

		flip()
		h.files.Write(job, "cpu.max", "777000 100000")
		late := h.runPod("besteffort", batch("late", 1000, gi))
		h.load[job], h.load[late] = 1000, 1000
		h.pass(5 * time.Second)
		h.expectCondition(v1alpha1.ConditionLending, reason)
		h.expectQuota(job, 1000)
		h.expectQuota(late, 1000)
		h.expectFile(late, "memory.max", 2*gi)

		h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 13 * gi})
		h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi + gi/2})
		if h.pass(time.Second); len(h.mail.Evictions) != 1 {
			t.Errorf("at 91%% of memory the evictions are %v", h.mail.Evictions)
		}

		h.restart()
		h.load[web] = 1000
		h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 14*gi + gi/4})
		h.pass(3 * time.Second)
		h.expectQuota(job, 500)
		h.expectFile(job, "cgroup.kill", 1)
	})
}

func TestNoSwitchKeepsAContainerOutOfThePool(t *testing.T) {
	forEachSwitch(t, func(t *testing.T, h *harness, flip func(), _ string) {
		flip()
		pod := batch("job", 1000, gi)
		h.addSandbox(h.addPool(), pod)
		linux := h.createContainer(pod, "").GetLinux()
		if linux.GetCgroupsPath() == "" || linux.GetResources().GetMemory().GetLimit().GetValue() != 2*gi {
			t.Errorf("got %v", linux)
		}
	})
}

func TestADrainLiftsNoPause(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.setNode(map[string]string{v1alpha1.AnnotationPaused: "true", v1alpha1.AnnotationDraining: "true"})
	if policy := h.cluster.View().Policy; !policy.Paused || !policy.Draining {
		t.Errorf("got %+v", policy)
	}
}
