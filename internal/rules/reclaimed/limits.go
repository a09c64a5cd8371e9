package reclaimed

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func unlimited() Resources { return Resources{CPU: Saturated, Memory: Saturated} }

// ContainerLimits returns the limits that the agent enforces on one container; Saturated means none. They are its own
// or else the pod's, with memory capped at maxLimitRatio × the request. A ratio of zero is no cap.
func (o Original) ContainerLimits(container *corev1.Container, maxLimitRatio float64) Resources {
	limits := FromList(o[container.Name].Limits).Or(unlimited()).Least(FromList(o[PodLevel].Limits).Or(unlimited()))
	return capped(limits, o.Stated(container), maxLimitRatio)
}

// PodLimits returns the limits that the agent enforces on the whole pod; Saturated means none.
func (o Original) PodLimits(pod *corev1.Pod, maxLimitRatio float64) Resources {
	containers := aggregate(pod, func(container *corev1.Container) Resources { return o.ContainerLimits(container, maxLimitRatio) })
	limits := FromList(o[PodLevel].Limits).Or(containers).Add(FromList(pod.Spec.Overhead))
	requests := Requests(pod)
	if _, sized := pod.Annotations[v1alpha1.AnnotationSizedFrom]; sized { // it may be lent less than it requests
		requests = o.Size(pod).Add(FromList(pod.Spec.Overhead))
	}
	return capped(limits, requests, maxLimitRatio)
}

func capped(limits, requests Resources, maxLimitRatio float64) Resources {
	limits.Memory = min(limits.Memory, cmp.Or(Scale(requests.Memory, maxLimitRatio), Saturated))
	return limits
}

// RefusedBy reports whether the LimitRange refuses every reclaimed pod, for its native requests and limits of zero.
func RefusedBy(limitRange *corev1.LimitRange) bool {
	for _, item := range limitRange.Spec.Limits {
		bounded := FromList(item.Min).Add(FromList(item.MaxLimitRequestRatio)) != Resources{}
		if bounded && (item.Type == corev1.LimitTypeContainer || item.Type == corev1.LimitTypePod) {
			return true
		}
	}
	return false
}
