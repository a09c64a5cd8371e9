package reclaimed

import (
	"fmt"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AnnotationDoNotDisrupt on a pod or a Node keeps Karpenter from removing the node.
const AnnotationDoNotDisrupt = "karpenter.sh/do-not-disrupt"

// Tied reports whether the pod's own constraints may leave it no other node. Karpenter then keeps the one that it is on.
func Tied(pod *corev1.Pod) bool {
	spec := &pod.Spec
	strict := func(spread corev1.TopologySpreadConstraint) bool {
		return spread.WhenUnsatisfiable == corev1.DoNotSchedule
	}
	if spec.NodeSelector[corev1.LabelHostname] != "" || slices.ContainsFunc(spec.TopologySpreadConstraints, strict) {
		return true
	}
	affinity := spec.Affinity
	if affinity == nil {
		return false
	}
	return affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		affinity.PodAntiAffinity != nil && len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		affinity.NodeAffinity != nil && namesNodes(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
}

func namesNodes(selector *corev1.NodeSelector) bool {
	byHostname := func(requirement corev1.NodeSelectorRequirement) bool { return requirement.Key == corev1.LabelHostname }
	return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 || slices.ContainsFunc(term.MatchExpressions, byHostname)
	})
}

// Scales reports whether the HorizontalPodAutoscaler's target is the pod's workload.
func Scales(autoscaler *autoscalingv2.HorizontalPodAutoscaler, pod *corev1.Pod) bool {
	owner, target := metav1.GetControllerOfNoCopy(pod), autoscaler.Spec.ScaleTargetRef
	if owner == nil {
		return false
	}
	// A Deployment's ReplicaSet has its name, a dash and a hash.
	parent := owner.Name[:max(strings.LastIndexByte(owner.Name, '-'), 0)]
	return target.Kind == owner.Kind && target.Name == owner.Name || owner.Kind == "ReplicaSet" && target.Name == parent
}

// ByUtilization reports whether the autoscaler goes by pods' use of one of these resources over their requests.
func ByUtilization(autoscaler *autoscalingv2.HorizontalPodAutoscaler, names ...corev1.ResourceName) bool {
	return slices.ContainsFunc(autoscaler.Spec.Metrics, func(metric autoscalingv2.MetricSpec) bool {
		pod, container := metric.Resource, metric.ContainerResource
		return pod != nil && slices.Contains(names, pod.Name) && pod.Target.AverageUtilization != nil ||
			container != nil && slices.Contains(names, container.Name) && container.Target.AverageUtilization != nil
	})
}

// WhyCannotScale says why the autoscaler would not work for reclaimed pods. It is empty if it would.
func WhyCannotScale(autoscaler *autoscalingv2.HorizontalPodAutoscaler) string {
	if !ByUtilization(autoscaler, corev1.ResourceCPU, corev1.ResourceMemory) {
		return ""
	}
	return fmt.Sprintf("HorizontalPodAutoscaler %q cannot scale by utilization, as a reclaimed pod's native request is 0: use an AverageValue target", autoscaler.Name)
}
