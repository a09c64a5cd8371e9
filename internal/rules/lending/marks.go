package lending

import (
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// KubeletThreshold is the available memory, in bytes, below which the kubelet evicts. The zero one is not known.
type KubeletThreshold struct {
	Known     bool
	Available int64
}

// memoryMarks are the levels of node memory use, in bytes, at which each defence acts.
type memoryMarks struct {
	lower int64 // the offer stops, and reclaimed pods' cache is reclaimed
	evict int64 // pods are evicted, down to lower
	kill  int64 // pods are killed locally, down to evict
}

const (
	// The kubelet's hard eviction threshold is an unknown part of capacity − allocatable. It is taken to be all
	// of it, up to this share of capacity.
	maxKubeletThreshold v1alpha1.Percent = 10
	// The kill mark stays this far below where the kubelet or the kernel would act.
	killMargin    v1alpha1.Percent = 3
	minKillMargin                  = 128 << 20
	// Marks that have to be lowered stay this far apart.
	markSpacing v1alpha1.Percent = 2
)

// newMemoryMarks returns the configured marks, lowered where the kubelet would otherwise act first.
func newMemoryMarks(s *Sample, thresholds *v1alpha1.Thresholds) memoryMarks {
	capacity := s.Capacity.Memory
	reserved := s.Capacity.Sub(s.Allocatable).Memory
	// Our figure for use includes the reservation that the system leaves unused, and the kubelet's does not.
	unused := max(reserved-s.SystemUse.Memory, 0)
	kubeletActs := capacity - max(min(reserved, percentOf(capacity, maxKubeletThreshold))-unused, 0)

	spacing := percentOf(capacity, markSpacing)
	kill := kubeletActs - max(percentOf(capacity, killMargin), min(minKillMargin, capacity/10))
	evict, lower := percentOf(capacity, *thresholds.MemoryEvictPercent), percentOf(capacity, *thresholds.MemoryEvictLowerPercent)
	gap := min(evict-lower, spacing)
	evict = min(evict, kill-spacing)
	return memoryMarks{lower: min(lower, evict-gap), evict: evict, kill: kill}
}
