package reclaimed

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PriorityBound is above every reclaimed pod's priority. The cluster autoscaler adds no nodes for pods below it.
const PriorityBound = -10

// SetPriorityClass gives a pod that is being admitted one of the shipped classes. The API server has filled in
// the priority and preemption policy of the former class, and refuses a pod on which they disagree with the new one.
func SetPriorityClass(pod *corev1.Pod, class string) {
	priority := map[string]int32{
		v1alpha1.PriorityClassReclaimedHigh: -100,
		v1alpha1.PriorityClassReclaimed:     -1000,
		v1alpha1.PriorityClassReclaimedLow:  -10000,
	}[class]
	pod.Spec.PriorityClassName, pod.Spec.Priority, pod.Spec.PreemptionPolicy = class, &priority, nil
}
