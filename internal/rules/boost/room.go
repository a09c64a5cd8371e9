package boost

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// criticalPriority is where the kubelet starts to evict other pods for a pod's resize.
	criticalPriority = 2_000_000_000
	// placementTime is how long a pod that no scheduler has refused counts as about to be bound.
	placementTime = time.Minute
)

// MayPreempt reports whether a scheduler could evict an online pod for this one: one with no class, or with a lower one
// that is not for reclaimed pods.
func MayPreempt(pod *corev1.Pod, classes []schedulingv1.PriorityClass) bool {
	priority := ptr.Deref(pod.Spec.Priority, 0)
	lower := func(class schedulingv1.PriorityClass) bool {
		return class.Value < priority && !strings.HasPrefix(class.Name, v1alpha1.PriorityClassReclaimed)
	}
	return reclaimed.MayPreempt(pod) && (priority > 0 || slices.ContainsFunc(classes, lower))
}

// RequestedCPU is the native CPU that the pod's spec asks of a node, in millicores.
func RequestedCPU(pod *corev1.Pod) int64 { return requested(pod).CPU }

func requested(pod *corev1.Pod) reclaimed.Resources {
	return reclaimed.FromList(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

// Refusal returns why a scheduler found no node for the pod, and whether one has said so.
func Refusal(pod *corev1.Pod) (message string, refused bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message, true
		}
	}
	return "", false
}

// LacksCPU reports whether a scheduler has refused the pod some node for want of CPU.
func LacksCPU(pod *corev1.Pod) bool {
	message, _ := Refusal(pod)
	return strings.Contains(message, "Insufficient cpu")
}

// Arriving reports whether a pod without a node may be bound at any moment.
func Arriving(pod *corev1.Pod, now time.Time) bool {
	_, refused := Refusal(pod)
	return !refused && len(pod.Spec.SchedulingGates) == 0 && now.Sub(pod.CreationTimestamp.Time) < placementTime
}

// Room returns the most CPU that a boost may have the pod request on its node, beside the pods that are bound there,
// and those waiting pods that would fit there were nothing boosted.
func Room(pod *corev1.Pod, node *corev1.Node, bound, waiting []corev1.Pod) int64 {
	if ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority {
		return 0
	}
	spare := reclaimed.FromList(node.Status.Allocatable)
	room := spare.CPU
	for i := range bound {
		if reclaimed.Finished(&bound[i]) {
			continue
		}
		spare = spare.Sub(requested(Unboosted(&bound[i])))
		if bound[i].UID != pod.UID {
			held := resourcehelper.PodRequests(&bound[i], resourcehelper.PodResourcesOptions{UseStatusResources: true})
			room = max(room-reclaimed.FromList(held).CPU, 0)
		}
	}
	for i := range waiting {
		other := &waiting[i]
		if LacksCPU(other) {
			other = Unboosted(other) // it is about to be
		}
		selector := placement.SelectorOf(other)
		if need := requested(other); selector.RulesOut(node) == "" && need.Within(spare) && other.UID != pod.UID {
			room, spare = max(room-need.CPU, 0), spare.Sub(need)
		}
	}
	return room
}
