package cuts

import (
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Times are in readings, as a cut's are.
const (
	// Reclaimed pods press against a limit when they use this much of it.
	pressing = 0.75
	// A rise takes a step in every second reading. Near a load that has done harm the steps are small, so that the
	// device's queue is seen as it forms.
	smallStep, largeStep, nearHarm = 1.03, 1.2, 1.1
	// A rise that meets harm goes back to this part of the load that it had reached.
	backFromHarm = 0.85
	// A device's latency has risen when it is so many times what it was under the limit.
	slower = 1.3
	// A rise is over when reclaimed pods have not pressed against it for this long.
	contentAfter = 10
)

// DiskFinding is what a cut has learned of a device.
type DiskFinding struct {
	// Limit is what reclaimed pods may ask of it together, and Harmful the load at which they did harm.
	Limit   lending.DiskLoad `json:"limit"`
	Harmful lending.DiskLoad `json:"harmful"`
}

// standingLimit keeps a finding in force, and now and then tries whether the device can take more. The zero one is none.
type standingLimit struct {
	DiskFinding

	rest, rested int
	// tested is whether the device is known to run out of bytes, or of requests, near the harmful load. A trial does not show which.
	tested  [2]bool
	latency float64 // the device's, while reclaimed pods press against the limit
	rise    *rise
}

// rise is one try at a higher limit.
type rise struct {
	limit        lending.DiskLoad
	raised       [2]bool
	last, proven lending.DiskLoad // the last reading's load, and the most that two in a row have reached
	age, content int
}

func newStandingLimit(f DiskFinding) standingLimit {
	s := standingLimit{DiskFinding: f, rest: firstWait}
	s.tested[lending.InBytes] = f.Harmful.Size() >= lending.LargeRequest
	return s
}

func (s *standingLimit) stands() bool { return s.Limit != lending.DiskLoad{} }

func (s *standingLimit) current() lending.DiskLoad {
	if s.rise != nil {
		return s.rise.limit
	}
	return s.Limit
}

// lowerTo takes a new finding, unless the one that stands is tighter.
func (s *standingLimit) lowerTo(f DiskFinding) {
	if !s.stands() || f.Limit.PartOf(s.Limit) < 1 {
		*s = newStandingLimit(f)
	}
}

func (s *standingLimit) read(load lending.DiskLoad, latency float64, harmed bool) {
	if s.rise != nil {
		s.climb(load, harmed || latency > slower*s.latency+harmlessLatency)
		return
	}
	// Only time under the limit counts, so a limit outlasts any pause in reclaimed pods' work.
	if load.PartOf(s.Limit) < pressing || harmed {
		return
	}
	if s.rested++; s.rested == 1 {
		s.latency = latency
	}
	s.latency += jitterWeight * (latency - s.latency)

	var near [2]bool
	for i := range load {
		near[i] = 2*load[i] >= s.Limit[i]
	}
	// Requests of another size than the trial's may be held by the half of the limit that never mattered.
	otherSize := near[lending.InBytes] && !near[lending.InOps] && !s.tested[lending.InBytes] || near[lending.InOps] && !near[lending.InBytes] && !s.tested[lending.InOps]
	if s.rested > s.rest || otherSize && s.rested > usingFor {
		s.rise = &rise{limit: s.Limit, raised: near, last: load}
	}
}

func (s *standingLimit) climb(load lending.DiskLoad, harmed bool) {
	r := s.rise
	r.age++
	for i := range load {
		r.proven[i] = max(r.proven[i], min(load[i], r.last[i]))
	}
	r.last = load
	if harmed {
		s.endRise(backFromHarm)
		s.rest = min(2*s.rest, longestRest)
		if r.raised[lending.InBytes] != r.raised[lending.InOps] {
			s.tested = [2]bool{s.tested[lending.InBytes] || r.raised[lending.InBytes], s.tested[lending.InOps] || r.raised[lending.InOps]}
		}
		return
	}
	if r.pressed(load) {
		r.content = 0
		if r.age%2 == 0 {
			s.step()
		}
		return
	}
	switch r.content++; {
	case !load.Busy():
		s.endRise(backFromHarm) // harm may have been a moment away
	case r.content < contentAfter:
	case r.raised == [2]bool{true, true} && load.PartOf(s.Harmful) >= 0.95:
		*s = standingLimit{} // the load that was blamed does no harm
	default:
		s.endRise(1)
	}
}

// endRise keeps a part of the load that the rise has reached.
func (s *standingLimit) endRise(part float64) {
	for i, raised := range s.rise.raised {
		if reached := reclaimed.Scale(s.rise.proven[i], part); raised && reached > s.Limit[i] {
			s.Limit[i], s.Harmful[i] = reached, max(s.Harmful[i], s.rise.proven[i])
		}
	}
	s.rise, s.rested = nil, 0
}

func (r *rise) pressed(load lending.DiskLoad) bool {
	for i, raised := range r.raised {
		if raised && float64(load[i]) >= pressing*float64(r.limit[i]) {
			return true
		}
	}
	return false
}

func (s *standingLimit) step() {
	r, step := s.rise, largeStep
	for i, raised := range r.raised {
		suspected := s.tested[i] || r.raised == [2]bool{true, true}
		if raised && suspected && float64(r.limit[i]) < nearHarm*float64(s.Harmful[i]) {
			step = smallStep
		}
	}
	for i, raised := range r.raised {
		if raised {
			r.limit[i] = reclaimed.Scale(r.limit[i], step) + 1
		}
	}
}
