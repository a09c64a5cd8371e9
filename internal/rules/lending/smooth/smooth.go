// Package smooth has the filters that keep one busy or idle instant from moving a decision.
package smooth

import (
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Average is an exponentially weighted mean that depends on elapsed time, not on the number of samples.
type Average struct {
	Value float64
	at    time.Time
}

// Empty is whether it has had no sample.
func (a *Average) Empty() bool { return a.at.IsZero() }

// Add takes a sample, and returns the mean.
func (a *Average) Add(now time.Time, value float64, span time.Duration) float64 {
	weight := 1.0
	if !a.at.IsZero() {
		weight = 1 - math.Exp(-float64(max(now.Sub(a.at), 0))/float64(span))
	}
	a.Value, a.at = a.Value+weight*(value-a.Value), now
	return a.Value
}

// Level tells a change in use from its jitter. It jumps to a sample that stands out, and averages the others.
// A budget that fell with every busy instant would sit at the worst one, and lend a fifth less.
type Level struct {
	mean, jitter Average
	jumped       bool
}

// Add takes a sample, and returns the level.
func (l *Level) Add(now time.Time, use, capacity int64) int64 {
	const meanSpan, jitterSpan, standsOut = time.Second, 2 * time.Second, 4
	threshold := min(max(standsOut*l.jitter.Value, float64(capacity)/50), float64(capacity)/10)
	distance := math.Abs(float64(use) - l.mean.Value)
	l.jitter.Add(now, min(distance, threshold), jitterSpan)
	// The sample that stood out may have held only a part of the change, so the next is taken whole too.
	if distance > threshold || l.jumped {
		l.mean = Average{}
	}
	l.jumped = distance > threshold
	return reclaimed.Scale(1, l.mean.Add(now, float64(use), meanSpan))
}

// Latch turns on once its input has held for a while, and off once the input has been absent for a while.
type Latch struct {
	On      bool
	changed time.Time // since when the input has differed from on
}

// Update takes the input, and returns whether the latch is on.
func (l *Latch) Update(now time.Time, input bool, onAfter, offAfter time.Duration) bool {
	if input == l.On {
		l.changed = time.Time{}
		return l.On
	}
	if l.changed.IsZero() {
		l.changed = now
	}
	wait := offAfter
	if input {
		wait = onAfter
	}
	if now.Sub(l.changed) >= wait {
		l.On, l.changed = input, time.Time{}
	}
	return l.On
}

// Lowest is the least value of the last one or two windows.
type Lowest struct {
	low, priorLow int64
	windowStart   time.Time
}

// Add takes a sample, and returns the least.
func (l *Lowest) Add(now time.Time, value int64, window time.Duration) int64 {
	switch age := now.Sub(l.windowStart); {
	case age >= 2*window:
		l.priorLow, l.low, l.windowStart = value, value, now
	case age >= window:
		l.priorLow, l.low, l.windowStart = l.low, value, now
	default:
		l.low = min(l.low, value)
	}
	return l.Value()
}

// Value returns the least, as of the last sample.
func (l *Lowest) Value() int64 { return min(l.low, l.priorLow) }

const (
	// budgetRiseEvery spaces the steps by which the budget comes back. Each write of a quota also refills it,
	// so more frequent steps would let reclaimed pods overshoot.
	budgetRiseEvery = time.Second
	// A rise in online use that is over within burstWindow was a burst.
	burstWindow = 500 * time.Millisecond
	burstTail   = 150 * time.Millisecond
)

// Follower makes the CPU budget fall at once. It comes back at once after a burst, and in steps after anything longer:
// a budget that climbed back from every burst would never leave its floor beside a service that has one each second.
type Follower struct {
	shortfall Lowest // of the target, below the node's capacity
	settled   int64  // the budget between bursts
	moved     time.Time
	ridden    time.Time // when a burst was last ridden out
}

// RideOut leaves the budget where it is for this sample and the next, which holds the burst's end, unless the burst lasts.
func (f *Follower) RideOut(now time.Time) { f.ridden = now }

// Follow takes what online use leaves now, and returns the budget.
func (f *Follower) Follow(now time.Time, target, capacity int64) int64 {
	calm := capacity - f.shortfall.Add(now, capacity-target, burstWindow)
	noise := min(capacity/50, f.settled/10)
	steps := now.Sub(f.moved) / budgetRiseEvery
	switch {
	case f.moved.IsZero() || calm < f.settled-noise || calm < f.settled && steps > 0:
		f.settled, f.moved = calm, now
	case calm > f.settled && steps > 0:
		for ; steps > 0 && f.settled < calm; steps-- {
			f.settled = min(f.settled+max(capacity/10, (calm-f.settled)/2, 1), calm)
		}
		f.moved = now
	case calm == f.settled:
		f.moved = now // calm time does not add up to one large step
	}
	if target < f.settled-noise && now.Sub(f.ridden) > burstTail {
		return target
	}
	return f.settled
}

// LimitingFor keeps a protection's state from changing, and a report from being written, with every burst.
const LimitingFor = time.Minute
