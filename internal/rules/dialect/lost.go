package dialect

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// unread are the labels and annotations by which a pod asks its peer for something that Gleaner does not do.
func (d *Dialect) unread() []string {
	return map[string][]string{
		"katalyst": {"katalyst.kubewharf.io/memory_enhancement", "katalyst.kubewharf.io/network_enhancement"},
		"koordinator": {
			"koordinator.sh/priority", "koordinator.sh/eviction-enabled", "koordinator.sh/eviction-policy", "koordinator.sh/eviction-priority",
			"quota.scheduling.koordinator.sh/name", "scheduling.koordinator.sh/resource-spec",
		},
		"volcano": {"volcano.sh/preemptable", "scheduling.volcano.sh/queue-name"},
	}[d.name]
}

// lost says what the pod's owner wrote that the translation ignores or overwrites.
func (d *Dialect) lost(pod *corev1.Pod) (warnings []string) {
	for _, key := range d.unread() {
		if pod.Labels[key] != "" || pod.Annotations[key] != "" {
			warnings = append(warnings, key+" has no effect: Gleaner does not read it")
		}
	}
	for container := range reclaimed.Containers(pod) {
		requests := container.Resources.Requests
		native := reclaimed.FromList(requests).Add(reclaimed.FromList(container.Resources.Limits))
		for _, name := range slices.Concat(d.cpu, d.memory) {
			isCPU := slices.Contains(d.cpu, name)
			if _, given := requests[name]; given && (isCPU && native.CPU > 0 || !isCPU && native.Memory > 0) {
				warnings = append(warnings, fmt.Sprintf("container %q: %s replaces its native request and limit", container.Name, name))
			}
		}
	}
	return warnings
}
