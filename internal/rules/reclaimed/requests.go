package reclaimed

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Is reports whether the pod runs on lent resources. Such a pod has the label and requests nothing, or requests them ByName.
func Is(pod *corev1.Pod) bool {
	return pod.Labels[v1alpha1.LabelReclaimed] == "true" && !requestsNative(pod) || ByName(pod)
}

// ByName reports whether the pod itself requests lent resources. As everywhere in Kubernetes, a request of zero is no request.
func ByName(pod *corev1.Pod) bool {
	for container := range Containers(pod) {
		if ContainerRequests(container) != (Resources{}) {
			return true
		}
	}
	return false
}

func requestsNative(pod *corev1.Pod) bool {
	for container := range Containers(pod) {
		if FromList(container.Resources.Requests) != (Resources{}) {
			return true
		}
	}
	return pod.Spec.Resources != nil && FromList(pod.Spec.Resources.Requests) != Resources{}
}

// IsDriver reports whether the pod is a Spark driver or a Ray head, whose loss ends the whole job. It stays online unless it asks not to.
func IsDriver(pod *corev1.Pod) bool {
	return pod.Labels["spark-role"] == "driver" || pod.Labels["ray.io/node-type"] == "head"
}

// IsMirror reports whether the pod only shows a static one, which runs as its file says whatever admission does.
func IsMirror(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// Requests returns what is lent to the pod, with its init containers, sidecars and overhead. It is zero for an online pod.
func Requests(pod *corev1.Pod) Resources {
	switch {
	case ByName(pod):
		sum := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
		return lent(sum).Add(FromList(pod.Spec.Overhead))
	case Is(pod):
		return readLent(pod)
	default:
		return Resources{}
	}
}

// ContainerRequests returns the lent resources that one container requests by name.
func ContainerRequests(container *corev1.Container) Resources {
	return lent(container.Resources.Requests)
}

// OnlineRequests returns the native requests that an online pod holds, counting a resize that is under way
// as the scheduler does. It is zero for a reclaimed pod.
func OnlineRequests(pod *corev1.Pod) Resources {
	if Is(pod) {
		return Resources{}
	}
	return FromList(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
}

// Finished reports whether the pod has ended for good, and so holds nothing.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Disrupted reports whether the pod is being deleted, evicted or preempted.
func Disrupted(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || Evicted(pod) }

// Evicted reports whether the cluster, and not its owner, has ended the pod.
func Evicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue
	})
}

// Containers yields the pod's init containers, then its regular ones.
func Containers(pod *corev1.Pod) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, containers := range [...][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				if !yield(&containers[i]) {
					return
				}
			}
		}
	}
}

func lent(list corev1.ResourceList) Resources {
	return Resources{CPU: Value(list[v1alpha1.ResourceMilliCPU]), Memory: Value(list[v1alpha1.ResourceMemory])}
}
