package lending

import (
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// Reports and tolerances follow use averaged over steadySpan, so that one busy or idle instant moves neither.
	steadySpan = 5 * time.Second
	// Overselling follows reclaimed pods' utilization over oversellSpan, and rests as long after any throttling.
	oversellSpan = 5 * time.Minute
	// The expected use is averaged over expectedSpan, since a report is written for each change of the offer.
	expectedSpan = time.Minute
)

// CPU follows a node's CPU use, for the budget and the offer. The zero one has seen none.
type CPU struct {
	online, busy level
	budget       follower
	steady       struct{ online, reclaimed, budget, unboosted average }
	steadyRule   Rule
	// idleShare is 1 − utilization, so that its zero value oversells nothing.
	idleShare average
	throttled latch
}

// Budget returns what online use leaves reclaimed pods now, and the CPU that online work does not really use.
func (c *CPU) Budget(now time.Time, s *Sample, t *totals, rule Rule) (budget, idle int64) {
	capacity := s.Capacity.CPU
	if s.CPUError != nil {
		// What cannot be measured is not idle.
		return c.budget.follow(now, rule.Room(reclaimed.Saturated), capacity), capacity
	}
	// A burst that fills the node has already left the pool nothing. A quota would only make it stop and resume, and each
	// time that it resumes it delays the service.
	busy := reclaimed.Sum(s.SystemUse.CPU, s.OnlinePodsUse.CPU)
	if s.AllPooled && busy >= percentOf(capacity, 90) {
		c.budget.rideOut(now)
	}
	budget = c.budget.follow(now, rule.Room(c.online.add(now, t.online.CPU, capacity)), capacity)
	idle = max(capacity-c.busy.add(now, busy, capacity), 0)
	return budget, idle
}

// Enforced returns the recent mean of the budget that reclaimed pods were held to, and what it would have been
// without startup boosts: a boost takes CPU from reclaimed pods, but never costs one its place.
func (c *CPU) Enforced(now time.Time, budget int64, t *totals, rule Rule) (mean, unboosted int64) {
	steady := &c.steady
	if rule != c.steadyRule {
		c.steadyRule, steady.budget, steady.unboosted = rule, average{}, average{}
	}
	withoutBoosts := budget
	if t.boosted > 0 {
		withoutBoosts = max(budget, rule.Room(max(t.online.CPU-t.boosted, 0)))
	}
	return int64(math.Round(steady.budget.add(now, float64(budget), steadySpan))),
		int64(math.Round(steady.unboosted.add(now, float64(withoutBoosts), steadySpan)))
}

// Terms works out the CPU offer.
func (c *CPU) Terms(now time.Time, f *Forecast, s *Sample, t *totals, rule Rule, p *Policy) *Terms {
	online := reclaimed.Scale(1, c.steady.online.add(now, float64(t.online.CPU), steadySpan))
	terms := &Terms{
		Capacity: s.Capacity.CPU, OnlineUse: online, SystemUse: min(t.system.CPU, online),
		OnlineForecast: max(f.observed.peak.CPU, online), NewPods: f.observed.unproven.CPU, Boosted: f.observed.boosted,
		ReclaimedRequests: t.requests.CPU, ReclaimedUse: int64(c.steady.reclaimed.add(now, float64(t.use.CPU), steadySpan)),
	}
	rate := c.oversell(now, t, p, terms.ReclaimedUse >= percentOf(rule.Room(online), 90))
	terms.complete(rule, rate)
	expected := reclaimed.Scale(1, f.expected.add(now, float64(f.observed.expectedCPU), expectedSpan))
	terms.stretch(rule, min(expected, terms.OnlineForecast), p.Settings.CPUHeadroom.AcceptedSlowdown.Float(), rate)
	return terms
}

// oversell returns the multiplier of the CPU offer. A hold leaves it as it was.
func (c *CPU) oversell(now time.Time, t *totals, p *Policy, budgetIsFull bool) float64 {
	if !p.held(now) || c.idleShare.empty() {
		idle := 0.0
		if t.requests.CPU > 0 && !c.idleShare.empty() {
			idle = max(1-float64(t.use.CPU)/float64(t.requests.CPU), 0)
		}
		c.idleShare.add(now, idle, oversellSpan)
		c.throttled.update(now, t.anyPodIsThrottled || budgetIsFull, 0, oversellSpan)
	}
	// A pod that is held back uses little because it must.
	if c.throttled.on {
		return 1
	}
	return oversellRate(p.Settings.CPUHeadroom.Oversell, 1-c.idleShare.value)
}
