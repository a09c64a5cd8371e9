package admission

import (
	"context"
	"encoding/json"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// autoscalerOf returns a HorizontalPodAutoscaler that scales the pod's workload by its utilization of one of these, or nil.
func (w *Webhooks) autoscalerOf(ctx context.Context, pod *corev1.Pod, resources ...corev1.ResourceName) *autoscalingv2.HorizontalPodAutoscaler {
	if len(pod.OwnerReferences) == 0 {
		return nil
	}
	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	if err := w.Cache.List(ctx, &autoscalers, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Admitting the pod as if nothing autoscaled it")
	}
	for i := range autoscalers.Items {
		if found := &autoscalers.Items[i]; reclaimed.Scales(found, pod) && reclaimed.ByUtilization(found, resources...) {
			return found
		}
	}
	return nil
}

// warnOfAutoscaler speaks to whoever applies a HorizontalPodAutoscaler. It usually comes after its workload's pods.
func (w *Webhooks) warnOfAutoscaler(ctx context.Context, request admission.Request) admission.Response {
	var autoscaler autoscalingv2.HorizontalPodAutoscaler
	if err := json.Unmarshal(request.Object.Raw, &autoscaler); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	why := reclaimed.WhyCannotScale(&autoscaler)
	if why == "" {
		return verdict(nil, nil)
	}
	template := w.templateOf(ctx, request.Namespace, autoscaler.Spec.ScaleTargetRef)
	if template == nil || !w.converts(ctx, template) {
		return verdict(nil, nil)
	}
	return verdict([]string{why}, nil)
}

// templateOf returns nil for a workload that is of another kind, or cannot be read.
func (w *Webhooks) templateOf(ctx context.Context, namespace string, ref autoscalingv2.CrossVersionObjectReference) *corev1.PodTemplateSpec {
	read := func(workload client.Object, template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
		if w.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, workload) != nil {
			return nil
		}
		return template
	}
	switch ref.Kind {
	case "Deployment":
		workload := &appsv1.Deployment{}
		return read(workload, &workload.Spec.Template)
	case "StatefulSet":
		workload := &appsv1.StatefulSet{}
		return read(workload, &workload.Spec.Template)
	case "ReplicaSet":
		workload := &appsv1.ReplicaSet{}
		return read(workload, &workload.Spec.Template)
	default:
		return nil
	}
}
