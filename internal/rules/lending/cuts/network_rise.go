package cuts

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// A rise that meets harm costs services about a tenth of a second of it, so the rest between rises doubles.
	firstLinkRest, longestLinkRest = 15 * time.Second, 5 * time.Minute
	// A link that has slowed to less than slowedShare is likely to recover, so its rests start shorter and grow by a quarter.
	slowedShare, firstSlowedRest = 0.75, 8 * time.Second
	// The first step is small, so that it makes only a short queue if the link is as it was. Later ones grow.
	firstStep, stepGrowth, largestStep = 1.1, 1.1, 1.5
	// A step is made when stepFor readings come to reachedShare of it. Pods that have not taken it in stepPatience want no more.
	stepFor, reachedShare, stepPatience = 3, 0.94, 10
	// It waits for services to be heard in as many readings, but only until unheardStep.
	unheardStep = 40
)

// linkRise lets traffic past the bandwidth that was found, in one direction.
type linkRise struct {
	way     int
	level   int64
	step    float64
	traffic int64 // before this step
	batch   int64 // the pods' traffic before the first
	from    int64 // the bandwidth before the first
}

func (f *finding) slowed() bool { return float64(f.bandwidth) < slowedShare*float64(f.best) }

func (f *finding) shortestRest() time.Duration {
	switch {
	case f.slowed():
		return firstSlowedRest
	case f.drops:
		return 2 * firstLinkRest // a lost request waits longer than a rise lasts
	default:
		return firstLinkRest
	}
}

func (l *learner) riseIfDue(r *linkReading) {
	if len(l.recent) < keptReadings || l.percent == 0 {
		return
	}
	for way := range l.found {
		f := &l.found[way]
		if f.bandwidth > 0 && f.bandwidth == l.bandwidth(way) && r.held[way] && !r.at.Before(f.nextRise) {
			l.rise = linkRise{way: way, step: firstStep, batch: r.batch[way], from: f.bandwidth}
			l.stepUp(meanTraffic(l.recent)[way])
			return
		}
	}
}

func (l *learner) stepUp(traffic int64) {
	rise, f := &l.rise, &l.found[l.rise.way]
	rise.traffic = traffic
	rise.level = int64(rise.step * float64(max(f.bandwidth, traffic)))
	if former := lending.PercentOf(f.best, l.percent); rise.step > firstStep && former > f.bandwidth {
		rise.level = min(rise.level, former)
	}
	if l.given > 0 {
		rise.level = min(rise.level, l.given)
	}
	l.enter(linkRising)
}

// climb ends at the first evidence of harm. If that was noise, it has cost reclaimed pods only a wait. On a link that has slowed
// that wait is dear, so slight harm has to be seen twice.
func (l *learner) climb(r *linkReading) {
	rise, f := &l.rise, &l.found[l.rise.way]
	carried := meanTraffic(l.last(stepFor))[rise.way]
	if r.heard {
		l.harmed = l.usual.weigh(l.harmed, r.congestion)
	}
	enough := 1.0
	if slight := r.congestion < l.usual.top+3*harmfulRise; slight && f.slowed() {
		enough = 2
	}
	switch {
	case l.harmed >= enough:
		f.tested = true
		l.endRise(r.at, linkDraining)
	case (l.heard < stepFor || l.harmed > 0) && l.age < unheardStep:
	case float64(carried) >= reachedShare*float64(rise.level):
		l.gain(r.at, carried)
	case l.age >= stepPatience:
		// They got more, and all that they wanted, and no service noticed. So the ceiling may be that high.
		if l.heard >= stepFor && float64(carried)*reachedShare > float64(rise.traffic) {
			f.bandwidth = max(f.bandwidth, int64(float64(carried)*100/float64(l.percent)))
		}
		l.endRise(r.at, linkWatched)
	}
}

// gain takes a step that the link has carried without harm.
func (l *learner) gain(now time.Time, carried int64) {
	rise, f := &l.rise, &l.found[l.rise.way]
	f.bandwidth = max(f.bandwidth, carried)
	rise.step = min(rise.step*stepGrowth, largestStep)
	switch {
	case rise.level == lending.PercentOf(f.best, l.percent):
		// It has recovered, and where it ends is known.
		f.bandwidth = f.best
		l.endRise(now, linkWatched)
	case rise.level == l.given:
		f.bandwidth = l.given
		l.endRise(now, linkWatched)
	default:
		l.stepUp(carried)
	}
}

func (l *learner) endRise(now time.Time, next linkPhase) {
	f := &l.found[l.rise.way]
	if !f.tested {
		l.falseAlarm(now)
	}
	f.best, f.tested = max(f.best, f.bandwidth), true
	switch grown := float64(l.rise.from) < slowedShare*float64(f.bandwidth); {
	case grown && f.slowed():
		f.rest = firstSlowedRest / 4 // noise has most likely ended a recovery halfway
	case f.slowed():
		f.rest = max(f.rest+f.rest/4, f.shortestRest())
	case grown:
		f.rest = f.shortestRest()
	default:
		f.rest = max(2*f.rest, f.shortestRest())
	}
	f.rest = min(f.rest, longestLinkRest)
	f.nextRise = now.Add(f.rest)
	if l.given > 0 && f.bandwidth >= l.given {
		*f = finding{}
	}
	l.enter(next)
}
