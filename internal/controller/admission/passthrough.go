package admission

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// passThrough sends the pod to the default scheduler as an ordinary one, with the resources that it was written with.
func passThrough(pod *corev1.Pod) error {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return err
	}
	if pod.Labels[v1alpha1.LabelReclaimed] != "" || reclaimed.ByName(pod) {
		for container := range reclaimed.Containers(pod) {
			restoreNative(&container.Resources, original[container.Name])
		}
		if shared, recorded := original[reclaimed.PodLevel]; recorded {
			if pod.Spec.Resources == nil {
				pod.Spec.Resources = &corev1.ResourceRequirements{}
			}
			restoreNative(pod.Spec.Resources, shared)
		}
		delete(pod.Annotations, v1alpha1.AnnotationOriginalResources)
	}
	pod.Spec.SchedulerName = corev1.DefaultSchedulerName
	delete(pod.Labels, v1alpha1.LabelReclaimed)
	delete(pod.Annotations, v1alpha1.AnnotationLent)
	delete(pod.Annotations, v1alpha1.AnnotationSizedFrom)
	delete(pod.Annotations, v1alpha1.AnnotationSuppressionTolerance)
	return nil
}

// restoreNative also replaces requests for lent resources, which the default scheduler finds on no node.
func restoreNative(resources *corev1.ResourceRequirements, recorded corev1.ResourceRequirements) {
	ensureLists(resources)
	for _, l := range lendables() {
		fillZero(resources.Requests, recorded.Requests, l.native)
		fillZero(resources.Limits, recorded.Limits, l.native)
		l.reconcile(resources, recorded, false)
		delete(resources.Requests, l.lent)
		delete(resources.Limits, l.lent)
	}
}
