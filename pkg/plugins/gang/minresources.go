package gang

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// shortOfMinResources names a resource of which the gang's minResources asks more than there is, or returns "".
// What there is includes what the gang holds already, and what it could take by preemption.
func (pl *plugin) shortOfMinResources(group *podgroup.PodGroup, wanted request) corev1.ResourceName {
	if len(group.Spec.MinResources) == 0 {
		return ""
	}
	missing := minResources(group.Spec.MinResources, slices.Concat(wanted.bound, wanted.ready))
	if pl.lender == nil {
		delete(missing, v1alpha1.ResourceMilliCPU)
		delete(missing, v1alpha1.ResourceMemory)
	}
	if wanted.gathersFrom == nil {
		claimed := pl.claimedByOthers(group.Namespace+"/"+group.Name, lentPriority(wanted.ready))
		for name, amount := range map[corev1.ResourceName]int64{v1alpha1.ResourceMilliCPU: claimed.CPU, v1alpha1.ResourceMemory: claimed.Memory} {
			if missing[name] > 0 {
				missing[name] = reclaimed.Sum(missing[name], amount)
			}
		}
	}
	yields := yieldsTo(group, wanted)
	for _, node := range wanted.nodes {
		for name, amount := range missing {
			free := pl.supply(node, name)
			for _, info := range node.GetPods() {
				if free > 0 && !yields(info.GetPod()) {
					free -= max(amountOf(info.CalculateResource().Resource, name, 1), 0)
				}
			}
			if missing[name] = amount - max(free, 0); missing[name] <= 0 {
				delete(missing, name)
			}
		}
		if len(missing) == 0 {
			return ""
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return slices.Min(slices.Collect(maps.Keys(missing)))
}

// minResources restates a group's minResources in the names that its pods request. Operators sum up their pod templates,
// which still say cpu and memory: what online members do not request of that is meant for reclaimed ones.
func minResources(stated corev1.ResourceList, members []*corev1.Pod) map[corev1.ResourceName]int64 {
	lent := reclaimed.FromList(stated)
	for _, member := range members {
		lent = lent.Sub(reclaimed.OnlineRequests(member))
	}
	amounts := map[corev1.ResourceName]int64{}
	for name, quantity := range stated {
		amounts[name] = reclaimed.Value(quantity)
	}
	amounts[v1alpha1.ResourceMilliCPU] = cmp.Or(amounts[v1alpha1.ResourceMilliCPU], lent.CPU)
	amounts[v1alpha1.ResourceMemory] = cmp.Or(amounts[v1alpha1.ResourceMemory], lent.Memory)
	maps.DeleteFunc(amounts, func(name corev1.ResourceName, amount int64) bool {
		return amount == 0 || name == corev1.ResourceCPU || name == corev1.ResourceMemory
	})
	return amounts
}

// yieldsTo returns a test for the pods whose resources the gang may count on.
func yieldsTo(group *podgroup.PodGroup, wanted request) func(*corev1.Pod) bool {
	floor := int32(math.MaxInt32)
	for _, member := range wanted.ready {
		// An online driver's priority says nothing of its workers', which may not exist yet.
		if wanted.preemptor != nil && reclaimed.Is(member) {
			floor = min(floor, corehelpers.PodPriority(member))
		}
	}
	if wanted.gathersFrom != nil {
		floor = math.MaxInt32 // every one of them ends some day
	} else if floor == math.MaxInt32 {
		floor = math.MinInt32
	}
	return func(pod *corev1.Pod) bool {
		return pod.Namespace == group.Namespace && reclaimed.GangName(pod) == group.Name ||
			corehelpers.PodPriority(pod) < floor && reclaimed.Is(pod)
	}
}

func (pl *plugin) supply(node fwk.NodeInfo, name corev1.ResourceName) int64 {
	switch name {
	case v1alpha1.ResourceMilliCPU:
		return pl.lender.Lendable(node).CPU
	case v1alpha1.ResourceMemory:
		return pl.lender.Lendable(node).Memory
	default:
		return amountOf(node.GetAllocatable(), name, int64(node.GetAllocatable().GetAllowedPodNumber()))
	}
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
