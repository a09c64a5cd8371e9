package lending

import (
	"time"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Policy is what the ReclaimPolicy and the Node's annotation ask of one node.
type Policy struct {
	Settings   v1alpha1.Settings // merged with the defaults
	NodePool   string
	Generation int64
	Missing    bool // there is no policy, and Settings are the defaults
	Paused     bool
	Draining   bool
	Resting    string // why the controller has the node rest, if it does
	Invalid    error  // why the newest policy was refused; the rest is from the last good one
	// HeldUntil ends a hold, and BadHold says why the Node's annotation cannot be read.
	HeldUntil time.Time
	BadHold   error
}

// LongestHold is how far ahead a hold may end, so that whoever set it can die and leave nothing in force.
const LongestHold = 30 * time.Minute

// Held is whether a trial holds reclaimed pods to a tenth of their budgets.
func (p *Policy) Held(now time.Time) bool {
	return now.Before(p.HeldUntil) && p.HeldUntil.Sub(now) <= LongestHold
}

// LimitsTraffic is whether the uplink is to be measured and protected. A hold limits traffic even with the protection
// off: a trial could not otherwise show what it would spare.
func (p *Policy) LimitsTraffic(now time.Time) bool { return *p.Settings.Protect.Network || p.Held(now) }

// PercentOf divides first, so that no amount overflows.
func PercentOf(amount int64, percent v1alpha1.Percent) int64 {
	return amount/100*int64(percent) + amount%100*int64(percent)/100
}
