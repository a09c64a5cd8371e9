package evictions

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// NotSpare says that the eviction of a spare member was refused, because another node has spent it. The next decision
// chooses again, and takes the same pod only if it has nothing better.
func (e *Chooser) NotSpare(now time.Time, pod reclaimed.Pod) {
	e.spentUntil[pod.Gang] = now.Add(answerWait)
	if r := e.pods[pod.UID]; r != nil && !r.terminating {
		r.releasedUntil = now
	}
}

// spareMembers corrects the PodGroups' word, which lags, by the refusals since.
func (e *Chooser) spareMembers(now time.Time, s *lending.Sample) reclaimed.SpareMembers {
	maps.DeleteFunc(e.spentUntil, func(_ string, until time.Time) bool { return now.After(until) })
	if len(e.spentUntil) == 0 {
		return s.SpareMembers
	}
	spare := maps.Clone(s.SpareMembers)
	for gang := range e.spentUntil {
		delete(spare, gang)
	}
	return spare
}

// spareAmong returns the victims that were chosen in the belief that their gangs can do without them.
func spareAmong(victims []*lending.ReclaimedPod, spare reclaimed.SpareMembers) map[types.UID]bool {
	if len(victims) == 0 {
		return nil
	}
	isSpare, taken := map[types.UID]bool{}, map[string]int{}
	for _, pod := range victims {
		taken[pod.Gang]++
		isSpare[pod.UID] = taken[pod.Gang] <= spare[pod.Gang]
	}
	return isSpare
}
