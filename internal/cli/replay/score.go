package replay

import (
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/forecast"
)

// kind is what differs between CPU and memory.
type kind struct {
	name, unit string
	perUnit    float64 // millicores in a core, or bytes in a GiB
	// Koordinator's default holds back present use and a share of the node, and Katalyst's multiplies present use.
	koordinatorMargin, katalystFactor float64
}

var (
	cpuKind    = kind{name: "CPU", unit: "cores", perUnit: 1000, koordinatorMargin: 0.40, katalystFactor: 1.25}
	memoryKind = kind{name: "Memory", unit: "GiB", perUnit: 1 << 30, koordinatorMargin: 0.35, katalystFactor: 1.1}

	// curveRisks are replayed beside the policy's own.
	curveRisks = [...]float64{0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10}
)

// The methods that are scored.
const (
	byPolicy = iota
	byKoordinator
	byKatalyst
	byRisk  // the first of curveRisks
	methods = byRisk + len(curveRisks)
)

// guess is a method's forecast, and what it would lend on that.
type guess struct{ peak, offer float64 }

// moment is one resource on one node at one step.
type moment struct {
	at            time.Time
	clock         time.Duration // the time so far for which any node has data
	open          time.Duration // the same, less the time for which this node was known not to lend
	scored        bool
	column        int // in the plots
	requests, use float64
	guesses       [methods]guess
}

func (k kind) guessAsPeers(m *moment, capacity float64) {
	peer := func(peak float64) guess { return guess{peak, max(capacity-peak, 0)} }
	m.guesses[byKoordinator], m.guesses[byKatalyst] = peer(m.use+k.koordinatorMargin*capacity), peer(m.use*k.katalystFactor)
}

// scorer holds a node's moments until the hour after them is known.
type scorer struct {
	peak    int64 // the latest forecast; the capacity until the node is measured
	waiting []moment
	// highs are the samples of the last hour that no later one has reached, so the first is the peak.
	highs  []high
	series series

	sums [methods]sums
	// scored is the time that the sums stand for. It lies between from and to, which are on the clock of the moments.
	scored, from, to time.Duration
	// opened and closed are from and to on the node's own clock.
	opened, closed time.Duration
}

type high struct {
	at  time.Time
	use float64
}

func (s *scorer) add(m *moment) {
	s.settle(m.at.Add(-time.Nanosecond))
	for n := len(s.highs); n > 0 && s.highs[n-1].use <= m.use; n-- {
		s.highs = s.highs[:n-1]
	}
	s.highs = append(s.highs, high{m.at, m.use})
	s.waiting = append(s.waiting, *m)
	s.settle(m.at)
	s.series.add(m)
}

// settle scores the moments whose hour has ended by now.
func (s *scorer) settle(now time.Time) {
	for ; len(s.waiting) > 0 && now.Sub(s.waiting[0].at) >= forecast.Horizon; s.waiting = s.waiting[1:] {
		m := &s.waiting[0]
		for len(s.highs) > 0 && !s.highs[0].at.After(m.at) {
			s.highs = s.highs[1:]
		}
		if !m.scored || len(s.highs) == 0 {
			continue
		}
		peak, length := s.highs[0].use, s.waiting[1].open-m.open
		for i := range s.sums {
			s.sums[i].add(m.requests, peak, m.guesses[i], length)
		}
		if s.scored == 0 {
			s.from, s.opened = m.clock, m.open
		}
		s.scored, s.to, s.closed = s.scored+length, m.clock+length, m.open+length
		if peak > m.guesses[byPolicy].peak {
			s.series.at(m.column).violated = true
		}
	}
}

// sums are what one method's score is made of.
type sums struct {
	steps, violations  int
	captured, lendable float64
	offerSeconds       float64
}

func (s *sums) add(requests, peak float64, g guess, length time.Duration) {
	s.steps++
	if peak > g.peak {
		s.violations++
	}
	s.captured += max(requests-max(g.peak, peak), 0)
	s.lendable += max(requests-peak, 0)
	s.offerSeconds += g.offer * length.Seconds()
}

// score adds up one method over nodes. Each gains its mean offer from its first scored step to the end of its last one's
// hour, so a gap in one node's data costs nothing, and a node that joins late counts from then on.
// The mean is over their time together, or atLeast.
func (k kind) score(name string, method int, atLeast time.Duration, nodes ...*scorer) Score {
	var total sums
	from, to := time.Duration(math.MaxInt64), time.Duration(0)
	for _, n := range nodes {
		if s := n.sums[method]; n.scored > 0 {
			total.steps, total.violations = total.steps+s.steps, total.violations+s.violations
			total.captured, total.lendable = total.captured+s.captured, total.lendable+s.lendable
			total.offerSeconds += s.offerSeconds * (float64(n.closed+forecast.Horizon-n.opened) / float64(n.scored))
			from, to = min(from, n.from), max(to, n.to+forecast.Horizon)
		}
	}
	if total.steps == 0 {
		return Score{Method: name}
	}
	return Score{
		Method: name, Gained: total.offerSeconds / max(to-from, atLeast).Seconds() / k.perUnit,
		Captured: total.captured / max(total.lendable, 1), ViolationPercent: 100 * float64(total.violations) / float64(total.steps),
	}
}
