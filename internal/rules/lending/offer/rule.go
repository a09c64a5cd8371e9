// Package offer works out what online use leaves: the CPU budget from present use, and the offer from the forecast.
package offer

import (
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Rule holds what the settings say of one resource on one node, in millicores or bytes.
type Rule struct {
	Ceiling             int64
	ReservedForAllocate int64
	MinForAllocate      int64
	MaxOffer            int64
	ReservedForReport   int64
	MinForReport        int64
}

// Rules applies merged settings to a node's capacity.
func Rules(s *v1alpha1.Settings, capacity reclaimed.Resources) (cpu, memory Rule) {
	reserved, floor := reclaimed.FromList(s.ReservedResourceForAllocate), reclaimed.FromList(s.MinReclaimedResourceForAllocate)
	unreported, reportFloor := reclaimed.FromList(s.ReservedResourceForReport), reclaimed.FromList(s.MinReclaimedResourceForReport)
	cpu = Rule{
		Ceiling:             lending.PercentOf(capacity.CPU, *s.Thresholds.CPUSuppressPercent),
		ReservedForAllocate: reserved.CPU,
		MinForAllocate:      floor.CPU,
		MaxOffer:            lending.PercentOf(capacity.CPU, *s.CPUHeadroom.MaxCapacityPercent),
		ReservedForReport:   unreported.CPU,
		MinForReport:        reportFloor.CPU,
	}
	memory = Rule{
		Ceiling:             lending.PercentOf(capacity.Memory, *s.Thresholds.MemoryEvictLowerPercent),
		ReservedForAllocate: reserved.Memory,
		MinForAllocate:      floor.Memory,
		MaxOffer:            lending.PercentOf(capacity.Memory, *s.MemoryHeadroom.MaxCapacityPercent),
		ReservedForReport:   unreported.Memory,
		MinForReport:        reportFloor.Memory,
	}
	return cpu, memory
}

// Room is what online use leaves: the budget given present use, and the headroom given the forecast.
func (r Rule) Room(online int64) int64 {
	return max(r.Ceiling-reclaimed.Sum(online, r.ReservedForAllocate), r.MinForAllocate, 0)
}

// Stretch is the most that reclaimed pods may request, if this online use is to slow them by no more than a factor.
func (r Rule) Stretch(online int64, slowdown float64) int64 {
	return max(reclaimed.Scale(max(r.Ceiling-reclaimed.Sum(online, r.ReservedForAllocate), 0), slowdown), r.Room(online))
}

// Offer is what the scheduler may promise of a headroom, after any overselling.
func (r Rule) Offer(headroom int64) int64 {
	return max(min(headroom, r.MaxOffer)-r.ReservedForReport, r.MinForReport, 0)
}

// oversellRate is the multiplier at which pods that use this share of their requests would reach the target.
func oversellRate(settings v1alpha1.Oversell, utilization float64) float64 {
	target := float64(*settings.TargetUtilizationPercent) / 100
	if utilization >= target {
		return 1
	}
	return max(min(target/utilization, settings.MaxRate.Float()), 1)
}
