package lending

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// LongestHold is how far ahead a hold may end, so that whoever set it can die and leave nothing in force.
	LongestHold = 30 * time.Minute
	holdDivisor = 10
)

func (p *Policy) held(now time.Time) bool {
	return now.Before(p.HeldUntil) && p.HeldUntil.Sub(now) <= LongestHold
}

// hold leaves reclaimed pods a tenth of their budgets, so that a trial can compare services' latency with and without them.
// It comes after all that offers and evictions follow from.
type hold struct {
	disks map[types.UID]Disks
}

func (h *hold) take(d *Decision, s *Sample, held bool) {
	if !held {
		h.disks = nil
		return
	}
	d.CPUBudget /= holdDivisor
	// A disk has no budget, so each is held to a tenth of what it was first seen doing.
	if h.disks == nil {
		h.disks = map[types.UID]Disks{}
	}
	for uid, use := range s.Disks.Reclaimed {
		if tenth := use.tenth(); len(tenth) > 0 {
			h.disks[uid] = h.disks[uid].with(tenth, func(first, later int64) int64 { return cmp.Or(first, later) })
		}
	}
	// A cut that protects a service stays in force.
	limits := map[types.UID]Disks{}
	maps.Copy(limits, d.DiskLimits)
	for uid, tenth := range h.disks {
		limits[uid] = tenth.with(limits[uid], lower)
	}
	d.DiskLimits = limits
}

// tenth returns the limits of a hold, for each way in which a device is busy.
func (d Disks) tenth() Disks {
	limits := Disks{}
	for device, rates := range d {
		var limit DiskRates
		for way := range 2 {
			if load := rates.way(way); load.busy() {
				limit.setWay(way, load.scaled(1.0/holdDivisor).enforceable(way, &diskWrites{size: min(load.size(), largestPiece)}, content))
			}
		}
		if limit != (DiskRates{}) {
			limits[device] = limit
		}
	}
	return limits
}

// with returns the limits of both, as choose combines each rate.
func (d Disks) with(other Disks, choose func(own, other int64) int64) Disks {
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

// describeHold speaks of a hold, and of one that is refused, in the CPU's protection.
func describeHold(now time.Time, p *Policy, d *Decision) {
	switch cpu := &d.Outlook.Protections[0]; {
	case cpu.State != v1alpha1.ProtectionReady && cpu.State != v1alpha1.ProtectionLimiting:
	case p.held(now):
		cpu.State, cpu.Reason = v1alpha1.ProtectionLimiting, v1alpha1.ReasonHeld
		cpu.Message = "a trial holds reclaimed pods to a tenth of their budgets until " + p.HeldUntil.UTC().Format(time.RFC3339)
	case p.BadHold != nil || p.HeldUntil.After(now):
		cpu.Reason = "InvalidHold"
		cpu.Message = fmt.Sprintf("%s is ignored: it must be an RFC 3339 time at most %.0f minutes ahead", v1alpha1.AnnotationHeldUntil, LongestHold.Minutes())
	}
}
