package forecast

import (
	"math"
	"slices"
	"sort"
)

const (
	// Errors are counted on a ladder of cautions.
	rungs, lowestCaution, rungHeight = 31, -6.0, 0.5

	// trialPeriod is how often a forecast is put on trial.
	trialPeriod = 5 * minute
	// errorMemory is how long the outcome of a trial takes to fade to 1/e.
	errorMemory = 30 * day
	// priorWeight is how much time of a node's own it takes to count as much as the uncalibrated margin.
	priorWeight = 279 * hour
	// pardon is the time of misses that is overlooked. One surprise beats an hour of forecasts, and says nothing of a rate.
	pardon = 1.43 * hour
)

// nominal is the chance of being beaten that each rung was made to have.
var nominal = func() (chances [rungs]float64) {
	for rung := range chances {
		chances[rung] = min(0.01*math.Exp(-cautionAt(float64(rung))), 1)
	}
	return chances
}()

// calibration learns how often each caution is beaten on this node.
type calibration struct {
	trials []trial // oldest first
	// judged is the time that finished trials stand for, and beaten the part of it for which each rung was too low.
	judged float64
	beaten [rungs]float64
	misses uint64
}

// trial is a forecast whose hour is not over.
type trial struct {
	opened, weight float64
	base           float64 // the forecast without its margin
	margin         margin
	promised       float64
	highest        float64 // the highest use since; 0 until there is any
	told           float64 // the lowest answer given while this was the latest trial; 0 if none
	missed         bool
}

func (c *calibration) observe(clock, length float64, sum *totals, now *margin) {
	for len(c.trials) > 0 && clock > c.trials[0].opened+horizon {
		c.judge(&c.trials[0])
		c.trials = slices.Delete(c.trials, 0, 1)
	}
	for i := range c.trials {
		t := &c.trials[i]
		// Pods that add to the node's requests are not the forecast's error.
		use := sum.use - max(sum.promised-t.promised, 0)
		t.highest = max(t.highest, use)
		if t.told > 0 && use > t.told && !t.missed {
			c.misses++
			t.missed = true
		}
	}
	if n := len(c.trials); n > 0 && math.Floor(clock/trialPeriod) == math.Floor(c.trials[n-1].opened/trialPeriod) {
		return
	}
	c.trials = append(c.trials, trial{
		opened: clock, weight: max(length, trialPeriod),
		base: sum.use + sum.unproven + sum.startingRequests, margin: *now, promised: sum.promised,
	})
}

func (c *calibration) judge(t *trial) {
	if t.highest == 0 {
		return
	}
	rise := t.highest - t.base
	enough := sort.Search(rungs, func(rung int) bool { return t.margin.at(cautionAt(float64(rung))) >= rise })
	left := math.Exp(-t.weight / errorMemory)
	c.judged = c.judged*left + t.weight
	for rung := range c.beaten {
		c.beaten[rung] *= left
		// The rung that only just held counts as beaten. That is the slack under the stated risk.
		if rung <= enough {
			c.beaten[rung] += t.weight
		}
	}
}

// told notes an answer, so that a miss can be counted.
func (c *calibration) told(peak float64) {
	if n := len(c.trials); n > 0 {
		if t := &c.trials[n-1]; t.told == 0 || peak < t.told {
			t.told = peak
		}
	}
}

// caution is the lowest one whose chance of being beaten is within the risk.
func (c *calibration) caution(riskPercent float64) float64 {
	risk := riskPercent / 100
	rung := sort.Search(rungs, func(rung int) bool { return c.chance(rung) <= risk })
	if rung == 0 || rung == rungs {
		return cautionAt(float64(min(rung, rungs-1)))
	}
	below, above := c.chance(rung-1), c.chance(rung)
	return cautionAt(float64(rung) - (risk-above)/(below-above))
}

// chance blends how often a rung was beaten with how often it was made to be.
func (c *calibration) chance(rung int) float64 {
	blend := func(prior float64) float64 {
		return (max(c.beaten[rung]-pardon, 0) + nominal[rung]*prior) / (c.judged + prior)
	}
	// Misses are believed soon. Calm says nothing of a rare miss until there has been enough of it to expect one.
	return max(blend(priorWeight), blend(max(priorWeight, horizon/nominal[rung])))
}

func cautionAt(rung float64) float64 { return lowestCaution + rung*rungHeight }
