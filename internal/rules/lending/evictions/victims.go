package evictions

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// memoryVictims returns the pods that free excess bytes, or all that hold any if that is not enough.
// It takes those that are above their requests first, then the lowest priority, then the one that is furthest above.
func memoryVictims(candidates []*lending.ReclaimedPod, spare reclaimed.SpareMembers, excess int64) []*lending.ReclaimedPod {
	above := func(pod *lending.ReclaimedPod) int64 { return max(pod.Held()-pod.Requests.Memory, 0) }
	slices.SortFunc(candidates, func(a, b *lending.ReclaimedPod) int {
		return cmp.Or(
			cmp.Compare(a.Priority, b.Priority),
			cmp.Compare(b.Held()-b.Requests.Memory, a.Held()-a.Requests.Memory),
			cmp.Compare(a.Name, b.Name),
		)
	})
	// Neither a gang nor a priority is a shelter: a pod within its request never goes for one that is above its own.
	candidates = keepGangsWhole(candidates, spare)
	slices.SortStableFunc(candidates, func(a, b *lending.ReclaimedPod) int {
		return cmp.Or(cmp.Compare(min(above(b), 1), min(above(a), 1)), cmp.Compare(a.Priority, b.Priority))
	})
	var victims []*lending.ReclaimedPod
	var lastAbove int64
	for _, pod := range candidates {
		if excess > 0 && pod.Held() > 0 {
			victims, excess, lastAbove = append(victims, pod), excess-pod.Held(), above(pod)
		}
	}
	// A large last victim can make earlier ones needless, but does not go in place of one that is further above its request.
	for i, pod := range slices.Backward(slices.Clone(victims)) {
		if excess+pod.Held() <= 0 && above(pod) <= lastAbove {
			victims, excess = slices.Delete(victims, i, i+1), excess+pod.Held()
		}
	}
	return victims
}

// suppressionVictims returns the fewest overdue pods whose loss brings the rate within the tolerance of the other overdue ones.
func suppressionVictims(overdue []*lending.ReclaimedPod, order reclaimed.Order, spare reclaimed.SpareMembers, limit reclaimed.Rate, requests, budget int64) []*lending.ReclaimedPod {
	slices.SortFunc(overdue, func(a, b *lending.ReclaimedPod) int { return order.Compare(b.Pod, a.Pod) })
	var victims []*lending.ReclaimedPod
	strictest := limit // of the overdue pods that stay
	for _, pod := range keepGangsWhole(overdue, spare) {
		if !min(pod.Tolerance, limit).Exceeded(requests, budget) {
			strictest = min(strictest, pod.Tolerance)
			continue
		}
		victims, requests = append(victims, pod), max(requests-pod.Requests.CPU, 0)
	}
	for i, pod := range slices.Backward(slices.Clone(victims)) {
		if with := reclaimed.Sum(requests, pod.Requests.CPU); !min(strictest, pod.Tolerance).Exceeded(with, budget) {
			victims, requests, strictest = slices.Delete(victims, i, i+1), with, min(strictest, pod.Tolerance)
		}
	}
	return victims
}

func keepGangsWhole(ranked []*lending.ReclaimedPod, spare reclaimed.SpareMembers) []*lending.ReclaimedPod {
	pods := make([]reclaimed.Pod, len(ranked))
	byUID := make(map[types.UID]*lending.ReclaimedPod, len(ranked))
	for i, pod := range ranked {
		pods[i], byUID[pod.UID] = pod.Pod, pod
	}
	for i, pod := range spare.KeepGangsWhole(pods) {
		ranked[i] = byUID[pod.UID]
	}
	return ranked
}
