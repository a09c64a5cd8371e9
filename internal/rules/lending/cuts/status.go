package cuts

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// Status is what the cuts have to say in a report.
type Status struct {
	CPU, Disk, PageCache, Network Effect
	// CacheToBlame and DiskToBlame say whether online pods' stalls on memory, and on I/O, count against reclaimed pods.
	// They do if those add to them in spite of their limits. Where they have no limits, they do if there are any.
	CacheToBlame, DiskToBlame bool
	// NetworkBlind says why a full link would go unnoticed, if it would.
	NetworkBlind error
}

// Effect is what one cut does to reclaimed pods. The zero one is none.
type Effect struct {
	Limiting bool
	Message  string
	HeldPods []types.UID
}

// Status describes the last decision. Call it once after each.
func (c *Cuts) Status(now time.Time, s *lending.Sample, p *lending.Policy) Status {
	anyPods := len(s.Reclaimed) > 0
	status := Status{
		Network:      c.shaper.effect(now),
		CacheToBlame: anyPods && (!protectsCache(s, p) || crowded(s)),
		DiskToBlame:  anyPods && (!protectsDisk(s, p) || c.disk.failing()),
		NetworkBlind: c.shaper.blindness(s, p),
	}
	if c.cpu.kept() {
		status.CPU = Effect{Limiting: true, Message: "online pods waited for a CPU, so the budget is lower than what they leave"}
	}
	if c.disk.kept() {
		message, held := c.disk.describe(s.Reclaimed)
		status.Disk = Effect{Limiting: true, Message: message, HeldPods: held}
	}
	if c.cache.limiting(now) {
		status.PageCache = Effect{Limiting: true, Message: describeCache(&s.PageCache)}
	}
	return status
}
