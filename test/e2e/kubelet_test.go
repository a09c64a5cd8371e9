//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The metrics server, and so kubectl top and the autoscalers, add up these figures of a pod's containers.
func kubeletSeesAPooledPod(t *testing.T, s *scene) {
	const mebibytes = 60
	pod := limited(s.batchPod("worker", "100m", "64Mi", fmt.Sprintf("(%s) & (%s) & %s; exec dd if=/dev/zero of=/dev/null bs=100M",
		holdMemory(mebibytes, "held"), burn, awaitSignal("grow"))), "200m", "100Mi")
	s.start(t, pod)
	s.budgetCgroup(t, pod)
	s.waitForSignal(t, "held")
	eventually(t, "the summary has its CPU and memory", func() error {
		var summary stats.Summary
		must(t, json.Unmarshal([]byte(s.sh(t, "busybox wget -qO- 'http://127.0.0.1:10255/stats/summary?only_cpu_and_memory=true'")), &summary))
		for _, p := range summary.Pods {
			if p.PodRef.UID != string(pod.UID) || len(p.Containers) != 1 {
				continue
			}
			if c := p.Containers[0]; c.CPU != nil && c.CPU.UsageNanoCores != nil && c.Memory != nil && c.Memory.WorkingSetBytes != nil {
				cores, held := float64(*c.CPU.UsageNanoCores)/1e9, *c.Memory.WorkingSetBytes>>20
				return expect(cores > 0.1 && cores < 0.25 && held >= mebibytes && held < 100, "it has %.2f cores and %dMi", cores, held)
			}
		}
		return fmt.Errorf("it has no figures among %d pods", len(summary.Pods))
	})

	s.checkNotCharged(t, pod)

	s.raise(t, "grow")
	s.waitForPhase(t, pod, corev1.PodFailed)
	if ended := pod.Status.ContainerStatuses[0].State.Terminated; ended.Reason != "OOMKilled" {
		t.Errorf("at its own limit it ended as %+v", ended)
	}

	s.checkStaysBelowASoftThreshold(t)
}

// Nothing but the kubelet's own word shows a soft threshold that has not been passed.
func (s *scene) checkStaysBelowASoftThreshold(t *testing.T) {
	waitForCeiling := func(wanted func(share float64) bool) {
		s.waitForReport(t, v1alpha1.ReasonLending, func(report *v1alpha1.NodeHeadroomStatus) error {
			if report.Memory == nil {
				return errors.New("it has no terms for memory")
			}
			share := report.Memory.Ceiling.AsApproximateFloat64() / report.Memory.Capacity.AsApproximateFloat64()
			return expect(wanted(share), "it lends up to %.2f of its memory", share)
		})
	}
	// The kubelet goes on listening on the node's address, so that the agent also hears that the threshold has gone.
	s.sh(t, `sed -i 's/^address: .*/address: 0.0.0.0/' /payload/kubelet.yaml
		echo 'evictionSoft: {memory.available: "35%"}' >>/payload/kubelet.yaml
		echo 'evictionSoftGracePeriod: {memory.available: 1m}' >>/payload/kubelet.yaml
		systemctl restart kubelet`)
	defer func() {
		s.sh(t, "sed -i '/^evictionSoft/d' /payload/kubelet.yaml; systemctl restart kubelet")
		waitForCeiling(func(share float64) bool { return share > 0.8 })
	}()
	waitForCeiling(func(share float64) bool { return share < 0.65 })
}

// A quota charges the larger of a container's limits and those that the runtime reports, which must not be the pool's.
func (s *scene) checkNotCharged(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	s.refresh(t, pod)
	reported := pod.Status.ContainerStatuses[0].Resources
	if reported == nil {
		t.Fatal("the kubelet reports no resources of the container, so a charge could not show")
	}
	plenty := resource.MustParse("1Ti")
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "all"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: plenty, corev1.ResourceLimitsCPU: plenty, corev1.ResourceLimitsMemory: plenty}},
	}
	s.create(t, quota)
	eventually(t, "the quota has counted the pod", func() error {
		s.refresh(t, quota)
		used := quota.Status.Used[corev1.ResourcePods]
		return expect(!used.IsZero(), "it has %v", quota.Status.Used)
	})
	if cpu, memory := quota.Status.Used[corev1.ResourceLimitsCPU], quota.Status.Used[corev1.ResourceLimitsMemory]; !cpu.IsZero() || !memory.IsZero() {
		t.Errorf("the pod is charged limits of %s of CPU and %s of memory, and its container's status has %v", &cpu, &memory, reported)
	}
}
