package kube

import (
	"cmp"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Pod is one version of a pod, with what is dear to work out done once. It is never changed.
type Pod struct {
	reclaimed.Pod

	Object    *corev1.Pod
	Reclaimed bool
	CgroupUID types.UID
	Workload  string
	// HasDevices is whether a reclaimed pod asks for any.
	HasDevices bool
	// Written is what a pod that is lent by its use requests. It is zero for any other.
	Written reclaimed.Resources

	// These are read from a reclaimed pod's annotations. One that is malformed counts as absent.
	Tolerance     reclaimed.Rate
	Original      reclaimed.Original
	annotationErr error
}

func newPod(object *corev1.Pod) *Pod {
	p := &Pod{Pod: reclaimed.Describe(object), Object: object, Reclaimed: reclaimed.Is(object), CgroupUID: object.UID}
	if p.Reclaimed {
		var toleranceErr, originalErr error
		p.Tolerance, toleranceErr = reclaimed.Tolerance(object)
		p.Original, originalErr = reclaimed.OriginalResources(object)
		p.annotationErr, p.HasDevices = errors.Join(toleranceErr, originalErr), hasDevices(object)
		if metav1.HasAnnotation(object.ObjectMeta, v1alpha1.AnnotationSizedFrom) {
			p.Written, _ = reclaimed.Requested(object)
		}
		return p
	}
	// A static pod runs under another UID than its mirror has. The annotation is trusted only on an online pod,
	// where it decides what is read. On a reclaimed one it could aim our writes at another pod.
	p.CgroupUID = cmp.Or(types.UID(object.Annotations[corev1.MirrorPodAnnotationKey]), object.UID)
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind != "Node" {
		// A Deployment's ReplicaSets are one workload.
		p.Workload = object.Namespace + "/" + owner.Kind + "/" + strings.TrimSuffix(owner.Name, "-"+object.Labels["pod-template-hash"])
	}
	return p
}

// hasDevices takes every extended resource but the lent ones for a device.
func hasDevices(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		for name := range container.Resources.Limits {
			if strings.Contains(string(name), "/") && name != v1alpha1.ResourceMilliCPU && name != v1alpha1.ResourceMemory {
				return true
			}
		}
	}
	return len(pod.Spec.ResourceClaims) > 0
}

// ContainerIDs returns the IDs of the containers that the kubelet reports running.
func (p *Pod) ContainerIDs() []string {
	var ids []string
	status := &p.Object.Status
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range statuses {
			if _, id, _ := strings.Cut(statuses[i].ContainerID, "://"); id != "" && statuses[i].State.Running != nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// trimPod drops most of a pod's bulk, and with it the environment, which must not reach the checkpoint.
func trimPod(object any) (any, error) {
	full, isPod := object.(*corev1.Pod)
	if !isPod {
		return object, nil
	}
	full.ManagedFields = nil
	delete(full.Annotations, corev1.LastAppliedConfigAnnotation)
	full.Spec.Volumes, full.Spec.Affinity, full.Spec.Tolerations, full.Spec.EphemeralContainers = nil, nil, nil, nil
	for c := range reclaimed.Containers(full) {
		*c = corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
	}
	return full, nil
}
