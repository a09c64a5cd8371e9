package reclaimed

import (
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// ContainerLimits returns the limits that the agent enforces on one container; Saturated means none.
// They are the recorded ones, with memory capped at maxLimitRatio × the request.
func (o Original) ContainerLimits(container *corev1.Container, maxLimitRatio float64) Resources {
	recorded := FromList(o[container.Name].Limits)
	return Resources{
		CPU:    orUnlimited(recorded.CPU),
		Memory: min(orUnlimited(recorded.Memory), orUnlimited(Scale(ContainerRequests(container).Memory, maxLimitRatio))),
	}
}

// PodLimits returns the limits that the agent enforces on the whole pod; Saturated means none.
func (o Original) PodLimits(pod *corev1.Pod, maxLimitRatio float64) Resources {
	// Limits add up across init containers and sidecars just as requests do.
	limited := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: append([]corev1.Container(nil), pod.Spec.InitContainers...),
		Containers:     append([]corev1.Container(nil), pod.Spec.Containers...),
		Overhead:       pod.Spec.Overhead,
	}}
	for container := range Containers(limited) {
		container.Resources = corev1.ResourceRequirements{Requests: o.ContainerLimits(container, maxLimitRatio).List()}
	}
	limits := FromList(resourcehelper.PodRequests(limited, resourcehelper.PodResourcesOptions{}))
	limits.Memory = min(limits.Memory, orUnlimited(Scale(Requests(pod).Memory, maxLimitRatio)))
	return limits
}

func orUnlimited(limit int64) int64 {
	if limit == 0 {
		return Saturated
	}
	return limit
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
