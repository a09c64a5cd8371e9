package agent

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// inheritTenants comes before the levers write to a tenant's cgroups for the first time.
func (a *agent) inheritTenants(s *sense.Snapshot) {
	for _, t := range s.Tenants {
		if t.Visited.Equal(s.Now) && a.writer.Inherits(t.Own) {
			inherit(a.tree, a.writer, t.Object)
		}
	}
}

// inherit tells the writer what a reclaimed pod's cgroups came with, in case an earlier agent's record of it is lost.
func inherit(tree *cgroup.Tree, writer *cgroup.Writer, pod *corev1.Pod) {
	own := tree.FindPod(pod.UID)
	if own == "" {
		return
	}
	writer.InheritPod(own, kubeletsLimit(pod, corev1.ResourceCPU).CPU, kubeletsLimit(pod, corev1.ResourceMemory).Memory)
	inPlace, _ := tree.Children(own)
	pooled, _ := tree.Children(tree.PooledPod(pod.UID))
	for _, container := range slices.Concat(inPlace, pooled) {
		writer.InheritContainer(container, containerQuota(pod, container))
	}
}

// kubeletsLimit returns a pod's native limit of one resource. It has one if it states one, or if each of its containers does.
func kubeletsLimit(pod *corev1.Pod, name corev1.ResourceName) reclaimed.Resources {
	states := func(resources *corev1.ResourceRequirements) bool {
		return resources != nil && !resources.Limits.Name(name, "").IsZero()
	}
	for container := range reclaimed.Containers(pod) {
		if !states(&container.Resources) && !states(pod.Spec.Resources) {
			return reclaimed.Resources{CPU: cgroup.Unlimited, Memory: cgroup.Unlimited}
		}
	}
	return reclaimed.FromList(resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}))
}

// containerQuota returns the CPU limit that was stated for the container in a cgroup, natively or before its conversion.
func containerQuota(pod *corev1.Pod, g cgroup.Group) int64 {
	var name string
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if _, id, _ := strings.Cut(status.ContainerID, "://"); id != "" && strings.Contains(g.Name(), id) {
			name = status.Name
		}
	}
	original, _ := reclaimed.OriginalResources(pod) // one that is malformed counts as absent
	for container := range reclaimed.Containers(pod) {
		if container.Name == name {
			return cmp.Or(reclaimed.FromList(container.Resources.Limits).CPU, original.ContainerLimits(container, 0).CPU)
		}
	}
	return cgroup.Unlimited
}
