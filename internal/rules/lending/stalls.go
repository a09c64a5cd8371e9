package lending

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// StallEvery is how often online pods' stalls are to be read.
const StallEvery = 400 * time.Millisecond

// Stalls are what online pods suffered over the last StallEvery.
type Stalls struct {
	At time.Time
	// CPU is the millicores that they wanted and had to wait for, and ReclaimedCPU what reclaimed pods used meanwhile.
	CPU, ReclaimedCPU int64
	// IO adds up the shares of the time in which each waited for a disk.
	IO float64
	// Refaults is the pages a second that they lost from their cache and had to read again.
	Refaults float64
}

// Less than this is no harm.
const (
	harmlessWaiting  = 20 // millicores
	harmlessIOStall  = 0.02
	harmlessRefaults = 10
)

// cpuCut takes CPU from reclaimed pods while that makes online pods wait less.
type cpuCut struct {
	cut

	// When the trial began, unused is what they left of the budget, and stake the part of their use that the share is of.
	unused, stake int64
}

func (c *cpuCut) read(waiting, budget, use int64) {
	taken := budget - c.apply(budget)
	if c.cut = c.next(float64(waiting)/harmlessWaiting, use > 2*minQuota); c.began() {
		// A little waiting on a large node is no reason to take all.
		c.unused = max(budget-use, taken)
		c.stake = min(4*waiting, budget-c.unused)
	}
}

func (c *cpuCut) apply(budget int64) int64 {
	if c.stage == uncut {
		return budget
	}
	return min(max(budget-c.unused-c.stake+reclaimed.Scale(c.stake, c.share), 0), budget)
}

// leastCache is room for programs' own code.
const leastCache = 64 << 20

// cacheCut shrinks reclaimed pods' page cache while that spares online pods theirs.
type cacheCut struct {
	cut

	held int64 // when the trial began
}

func (c *cacheCut) read(refaults float64, cache int64) {
	if c.cut = c.next(refaults/harmlessRefaults, cache > leastCache); c.began() {
		c.held = cache
	}
}

// limit is 0 for none.
func (c *cacheCut) limit() int64 {
	if c.stage == uncut {
		return 0
	}
	return max(reclaimed.Scale(c.held, c.share), leastCache)
}

// cuts are all the cuts that must earn their keep.
type cuts struct {
	cpu   cpuCut
	disk  diskCut
	cache cacheCut

	cpuRead, othersRead time.Time
}

// takeCPU lowers the decision's budget. It returns the budget to report and to evict by, which no trial lowers.
func (c *cuts) takeCPU(d *Decision, s *Sample, frozen bool) (lasting int64) {
	// A hold is lower than any cut, so none can be judged.
	if s.Stalls.At.After(c.cpuRead) && !frozen {
		c.cpuRead = s.Stalls.At
		c.cpu.read(s.Stalls.CPU, d.CPUBudget, s.Stalls.ReclaimedCPU)
	}
	lasting, d.CPUBudget = d.CPUBudget, c.cpu.apply(d.CPUBudget)
	if c.cpu.kept() && c.cpu.stage != onTrial {
		return d.CPUBudget
	}
	return lasting
}

func (c *cuts) takeDiskAndCache(d *Decision, s *Sample, p *Policy, frozen bool) {
	if s.Stalls.At.After(c.othersRead) && !frozen {
		c.othersRead = s.Stalls.At
		c.disk.read(s.Stalls.IO, s.DiskUse)
		c.cache.read(s.Stalls.Refaults, s.ReclaimedCache)
	}
	if !s.protectsDisk(p) {
		c.disk = diskCut{}
	}
	if !s.protectsCache(p) {
		c.cache = cacheCut{}
	}
	d.DiskLimits, d.CacheLimit = c.disk.limits, c.cache.limit()
}

func (s *Sample) protectsDisk(p *Policy) bool { return *p.Settings.Protect.Disk && s.DiskError == nil }
func (s *Sample) protectsCache(p *Policy) bool {
	return *p.Settings.Protect.PageCache && s.CacheError == nil
}
