package admission

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// spreadPodResources moves pod-level cpu and memory to the containers, since lent resources cannot be set at pod level.
func spreadPodResources(pod *corev1.Pod) (warnings []string) {
	shared := pod.Spec.Resources
	if shared == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	for _, l := range lendables() {
		if l.isSetIn(shared) {
			l.spread(pod)
			warnings = []string{"pod-level resources move to the containers: the first requests what the others leave, and each with a request takes the pod's limit"}
		}
		delete(shared.Requests, l.native)
		delete(shared.Limits, l.native)
	}
	if len(shared.Requests)+len(shared.Limits) == 0 {
		pod.Spec.Resources = nil
	}
	return warnings
}

func (l lendable) spread(pod *corev1.Pod) {
	request, limit := l.amount(pod.Spec.Resources.Requests[l.native]), l.amount(pod.Spec.Resources.Limits[l.native])
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	var others int64
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers[1:]) {
		others = reclaimed.Sum(others, l.amount(container.Resources.Requests[l.native]))
	}
	first := &pod.Spec.Containers[0].Resources
	ensureLists(first)
	own := l.amount(first.Requests[l.native])
	if request == 0 && own == 0 && others == 0 {
		request = limit
	}
	if request-others > own {
		first.Requests[l.native] = l.quantity(request - others)
		l.raiseLimitToRequest(first)
	}
	for container := range reclaimed.Containers(pod) {
		// On a container with no request, the limit would count as one.
		if resources := &container.Resources; limit > 0 && l.isSetIn(resources) && l.amount(resources.Limits[l.native]) == 0 {
			ensureLists(resources)
			resources.Limits[l.native] = l.quantity(limit)
		}
	}
}
