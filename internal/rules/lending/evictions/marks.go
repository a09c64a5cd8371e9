package evictions

import (
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Marks are the levels of node memory use, in bytes, at which each defence acts.
type Marks struct {
	Lower int64 // the offer stops, and reclaimed pods' cache is reclaimed
	evict int64 // pods are evicted, down to lower
	kill  int64 // pods are killed locally, down to evict
}

const (
	// Whatever is known of the kubelet's threshold, it is taken to be at least capacity − allocatable, up to this share of capacity.
	assumedKubeletThreshold v1alpha1.Percent = 10
	// The kill mark stays this far below where the kubelet or the kernel would act.
	killMargin    v1alpha1.Percent = 3
	minKillMargin                  = 128 << 20
	// Marks that have to be lowered stay this far apart.
	markSpacing v1alpha1.Percent = 2
)

// NewMarks returns the configured marks, lowered where the kubelet would otherwise act first.
func NewMarks(s *lending.Sample, thresholds *v1alpha1.Thresholds) Marks {
	capacity := s.Capacity.Memory
	reserved := s.Capacity.Sub(s.Allocatable).Memory
	// Our figure for use includes the reservation that the system leaves unused, and the kubelet's does not.
	unused := max(reserved-s.SystemUse.Memory, 0)
	threshold := max(s.Kubelet.Available, min(reserved, lending.PercentOf(capacity, assumedKubeletThreshold)))
	kubeletActs := capacity - max(threshold-unused, 0)
	if s.Kubelet.PodsUse > 0 {
		kubeletActs = min(kubeletActs, s.Kubelet.PodsUse+max(reserved, s.SystemUse.Memory))
	}

	spacing := lending.PercentOf(capacity, markSpacing)
	kill := kubeletActs - max(lending.PercentOf(capacity, killMargin), min(minKillMargin, capacity/10))
	evict, lower := lending.PercentOf(capacity, *thresholds.MemoryEvictPercent), lending.PercentOf(capacity, *thresholds.MemoryEvictLowerPercent)
	gap := min(evict-lower, spacing)
	evict = min(evict, kill-spacing)
	return Marks{Lower: min(lower, evict-gap), evict: evict, kill: kill}
}

// Limit is the most that reclaimed pods may hold beside this online use. It lies a little past the mark for killing.
func (m Marks) Limit(capacity, online int64) int64 {
	return max(m.kill+lending.PercentOf(capacity, killMargin)/2-online, 0)
}
