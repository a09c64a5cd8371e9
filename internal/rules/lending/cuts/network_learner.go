package cuts

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Counts are of readings. There are ten in a second while reclaimed pods use the uplink.
const (
	// A trial begins once the evidence of harm comes to fewestHarmed. That doubles, up to mostHarmed, with each
	// false alarm, and is reset after waryFor without one.
	fewestHarmed, mostHarmed = 5, 40
	waryFor                  = 10 * time.Minute
	// With other evidence that the link is at fault, suddenlyHarmed readings are enough.
	suddenlyHarmed = 2
	// Harm that is back within relapseWithin of a trial's end confirms that trial.
	relapseWithin = 8
	// Traffic of fullShare of a ceiling has reached it, and traffic that drops below fallenShare of it has met another limit.
	fullShare, fallenShare = 0.9, 0.8
	// Reclaimed pods that use less than this many bits a second are never blamed, and no link is taken to be slower.
	leastBlamed  = 2_000_000
	keptReadings = 8
	// Noise comes in bursts, so a lull is not yet its end.
	noiseEndsAfter = 200
)

// linkReading is the uplink over a tenth of a second.
type linkReading struct {
	at             time.Time
	traffic, batch lending.Traffic // all of it, and reclaimed pods'
	lost           float64         // of what was sent
	held           [2]bool         // a pod is at its limit
	// congestion is void unless a service's connection was heard.
	congestion float64
	heard      bool
}

// blamed says in which directions reclaimed pods could be filling the link. A transfer's acknowledgements do not count.
func (r *linkReading) blamed() (ways [2]bool) {
	for way, batch := range r.batch {
		batch = min(batch, r.traffic[way])
		ways[way] = batch >= leastBlamed && batch >= r.traffic[way]/20 && batch >= r.batch[1-way]/10
	}
	return ways
}

type linkPhase int

const (
	// linkWatched holds reclaimed pods to what is known, and looks for harm.
	linkWatched linkPhase = iota
	// linkOnTrial cuts them, to see whether the harm is theirs.
	linkOnTrial
	// linkRising lets them past what is known, to see whether the link carries more.
	linkRising
	// linkDraining cuts them for one reading, to empty the queue that a rise has made.
	linkDraining
)

// learner finds out what the uplink carries. While services' packets queue or are lost there, its traffic is its bandwidth.
//
// It is not a cut, which knows only whether a stall is there, and so has to climb back into the harm for a second at a time.
// Only readings in which a service has sent something show harm, so it learns more slowly beside services that seldom send.
type learner struct {
	// given is the bandwidth that is stated, labelled or claimed, or 0. Traffic may fill percent of a bandwidth.
	given   int64
	percent v1alpha1.Percent

	found [2]finding
	// usual is what services' connections show whatever reclaimed pods do, and seen what they have shown lately.
	usual, seen spread
	steadier    int // for so many readings seen has had less noise

	phase  linkPhase
	recent []linkReading // the last few of this phase
	age    int           // of this phase
	heard  int           // its readings in which a service was
	harmed float64       // the evidence of harm
	trial  linkTrial
	rise   linkRise

	// relapses counts the trials in a row that helped, and helped is whether the last phase was one.
	relapses int
	helped   bool

	falseAlarms    int
	lastFalseAlarm time.Time
	// After a trial that did not help, the congestion counts as usual until retry.
	retry     time.Time
	retryWait time.Duration
	// Trials that cut the directions in tried have raised the usual congestion from unexcused.
	tried     [2]bool
	unexcused spread
}

// finding is what is known of one direction.
type finding struct {
	bandwidth int64 // 0 unless the link has turned out slower than what is given
	best      int64 // the highest that it has been
	tested    bool  // a rise has met harm since it was found
	drops     bool  // the link was losing packets
	nextRise  time.Time
	rest      time.Duration
}

// bandwidth is 0 if nothing is known.
func (l *learner) bandwidth(way int) int64 {
	if found := l.found[way].bandwidth; found > 0 && (l.given == 0 || found < l.given) {
		return found
	}
	return l.given
}

// ceiling is what all traffic may come to now. It is void if the bandwidth is not known.
func (l *learner) ceiling(way int) int64 {
	if l.phase == linkRising && l.rise.way == way {
		return l.rise.level
	}
	return lending.PercentOf(l.bandwidth(way), l.percent)
}

// cutTo is the most that reclaimed pods may use now whatever the ceiling, or 0.
func (l *learner) cutTo(way int) int64 {
	switch {
	case l.phase == linkOnTrial:
		return l.trial.budget(way)
	case l.phase == linkDraining && l.rise.way == way:
		return l.rise.batch / shallowCut
	default:
		return 0
	}
}

func (l *learner) enter(phase linkPhase) {
	l.phase, l.recent, l.helped = phase, nil, false
	l.age, l.heard, l.harmed = 0, 0, 0
}

