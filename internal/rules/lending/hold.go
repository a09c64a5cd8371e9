package lending

import (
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
	return now.Before(p.HeldUntil) && p.HeldUntil.Sub(now) <= LongestHold && !p.Paused
}

// hold leaves reclaimed pods a tenth of their budgets, so that a trial can compare services' latency with and without them.
// It comes after all that offers and evictions follow from.
type hold struct {
	on    bool
	disks map[types.UID]Disks // never changed
}

func (h *hold) update(now time.Time, p *Policy) {
	if h.on = p.held(now); !h.on {
		h.disks = nil
	}
}

func (h *hold) take(d *Decision, s *Sample) {
	if !h.on {
		return
	}
	d.CPUBudget /= holdDivisor
	// A disk has no budget, so each is held to a tenth of what it was first seen doing.
	limits := map[types.UID]Disks{}
	maps.Copy(limits, h.disks)
	for uid, use := range s.DiskUse {
		if tenth := use.scaled(1.0 / holdDivisor); len(tenth) > 0 {
			maps.Copy(tenth, limits[uid])
			limits[uid] = tenth
		}
	}
	h.disks, d.DiskLimits = limits, limits
}

// describe speaks of a hold, and of one that is refused, in the CPU's protection.
func (h *hold) describe(now time.Time, p *Policy, d *Decision) {
	switch cpu := &d.Outlook.Protections[0]; {
	case cpu.State != v1alpha1.ProtectionReady && cpu.State != v1alpha1.ProtectionLimiting:
	case h.on:
		cpu.State, cpu.Reason = v1alpha1.ProtectionLimiting, v1alpha1.ReasonHeld
		cpu.Message = "a trial holds reclaimed pods to a tenth of their budgets until " + p.HeldUntil.UTC().Format(time.RFC3339)
	case p.BadHold != nil || p.HeldUntil.After(now):
		cpu.Reason = "InvalidHold"
		cpu.Message = fmt.Sprintf("%s is ignored: it must be an RFC 3339 time at most %.0f minutes ahead", v1alpha1.AnnotationHeldUntil, LongestHold.Minutes())
	}
}
