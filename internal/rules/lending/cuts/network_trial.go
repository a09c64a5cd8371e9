package cuts

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// A trial leaves reclaimed pods a quarter of their traffic for shallowFor readings in which a service is heard. A sender that
	// ignores loss can be further above the link than that, so up to deepUntil they get a thirty-second.
	shallowCut, shallowFor = 4, 10
	deepCut, deepUntil     = 32, 15
	longestLinkTrial       = 10 * time.Second
	// Harm says nothing until the cut is in force, which can take a busy node so many readings.
	slowestCut = 15
	// It has helped when relievedFor readings in a row are back to the usual, or twice as many after a relapse.
	// If they are better and not so plainly, it lasts for erraticFor readings, to learn what is usual now.
	relievedFor, erraticFor = 3, 32
	// From the second relapse on, the traffic is clearly more than the link delivers, and only relapseShare of it is believed.
	relapseShare = 0.75
	// A link on which more than dropsShare is lost, or services wait as long as for a loss, drops more than it queues.
	dropsShare = 0.02
	// The wait after a trial that did not help doubles.
	firstLinkRetry, longestLinkRetry = time.Minute, 10 * time.Minute
)

// linkTrial is a cut in reclaimed pods' traffic that has yet to earn its keep.
type linkTrial struct {
	began time.Time
	// These are from just before it. batch is 0 in a direction that is not cut.
	traffic, batch   lending.Traffic
	congestion, lost float64

	// Of the readings heard, some are clearly better than before, and some of those are back to the usual.
	heard, relieved, calm int
	left                  []float64 // their congestion, from the first better one if there is any
	erratic               bool      // a calm reading was followed by one that was not
	deep                  bool
	lowered               bool // it has changed a finding
}

func (t *linkTrial) budget(way int) int64 {
	if t.deep {
		return t.batch[way] / deepCut
	}
	return t.batch[way] / shallowCut
}

// try begins a trial, and takes the link's bandwidth from so many of the last readings. The first of a run of harm is
// never among them, since it counts what went to fill the queue.
func (l *learner) try(r *linkReading, readings int) {
	t := linkTrial{began: r.at, traffic: meanTraffic(l.last(readings))}
	var heard float64
	for _, earlier := range l.last(readings) {
		t.lost += earlier.lost / float64(readings)
		if earlier.heard {
			t.congestion += earlier.congestion
			heard++
		}
	}
	t.congestion /= max(heard, 1)
	for way, blamed := range r.blamed() {
		if blamed {
			t.batch[way] = min(r.batch[way], t.traffic[way])
		}
	}
	l.relapses++
	if !l.helped {
		l.relapses = 0
	}
	l.trial = t
	l.enter(linkOnTrial)
}

func (l *learner) judge(r *linkReading) {
	t := &l.trial
	if r.heard && (t.inForce(r) || l.age > slowestCut || !l.usual.raised(r.congestion)) {
		t.hear(r.congestion, &l.usual)
	}
	over := r.at.Sub(t.began) > longestLinkTrial
	switch {
	case !t.erratic && t.calm >= relievedFor<<min(l.relapses, 1):
		l.excuse(l.usual)
		l.keep(r.at)
	case t.heard == shallowFor && l.servicesTookOver(r):
		l.excuse(spreadLike(t.left...))
		l.keep(r.at)
	case t.relieved > 0 && (len(t.left) >= erraticFor || over):
		// It has helped if what came before it is harm by the standard of what came during it.
		left := spreadLike(t.left...)
		helped := left.evidenceIn(&l.seen) >= suddenlyHarmed
		if l.excuse(left); helped {
			l.keep(r.at)
		} else {
			l.giveUp(r.at)
		}
	case t.heard >= deepUntil && t.relieved == 0 || over:
		l.excuse(spreadLike(append(t.left, t.congestion)...))
		l.giveUp(r.at)
	case t.heard >= shallowFor && t.relieved == 0:
		t.deep = true
	}
}

func (t *linkTrial) inForce(r *linkReading) bool {
	for way, before := range t.batch {
		if before > 0 && r.batch[way] <= before/2 {
			return true
		}
	}
	return false
}

func (t *linkTrial) hear(congestion float64, usual *spread) {
	t.heard++
	better := congestion < t.congestion-harmfulRise
	if better && t.relieved == 0 {
		t.left = nil // the queue was still draining
	}
	if better {
		t.relieved++
	}
	if better && !usual.raised(congestion) {
		t.calm++
	} else if t.calm > 0 {
		t.erratic = true
	}
	t.left = append(t.left, congestion)
}

// giveUp ends a trial that has not helped.
func (l *learner) giveUp(now time.Time) {
	l.retryWait = min(max(2*l.retryWait, firstLinkRetry), longestLinkRetry)
	l.retry = now.Add(l.retryWait)
	l.enter(linkWatched)
}

// servicesTookOver is whether online traffic has grown into what reclaimed pods gave up. Then the queue stays, and the cut has still helped.
func (l *learner) servicesTookOver(r *linkReading) bool {
	t, now := &l.trial, meanTraffic(l.last(relievedFor))
	for way, before := range t.batch {
		givenUp := before - r.batch[way]
		if givenUp > before/2 && givenUp > t.traffic[way]/10 && now[way] > t.traffic[way]-givenUp/3 {
			return true
		}
	}
	return false
}

// keep ends a trial that has helped.
func (l *learner) keep(now time.Time) {
	t, before := &l.trial, l.found
	for way, traffic := range t.traffic {
		// A link that carried all that it was allowed is seldom at fault, and noise that ends during a trial would lower
		// its bandwidth step by step. So that takes a relapse, or harm that keeps coming back and outlasts the longest wait.
		carriedAll := !l.wariest() && l.bandwidth(way) > 0 && float64(traffic) >= fullShare*float64(l.ceiling(way))
		// Nor is a direction that has its finding, when the trial also cut one that has none.
		bystander := before[way].bandwidth > 0 && t.batch[1-way] > 0 && before[1-way].bandwidth == 0
		if t.batch[way] == 0 || (carriedAll || bystander) && l.relapses == 0 {
			continue
		}
		if way == 0 {
			// The node's counters also have what a policer further on has dropped.
			traffic = int64((1 - t.lost) * float64(traffic))
		}
		switch {
		case t.deep:
			traffic = min(traffic, t.traffic[way]-t.batch[way]+t.batch[way]/shallowCut)
		case l.relapses > 1:
			traffic = int64(relapseShare * float64(traffic))
		}
		f := &l.found[way]
		if l.relapses > 0 && f.best == f.bandwidth {
			f.best = 0 // the last trial's figure was too high
		}
		f.bandwidth = max(traffic, leastBlamed)
		f.best, f.tested = max(f.best, f.bandwidth), false
		f.drops = t.lost > dropsShare || t.congestion > congestion([]time.Duration{lending.LossCosts / 2})
		f.rest = f.shortestRest()
		f.nextRise = now.Add(f.rest)
		t.lowered = true
	}
	l.enter(linkWatched)
	l.helped = true
}
