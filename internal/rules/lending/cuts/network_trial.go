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
	// It has helped when relievedFor readings in a row are clearly better.
	relievedFor = 3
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

	relieved int
	sum      float64 // of the congestion that was heard
	deep     bool
	lowered  bool // it has changed a finding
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
	if r.heard {
		t.sum += r.congestion
		t.relieved++
		if r.congestion > t.congestion-l.usual.margin() {
			t.relieved = 0
		}
	}
	switch {
	case t.relieved >= relievedFor:
		l.excuse(r.congestion)
		l.keep(r.at)
	case l.heard == shallowFor && l.servicesTookOver(r):
		l.excuse(t.sum / float64(l.heard))
		l.keep(r.at)
	case l.heard >= deepUntil && t.relieved == 0 || r.at.Sub(t.began) > longestLinkTrial:
		l.excuse((t.congestion + t.sum) / float64(1+l.heard))
		l.retryWait = min(max(2*l.retryWait, firstLinkRetry), longestLinkRetry)
		l.retry = r.at.Add(l.retryWait)
		l.enter(linkWatched)
	case l.heard >= shallowFor && t.relieved == 0:
		t.deep = true
	}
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
		// its bandwidth step by step. So that takes a relapse.
		carriedAll := l.bandwidth(way) > 0 && float64(traffic) >= fullShare*float64(l.ceiling(way))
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
