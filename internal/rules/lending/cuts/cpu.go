package cuts

import "gleaner.dev/gleaner/internal/rules/reclaimed"

// harmlessWaiting is no harm, in millicores.
const harmlessWaiting = 20

// cpuCut takes CPU from reclaimed pods while that makes online pods wait less.
// It is not among the Findings, so an agent that restarts begins with no cut.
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
