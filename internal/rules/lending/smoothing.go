package lending

import (
	"cmp"
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// average is an exponentially weighted mean that depends on elapsed time, not on the number of samples.
type average struct {
	value float64
	at    time.Time
}

func (a *average) add(now time.Time, value float64, span time.Duration) float64 {
	weight := 1.0
	if !a.at.IsZero() {
		weight = 1 - math.Exp(-float64(max(now.Sub(a.at), 0))/float64(span))
	}
	a.value, a.at = a.value+weight*(value-a.value), now
	return a.value
}

// level tells a change in use from its jitter. It jumps to a sample that stands out, and averages the others.
// A budget that fell with every busy instant would sit at the worst one, and lend a fifth less.
type level struct {
	mean, jitter average
	jumped       bool
}

func (l *level) add(now time.Time, use, capacity int64) int64 {
	const meanSpan, jitterSpan, standsOut = time.Second, 2 * time.Second, 4
	threshold := min(max(standsOut*l.jitter.value, float64(capacity)/50), float64(capacity)/10)
	distance := math.Abs(float64(use) - l.mean.value)
	l.jitter.add(now, min(distance, threshold), jitterSpan)
	// The sample that stood out may have held only a part of the change, so the next is taken whole too.
	if distance > threshold || l.jumped {
		l.mean = average{}
	}
	l.jumped = distance > threshold
	return reclaimed.Scale(1, l.mean.add(now, float64(use), meanSpan))
}

// latch turns on once its input has held for a while, and off once the input has been absent for a while.
type latch struct {
	on      bool
	changed time.Time // since when the input has differed from on
}

func (l *latch) update(now time.Time, input bool, onAfter, offAfter time.Duration) bool {
	if input == l.on {
		l.changed = time.Time{}
		return l.on
	}
	if l.changed.IsZero() {
		l.changed = now
	}
	wait := offAfter
	if input {
		wait = onAfter
	}
	if now.Sub(l.changed) >= wait {
		l.on, l.changed = input, time.Time{}
	}
	return l.on
}

const (
	// budgetRiseEvery spaces the steps by which the budget comes back. Each write of a quota also refills it,
	// so more frequent steps would let reclaimed pods overshoot.
	budgetRiseEvery = time.Second
	// A rise in online use that is over within burstSpan was a burst.
	burstSpan = 700 * time.Millisecond
)

// follower makes the CPU budget fall at once. It comes back at once after a burst, and in steps after anything longer:
// a budget that climbed back from every burst would never leave its floor beside a service that has one each second.
type follower struct {
	settled stepper
	fell    time.Time // since when the target has been well below the settled budget
}

func (f *follower) follow(now time.Time, target, capacity int64) int64 {
	if target >= f.settled.value-f.settled.noise(capacity) {
		f.fell = time.Time{}
		return f.settled.follow(now, target, capacity)
	}
	f.fell = cmp.Or(f.fell, now)
	if now.Sub(f.fell) >= burstSpan {
		f.fell, f.settled = time.Time{}, stepper{value: target, moved: now}
	}
	return target
}

// stepper follows a target once a second: down to it, or a part of the way up.
type stepper struct {
	value int64
	moved time.Time
}

// noise is how far the target may be below the value until the next step.
func (s *stepper) noise(capacity int64) int64 { return min(capacity/50, s.value/10) }

func (s *stepper) follow(now time.Time, target, capacity int64) int64 {
	steps := now.Sub(s.moved) / budgetRiseEvery
	switch {
	case s.moved.IsZero() || target < s.value && steps > 0:
		s.value, s.moved = target, now
	case target > s.value && steps > 0:
		for ; steps > 0 && s.value < target; steps-- {
			s.value = min(s.value+max(capacity/10, (target-s.value)/2, 1), target)
		}
		s.moved = now
	case target == s.value:
		s.moved = now // calm time does not add up to one large step
	}
	return s.value
}
