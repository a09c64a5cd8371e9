//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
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

	s.raise(t, "grow")
	s.waitForPhase(t, pod, corev1.PodFailed)
	if ended := pod.Status.ContainerStatuses[0].State.Terminated; ended.Reason != "OOMKilled" {
		t.Errorf("at its own limit it ended as %+v", ended)
	}
}
