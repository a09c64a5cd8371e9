package offer

import (
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// SteadySpan is what reports and tolerances average use over, so that one busy or idle instant moves neither.
	SteadySpan = 5 * time.Second
	// Overselling follows reclaimed pods' utilization over oversellSpan, and rests as long after any throttling.
	oversellSpan = 5 * time.Minute
	// The expected use is averaged over expectedSpan, since a report is written for each change of the offer.
	expectedSpan = time.Minute
)

// CPU follows a node's CPU use, for the budget and the offer. The zero one has seen none.
type CPU struct {
	online, busy smooth.Level
	budget       smooth.Follower
	steady       struct{ online, reclaimed, budget, unboosted smooth.Average }
	steadyRule   Rule
	// idleShare is 1 − utilization, so that its zero value oversells nothing.
	idleShare smooth.Average
	throttled smooth.Latch
}

// Budget returns what online use leaves reclaimed pods now, and the CPU that online work does not really use.
func (c *CPU) Budget(now time.Time, s *lending.Sample, t *lending.Totals, rule Rule) (budget, idle int64) {
	capacity := s.Capacity.CPU
	if s.CPUError != nil {
		// What cannot be measured is not idle.
		return c.budget.Follow(now, rule.Room(reclaimed.Saturated), capacity), capacity
	}
	// A burst that fills the node has already left the pool nothing. A quota would only make it stop and resume, and each
	// time that it resumes it delays the service.
	busy := reclaimed.Sum(s.SystemUse.CPU, s.OnlinePodsUse.CPU)
	if s.AllPooled && busy >= lending.PercentOf(capacity, 90) {
		c.budget.RideOut(now)
	}
	budget = c.budget.Follow(now, rule.Room(c.online.Add(now, t.Online.CPU, capacity)), capacity)
	idle = max(capacity-c.busy.Add(now, busy, capacity), 0)
	return budget, idle
}

// Enforced returns the recent mean of the budget that reclaimed pods were held to, and what it would have been
// without startup boosts: a boost takes CPU from reclaimed pods, but never costs one its place.
func (c *CPU) Enforced(now time.Time, budget int64, t *lending.Totals, rule Rule) (mean, unboosted int64) {
	steady := &c.steady
	if rule != c.steadyRule {
		c.steadyRule, steady.budget, steady.unboosted = rule, smooth.Average{}, smooth.Average{}
	}
	withoutBoosts := budget
	if t.Boosted > 0 {
		withoutBoosts = max(budget, rule.Room(max(t.Online.CPU-t.Boosted, 0)))
	}
	return int64(math.Round(steady.budget.Add(now, float64(budget), SteadySpan))),
		int64(math.Round(steady.unboosted.Add(now, float64(withoutBoosts), SteadySpan)))
}

// Terms works out the CPU offer.
func (c *CPU) Terms(now time.Time, f *Forecast, s *lending.Sample, t *lending.Totals, rule Rule, p *lending.Policy) *Terms {
	online := reclaimed.Scale(1, c.steady.online.Add(now, float64(t.Online.CPU), SteadySpan))
	terms := &Terms{
		Capacity: s.Capacity.CPU, OnlineUse: online, SystemUse: min(t.System.CPU, online),
		OnlineForecast: max(f.observed.peak.CPU, online), NewPods: f.observed.unproven.CPU, Boosted: f.observed.boosted,
		ReclaimedRequests: t.Requests.CPU, ReclaimedUse: int64(c.steady.reclaimed.Add(now, float64(t.Use.CPU), SteadySpan)),
	}
	rate := c.oversell(now, t, p, terms.ReclaimedUse >= lending.PercentOf(rule.Room(online), 90))
	if t.AnyPodIsSized {
		// Such pods have given up what they do not use already, so only the others' is there to sell again.
		rate = min(rate, 1+float64(t.UnusedCPU)/float64(max(rule.Room(online), 1)))
	}
	terms.complete(rule, rate)
	expected := reclaimed.Scale(1, f.expected.Add(now, float64(f.observed.expectedCPU), expectedSpan))
	terms.stretch(rule, min(expected, terms.OnlineForecast), p.Settings.CPUHeadroom.AcceptedSlowdown.Float(), rate)
	return terms
}

// oversell returns the multiplier of the CPU offer. A hold leaves it as it was.
func (c *CPU) oversell(now time.Time, t *lending.Totals, p *lending.Policy, budgetIsFull bool) float64 {
	if !p.Held(now) || c.idleShare.Empty() {
		idle := 0.0
		if t.Requests.CPU > 0 && !c.idleShare.Empty() {
			idle = max(1-float64(t.Use.CPU)/float64(t.Requests.CPU), 0)
		}
		c.idleShare.Add(now, idle, oversellSpan)
		c.throttled.Update(now, t.AnyPodIsThrottled || budgetIsFull, 0, oversellSpan)
	}
	// A pod that is held back uses little because it must.
	if c.throttled.On {
		return 1
	}
	return oversellRate(p.Settings.CPUHeadroom.Oversell, 1-c.idleShare.Value)
}
