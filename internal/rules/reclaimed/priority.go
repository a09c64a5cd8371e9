package reclaimed

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PriorityBound is above every reclaimed pod's priority. The cluster autoscaler adds no nodes for pods below it.
const PriorityBound = -10

// DefaultPriority is that of a reclaimed pod that names no class of its own.
const DefaultPriority = -1000

// nonPreempting ends the name of each shipped class's twin, whose preemptionPolicy is Never.
const nonPreempting = "-nonpreempting"

// SetPriorityClass gives a pod that is being admitted one of the shipped classes. The API server refuses a pod whose
// priority or preemption policy disagrees with its class, so a pod that must not preempt gets the class's twin.
func SetPriorityClass(pod *corev1.Pod, class string) (warnings []string) {
	priority := map[string]int32{
		v1alpha1.PriorityClassReclaimedHigh: -100,
		v1alpha1.PriorityClassReclaimed:     DefaultPriority,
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

// DropPriorityClass takes a shipped class off an online pod that is being admitted, or no autoscaler would add a node for it.
// The API server then gives it the cluster's default.
func DropPriorityClass(pod *corev1.Pod) (warnings []string) {
	switch class := pod.Spec.PriorityClassName; strings.TrimSuffix(class, nonPreempting) {
	case v1alpha1.PriorityClassReclaimedHigh, v1alpha1.PriorityClassReclaimed, v1alpha1.PriorityClassReclaimedLow:
		pod.Spec.PriorityClassName, pod.Spec.Priority, pod.Spec.PreemptionPolicy = "", nil, nil
		return []string{fmt.Sprintf("priority class %q is for reclaimed pods, so this online pod gets the default priority and preemption policy", class)}
	}
	return nil
}

// DropRaisedPriority gives a pod that is being admitted the cluster's default priority, in place of one above zero.
func DropRaisedPriority(pod *corev1.Pod) (warnings []string) {
	if ptr.Deref(pod.Spec.Priority, 0) <= 0 {
		return nil
	}
	class := pod.Spec.PriorityClassName
	pod.Spec.PriorityClassName, pod.Spec.Priority, pod.Spec.PreemptionPolicy = "", nil, nil
	return []string{fmt.Sprintf("with priority class %q this batch pod could preempt services, so it gets the default priority", class)}
}
