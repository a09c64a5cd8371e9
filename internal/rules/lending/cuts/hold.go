package cuts

import (
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const holdDivisor = 10

// hold leaves reclaimed pods a tenth of their budgets, so that a trial can compare services' latency with and without them.
// It comes after all that offers and evictions follow from.
type hold struct {
	disks map[types.UID]lending.Disks
}

func (h *hold) take(l *Limits, s *lending.Sample, held bool) {
	if !held {
		h.disks = nil
		return
	}
	l.CPUBudget /= holdDivisor
	// A disk has no budget, so each is held to a tenth of what it was first seen doing.
	if h.disks == nil {
		h.disks = map[types.UID]lending.Disks{}
	}
	for uid, use := range s.Disks.Reclaimed {
		if tenth := tenthOf(use); len(tenth) > 0 {
			h.disks[uid] = combined(h.disks[uid], tenth, func(first, later int64) int64 { return cmp.Or(first, later) })
		}
	}
	// A cut that protects a service stays in force.
	limits := map[types.UID]lending.Disks{}
	maps.Copy(limits, l.DiskLimits)
	for uid, tenth := range h.disks {
		limits[uid] = combined(tenth, limits[uid], lending.Lower)
	}
	l.DiskLimits = limits
}

// tenthOf returns the limits of a hold, for each way in which a device is busy.
func tenthOf(d lending.Disks) lending.Disks {
	limits := lending.Disks{}
	for device, rates := range d {
		var limit lending.DiskRates
		for way := range 2 {
			if load := rates.Way(way); load.Busy() {
				limit.SetWay(way, enforceable(load.Scaled(1.0/holdDivisor), way, &diskWrites{size: min(load.Size(), largestPiece)}, content))
			}
		}
		if limit != (lending.DiskRates{}) {
			limits[device] = limit
		}
	}
	return limits
}

// combined returns the limits of both, as choose combines each rate.
func combined(d, other lending.Disks, choose func(own, other int64) int64) lending.Disks {
	both := lending.Disks{}
	maps.Copy(both, d)
	for device, theirs := range other {
		limit := both[device]
		for i, rate := range theirs {
			limit[i] = choose(limit[i], rate)
		}
		both[device] = limit
	}
	return both
}
