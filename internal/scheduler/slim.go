package scheduler

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
)

// rememberedJobs is how many workloads may send pods at the same time, and still have them share.
// It is small, because each keeps its last pod in memory after that is gone.
const rememberedJobs = 128

// slimNode saves memory on Nodes as upstream does on pods.
func slimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields = nil
	}
	return object, nil
}

// podSlimmer has the pods of one workload share the maps and lists in which they are alike, which are most of their size.
// That is safe because nothing may change a pod that an informer holds.
type podSlimmer struct{ last *lru.Cache }

type workload struct{ namespace, owner string }

func newPodSlimmer() podSlimmer { return podSlimmer{last: lru.New(rememberedJobs)} }

func (s podSlimmer) slim(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	pod.ManagedFields = nil
	dropToken(&pod.Spec)
	key := workload{namespace: pod.Namespace}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		key.owner = owner.Name
	}
	if last, found := s.last.Get(key); found {
		share(pod, last.(*corev1.Pod))
	}
	s.last.Add(key, pod)
	return pod, nil
}

// dropToken takes out the volume that admission adds to each pod, under a random name. It bears on no placement.
func dropToken(spec *corev1.PodSpec) {
	at := slices.IndexFunc(spec.Volumes, func(volume corev1.Volume) bool {
		return volume.Projected != nil && strings.HasPrefix(volume.Name, "kube-api-access-")
	})
	if at < 0 {
		return
	}
	name := spec.Volumes[at].Name
	spec.Volumes = append([]corev1.Volume(nil), slices.Delete(spec.Volumes, at, at+1)...) // a copy, or it would still take its room
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(containers[i].VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == name })
		}
	}
}

func share(pod, last *corev1.Pod) {
	shareMap(&pod.Labels, last.Labels)
	shareMap(&pod.Annotations, last.Annotations)
	shareList(&pod.Spec.Tolerations, last.Spec.Tolerations)
	shareList(&pod.Spec.Volumes, last.Spec.Volumes)
	shareList(&pod.Spec.InitContainers, last.Spec.InitContainers)
	if shareList(&pod.Spec.Containers, last.Spec.Containers) {
		return
	}
	for i := range min(len(pod.Spec.Containers), len(last.Spec.Containers)) {
		container, other := &pod.Spec.Containers[i], &last.Spec.Containers[i]
		shareMap(&container.Resources.Requests, other.Resources.Requests)
		shareMap(&container.Resources.Limits, other.Resources.Limits)
	}
}

func shareMap[M ~map[K]V, K, V comparable](own *M, other M) {
	if len(other) > 0 && maps.Equal(*own, other) {
		*own = other
	}
}

func shareList[T any](own *[]T, other []T) (shared bool) {
	if shared = len(other) > 0 && reflect.DeepEqual(*own, other); shared {
		*own = other
	}
	return shared
}
