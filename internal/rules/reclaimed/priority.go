package reclaimed

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PriorityBound is above every reclaimed pod's priority. The cluster autoscaler adds no nodes for pods below it.
const PriorityBound = -10

// nonPreempting ends the name of each shipped class's twin, whose preemptionPolicy is Never.
const nonPreempting = "-nonpreempting"

// SetPriorityClass gives a pod that is being admitted one of the shipped classes. The API server refuses a pod whose
// priority or preemption policy disagrees with its class, so a pod that must not preempt gets the class's twin.
func SetPriorityClass(pod *corev1.Pod, class string) (warnings []string) {
	priority := map[string]int32{
		v1alpha1.PriorityClassReclaimedHigh: -100,
		v1alpha1.PriorityClassReclaimed:     -1000,
		v1alpha1.PriorityClassReclaimedLow:  -10000,
	}[class]
	if !MayPreempt(pod) {
		class += nonPreempting
	}
	if former := pod.Spec.PriorityClassName; former != "" {
		warnings = []string{fmt.Sprintf("priority class %q is replaced by %q: a reclaimed pod's priority must be below %d", former, class, PriorityBound)}
	}
	pod.Spec.PriorityClassName, pod.Spec.Priority = class, &priority
	return warnings
}
