package replay

import (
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
	own    sums // of byPolicy
}

type high struct {
	at  time.Time
	use float64
}

func (s *scorer) add(m *moment, total *tally) {
	s.settle(m.at.Add(-time.Nanosecond), total)
	for n := len(s.highs); n > 0 && s.highs[n-1].use <= m.use; n-- {
		s.highs = s.highs[:n-1]
	}
	s.highs = append(s.highs, high{m.at, m.use})
	s.waiting = append(s.waiting, *m)
	s.settle(m.at, total)
	s.series.add(m)
}

// settle scores the moments whose hour has ended by now.
func (s *scorer) settle(now time.Time, total *tally) {
	for ; len(s.waiting) > 0 && now.Sub(s.waiting[0].at) >= forecast.Horizon; s.waiting = s.waiting[1:] {
		m := &s.waiting[0]
		for len(s.highs) > 0 && !s.highs[0].at.After(m.at) {
			s.highs = s.highs[1:]
		}
		if !m.scored || len(s.highs) == 0 {
			continue
		}
		peak, until := s.highs[0].use, s.waiting[1].at
		total.add(m, peak, until)
		s.own.add(m.requests, peak, m.guesses[byPolicy], until.Sub(m.at))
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

// tally is the whole cluster's sums for one resource.
type tally struct {
	kind     kind
	methods  [methods]sums
	from, to time.Time // what the scored steps span
}

func (t *tally) add(m *moment, peak float64, until time.Time) {
	for i := range t.methods {
		t.methods[i].add(m.requests, peak, m.guesses[i], until.Sub(m.at))
	}
	if t.from.IsZero() || m.at.Before(t.from) {
		t.from = m.at
	}
	if until.After(t.to) {
		t.to = until
	}
}

func (t *tally) score(method string, s sums) Score {
	score := Score{Method: method}
	if s.steps > 0 {
		score.Gained = s.offerSeconds / t.to.Sub(t.from).Seconds() / t.kind.perUnit
		score.Captured = s.captured / max(s.lendable, 1)
		score.ViolationPercent = 100 * float64(s.violations) / float64(s.steps)
	}
	return score
}
