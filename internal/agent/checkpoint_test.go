package agent

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestTimePastAToleranceOutlastsARestart(t *testing.T) {
	h, pod := newHarness(t, cgrouptest.Systemd()), batch("job", 3000, gi)
	h.setPolicy("settings: {thresholds: {minSuppressionToleranceDuration: 10s}}")
	pod.Annotations[v1alpha1.AnnotationSuppressionTolerance] = "1"
	h.runPod("besteffort", pod)
	h.load[h.runPod("burstable", service("web", 1000))] = 3000
	h.pass(7 * time.Second)
	h.restart()
	if h.pass(2 * time.Second); len(h.mail.Evictions) > 0 {
		t.Fatalf("after 9s the evictions are %v", h.mail.Evictions)
	}
	if h.pass(2 * time.Second); len(h.mail.Evictions) != 1 {
		t.Errorf("after 11s the evictions are %v", h.mail.Evictions)
	}
}

func TestAnEarlierMemoryLimitOutlastsARestart(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job := h.runPod("besteffort", batch("job", 1000, 2*gi))
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 3 * gi})
	h.pass(time.Second)
	h.setPolicy(`settings: {memoryHeadroom: {maxLimitRatio: "1"}}`)
	h.pass(2 * time.Second)
	h.restart()
	h.pass(2 * time.Second)
	if h.expectFile(job, "memory.max", 4*gi); len(h.mail.Evictions) > 0 {
		t.Errorf("evicted %v", h.mail.Evictions)
	}
}

func TestTheAgentEvictsAheadOfAKubeletWithHighThresholds(t *testing.T) {
	// Each has the kubelet evict when pods use 12 GiB.
	for name, configure := range map[string]func(*harness){
		"a hard one that only the Node shows": func(h *harness) {
			h.cluster.SetNode(&corev1.Node{Status: corev1.NodeStatus{
				Capacity:    reclaimed.Resources{CPU: 4000, Memory: 16 * gi}.List(),
				Allocatable: reclaimed.Resources{CPU: 4000, Memory: 13 * gi}.List(),
			}}, true)
		},
		"a soft one that the kubelet told of": func(h *harness) {
			h.cluster.SetKubelet(&evictions.KubeletConfig{Soft: map[string]string{"memory.available": "3Gi"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			configure(h)
			web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", batch("job", 1000, gi))
			h.files.SetMemory("/system.slice", cgrouptest.Memory{Anonymous: gi})
			h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi})
			h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 9 * gi})
			if h.pass(2 * time.Second); len(h.mail.Evictions) > 0 {
				t.Fatalf("at 10 GiB the evictions are %v", h.mail.Evictions)
			}
			h.restart()
			h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 10*gi + gi/2})
			if h.pass(time.Second); len(h.mail.Evictions) != 1 {
				t.Errorf("at 11.5 GiB the evictions are %v", h.mail.Evictions)
			}
		})
	}
}
