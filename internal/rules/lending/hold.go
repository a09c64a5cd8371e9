package lending

import (
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/types"
)

const holdDivisor = 10

// hold leaves reclaimed pods a tenth of their budgets, so that a trial can compare services' latency with and without them.
// It comes after all that offers and evictions follow from.
type hold struct {
	disks map[types.UID]Disks
}

func (h *hold) take(l *Limits, s *Sample, held bool) {
	if !held {
		h.disks = nil
		return
	}
	l.CPUBudget /= holdDivisor
	// A disk has no budget, so each is held to a tenth of what it was first seen doing.
	if h.disks == nil {
		h.disks = map[types.UID]Disks{}
	}
	for uid, use := range s.Disks.Reclaimed {
		if tenth := tenthOf(use); len(tenth) > 0 {
			h.disks[uid] = combined(h.disks[uid], tenth, func(first, later int64) int64 { return cmp.Or(first, later) })
		}
	}
	// A cut that protects a service stays in force.
	limits := map[types.UID]Disks{}
	maps.Copy(limits, l.DiskLimits)
	for uid, tenth := range h.disks {
		limits[uid] = combined(tenth, limits[uid], lower)
	}
	l.DiskLimits = limits
}

// tenthOf returns the limits of a hold, for each way in which a device is busy.
func tenthOf(d Disks) Disks {
	limits := Disks{}
	for device, rates := range d {
		var limit DiskRates
		for way := range 2 {
			if load := rates.way(way); load.busy() {
				limit.setWay(way, enforceable(load.scaled(1.0/holdDivisor), way, &diskWrites{size: min(load.size(), largestPiece)}, content))
			}
		}
		if limit != (DiskRates{}) {
			limits[device] = limit
		}
	}
	return limits
}

// combined returns the limits of both, as choose combines each rate.
func combined(d, other Disks, choose func(own, other int64) int64) Disks {
	both := Disks{}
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
