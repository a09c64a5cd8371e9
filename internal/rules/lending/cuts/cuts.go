// Package cuts holds reclaimed pods back from the CPU, disks, page cache and network, as far as that is found to help online pods.
package cuts

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// Cuts are the limits that follow from how online pods fare. The zero one limits nothing.
type Cuts struct {
	cpu    cpuCut
	disk   diskCuts
	cache  cacheBound
	shaper shaper
	hold   hold

	cpuRead, disksRead time.Time
}

// Limits are what reclaimed pods are held to.
type Limits struct {
	// CPUBudget is the CPU that they may use together, in millicores.
	CPUBudget int64
	// CacheBounds is the memory past which each of the sample's holders must recycle its own page cache. Nil is no bounds.
	CacheBounds map[types.UID]int64
	// DiskLimits has the limits of the pool, and of the pods outside it. It is never changed.
	DiskLimits map[types.UID]lending.Disks
	// Network limits their traffic.
	Network Shaping
}

// Decide takes the next sample, with the CPU budget that online use leaves. Besides the limits, it returns
// the CPU budget to report and to evict by, which neither a trial nor a hold lowers.
func (c *Cuts) Decide(now time.Time, s *lending.Sample, p *lending.Policy, cpuBudget int64) (limits Limits, lastingCPU int64) {
	held := p.Held(now)
	limits.CPUBudget, lastingCPU = c.cutCPU(s, cpuBudget, held)
	limits.DiskLimits = c.cutDisks(s, p, held)
	limits.CacheBounds = c.boundCache(now, s, p)
	limits.Network = c.shaper.decide(now, s, p)
	c.hold.take(&limits, s, held)
	return limits, lastingCPU
}

func (c *Cuts) cutCPU(s *lending.Sample, budget int64, held bool) (present, lasting int64) {
	if s.CPUError != nil {
		return budget, budget
	}
	// A hold is lower than any cut, so none can be judged.
	if s.Stalls.At.After(c.cpuRead) && !held {
		c.cpuRead = s.Stalls.At
		c.cpu.read(s.Stalls.CPU, budget, s.Stalls.ReclaimedCPU)
	}
	present = c.cpu.apply(budget)
	if c.cpu.kept() && c.cpu.stage != onTrial {
		return present, present
	}
	return present, budget
}

func (c *Cuts) cutDisks(s *lending.Sample, p *lending.Policy, held bool) map[types.UID]lending.Disks {
	switch {
	case !*p.Settings.Protect.Disk:
		c.disk = diskCuts{}
	case s.DiskError != nil: // what has been found is kept for when the disks can be measured again
		return nil
	case s.Stalls.At.After(c.disksRead) && !held:
		c.disksRead = s.Stalls.At
		c.disk.read(s.Stalls.IO, &s.Disks)
	}
	return c.disk.limits
}

func (c *Cuts) boundCache(now time.Time, s *lending.Sample, p *lending.Policy) map[types.UID]int64 {
	if !protectsCache(s, p) {
		c.cache = cacheBound{}
		return nil
	}
	return c.cache.decide(now, s)
}

func protectsDisk(s *lending.Sample, p *lending.Policy) bool {
	return *p.Settings.Protect.Disk && s.DiskError == nil
}

func protectsCache(s *lending.Sample, p *lending.Policy) bool {
	return *p.Settings.Protect.PageCache && s.CacheError == nil
}
