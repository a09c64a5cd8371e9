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

// harmlessWaiting is no harm, in millicores.
const harmlessWaiting = 20

// cpuCut takes CPU from reclaimed pods while that makes online pods wait less.
type cpuCut struct {
	cut

	// When the trial began, unused is what they left of the budget, and stake the part of their use that the share is of.
	unused, stake int64
}

func (c *cpuCut) read(waiting, budget, use int64) {
	taken := budget - c.apply(budget)
	c.cut = c.next(float64(waiting)/harmlessWaiting, use > 2*minQuota)
	if c.began() {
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

// cuts are the limits that follow from how online pods fare.
type cuts struct {
	cpu   cpuCut
	disk  diskCuts
	cache cacheBound

	cpuRead, disksRead time.Time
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

func (c *cuts) takeDisks(d *Decision, s *Sample, p *Policy, frozen bool) {
	switch {
	case !*p.Settings.Protect.Disk:
		c.disk = diskCuts{}
	case s.DiskError != nil: // what has been found is kept for when the disks can be measured again
		return
	case s.Stalls.At.After(c.disksRead) && !frozen:
		c.disksRead = s.Stalls.At
		c.disk.read(s.Stalls.IO, &s.Disks)
	}
	d.DiskLimits = c.disk.limits
}

func (c *cuts) takeCache(now time.Time, d *Decision, s *Sample, p *Policy) {
	if !s.protectsCache(p) {
		c.cache = cacheBound{}
		return
	}
	d.CacheBounds = c.cache.decide(now, s)
}

func (s *Sample) protectsDisk(p *Policy) bool { return *p.Settings.Protect.Disk && s.DiskError == nil }
func (s *Sample) protectsCache(p *Policy) bool {
	return *p.Settings.Protect.PageCache && s.CacheError == nil
}
