package rehearsal

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Lacks implements placement.Judge.
func (j *Judge) Lacks(wanted corev1.ResourceList, yields func(*corev1.Pod) bool) corev1.ResourceName {
	nodes, _ := j.whole.SnapshotSharedLister().NodeInfos().List() // a snapshot never fails
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if slices.Contains([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, v1alpha1.ResourceMilliCPU, v1alpha1.ResourceMemory}, name) {
			continue
		}
		missing := reclaimed.Value(wanted[name])
		for i := 0; i < len(nodes) && missing > 0; i++ {
			free := amountOf(nodes[i].GetAllocatable(), name, int64(nodes[i].GetAllocatable().GetAllowedPodNumber()))
			for _, info := range nodes[i].GetPods() {
				if free > 0 && !yields(info.GetPod()) {
					free -= max(amountOf(info.CalculateResource().Resource, name, 1), 0)
				}
			}
			missing -= max(free, 0)
		}
		if missing > 0 {
			j.obstacles.Insert("it needs more " + string(name) + " for its minResources than the nodes offer")
			return name
		}
	}
	return ""
}

func amountOf(amounts fwk.Resource, name corev1.ResourceName, pods int64) int64 {
	switch name {
	case corev1.ResourcePods:
		return pods
	case corev1.ResourceEphemeralStorage:
		return amounts.GetEphemeralStorage()
	default:
		return amounts.GetScalarResources()[name]
	}
}
