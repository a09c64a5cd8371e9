package admission

import (
	"context"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// utilizationAutoscaler names a HorizontalPodAutoscaler that scales the pod's workload by its CPU use over its request.
func (w *Webhooks) utilizationAutoscaler(ctx context.Context, pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || owner.Kind != "ReplicaSet" && owner.Kind != "StatefulSet" {
		return ""
	}
	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	if err := w.Cache.List(ctx, &autoscalers, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Admitting the pod as if nothing autoscaled it")
	}
	// A Deployment's ReplicaSet has its name, a dash and a hash.
	parent := owner.Name[:max(strings.LastIndexByte(owner.Name, '-'), 0)]
	for i := range autoscalers.Items {
		spec := &autoscalers.Items[i].Spec
		target := spec.ScaleTargetRef
		scalesPod := target.Kind == owner.Kind && target.Name == owner.Name || owner.Kind == "ReplicaSet" && target.Name == parent
		if scalesPod && slices.ContainsFunc(spec.Metrics, isCPUUtilization) {
			return autoscalers.Items[i].Name
		}
	}
	return ""
}

func isCPUUtilization(metric autoscalingv2.MetricSpec) bool {
	pod, container := metric.Resource, metric.ContainerResource
	return pod != nil && pod.Name == corev1.ResourceCPU && pod.Target.AverageUtilization != nil ||
		container != nil && container.Name == corev1.ResourceCPU && container.Target.AverageUtilization != nil
}