func (l *learner) next(r linkReading) {
	l.age++
	if r.heard {
		l.heard++
	}
	l.recent = append(l.recent[max(len(l.recent)+1-keptReadings, 0):], r)
	switch l.phase {
	case linkWatched:
		l.watch(&r)
	case linkOnTrial:
		l.judge(&r)
	case linkRising:
		l.climb(&r)
	case linkDraining:
		l.enter(linkWatched)
	}
}

func (l *learner) watch(r *linkReading) {
	l.reconsider(r)
	blamed := r.blamed()
	if r.heard {
		l.hear(r)
	}
	if l.helped && l.heard > relapseWithin && l.harmed == 0 {
		l.helped = false
		if !l.trial.lowered {
			l.falseAlarm(r.at)
		}
	}
	switch fallen := l.fallenWay(); {
	case l.harmed == 0:
		l.riseIfDue(r)
	case blamed == [2]bool{}:
	case l.harmed >= suddenlyHarmed && fallen >= 0:
		l.found[fallen].best = max(l.found[fallen].best, l.bandwidth(fallen))
		l.try(r, 1)
	case l.harmed > suddenlyHarmed && l.helped:
		l.try(r, suddenlyHarmed)
	case l.harmed >= float64(int(fewestHarmed)<<l.falseAlarms):
		l.try(r, fewestHarmed-1)
	}
}

// hear lets the usual congestion rise only while reclaimed pods cannot be its cause. Otherwise a queue that grows slowly would become usual.
func (l *learner) hear(r *linkReading) {
	switch {
	case r.blamed() == [2]bool{}:
		l.usual.add(r.congestion)
		l.harmed = max(l.harmed-1, 0)
	case l.usual.raised(r.congestion) && l.aboveCeiling(r):
		return
	default:
		l.harmed = l.usual.weigh(l.harmed, r.congestion)
	}
	l.seen.add(r.congestion)
	if l.steadier++; !l.seen.steadierThan(&l.usual) {
		l.steadier = 0
	}
	if l.seen.floor < l.usual.floor-harmfulRise || l.steadier > noiseEndsAfter {
		l.usual = l.seen
	}
}

// excuse takes the congestion that a trial has left for the usual one.
func (l *learner) excuse(left spread) {
	if l.tried == [2]bool{} {
		l.unexcused = l.usual
	}
	for way, batch := range l.trial.batch {
		l.tried[way] = l.tried[way] || batch > 0
	}
	l.usual, l.seen = left, left
}

// reconsider ends what earlier trials have excused. A trial says nothing of a direction that it did not cut.
func (l *learner) reconsider(r *linkReading) {
	if r.at.Sub(l.lastFalseAlarm) > waryFor {
		l.falseAlarms = 0
	}
	switch blamed := r.blamed(); {
	case !l.retry.IsZero() && r.at.After(l.retry):
		l.usual = spread{}
		l.retry, l.tried = time.Time{}, [2]bool{}
	case l.tried == [2]bool{}:
	case r.heard && !l.unexcused.raised(r.congestion):
		l.tried = [2]bool{}
	case (blamed[0] && !l.tried[0] || blamed[1] && !l.tried[1]) && l.unexcused.floor < l.usual.floor:
		l.usual = l.unexcused
	}
}

func (l *learner) wariest() bool { return fewestHarmed<<l.falseAlarms >= mostHarmed }

func (l *learner) falseAlarm(now time.Time) {
	if !l.wariest() {
		l.falseAlarms++
	}
	l.lastFalseAlarm = now
}

// aboveCeiling is true when a pod has just begun to send and has no limit yet. Harm then tells nothing new.
func (l *learner) aboveCeiling(r *linkReading) bool {
	for way, blamed := range r.blamed() {
		if blamed && l.bandwidth(way) > 0 && float64(r.traffic[way])*fullShare > float64(l.ceiling(way)) {
			return true
		}
	}
	return false
}

// fallenWay returns the direction in which traffic that was at its ceiling has dropped well below it, as it does when a link slows, or -1.
func (l *learner) fallenWay() int {
	n := len(l.recent)
	if n < keptReadings {
		return -1
	}
	for way := range l.found {
		ceiling := float64(l.ceiling(way))
		wasFull := ceiling > 0 && float64(meanTraffic(l.recent[:n/2])[way]) >= fullShare*ceiling
		if wasFull && float64(max(l.recent[n-1].traffic[way], l.recent[n-2].traffic[way])) < fallenShare*ceiling {
			return way
		}
	}
	return -1
}

// last returns so many of the newest readings, or all that there are.
func (l *learner) last(readings int) []linkReading { return l.recent[max(len(l.recent)-readings, 0):] }

func meanTraffic(readings []linkReading) (mean lending.Traffic) {
	for i := range readings {
		for way, traffic := range readings[i].traffic {
			mean[way] += traffic / int64(len(readings))
		}
	}
	return mean
}
