package cuts

import "math"

// Online pods stall for many reasons, so a cut in reclaimed pods' share of a resource is kept only if the stall falls.
// Times are in readings, of which there is one in each StallEvery.
const (
	// Harm is a stall above the pods' own by clearRise of it. To begin a first trial, it must stand out from their jitter too.
	clearRise, clearJitters, jitterWeight = 0.5, 3, 0.2
	// A trial leaves reclaimed pods trialShare of what they were using. It waits so long for the stall to be down to fallenTo
	// of what it was, in two readings.
	trialShare, patience, fallenTo = 0.1, 7, 0.7
	// A kept cut rises by climbBy in every second reading. It rests at safeShare, or a little more than a step below where
	// the harm comes back, and ends at freeShare.
	climbBy, safeShare, backBy, freeShare = 1.12, 0.8, 0.84, 1.5
	// A rest, and the wait after a trial that failed, start at a minute and double.
	firstWait, longestRest, longestWait = 150, 750, 1500
	// Under a resting cut a stall is watched before the next trial, to see whether it ends by itself. That doubles too.
	firstWatch, longestWatch = 8, 32
)

type cutStage int

const (
	// uncut holds nothing back, and watches for harm.
	uncut cutStage = iota
	// onTrial takes nearly all away for a few readings, to see whether the stall falls.
	onTrial
	// climbing gives it back in steps, to find the share at which the harm comes back.
	climbing
	// resting keeps a share that does no harm.
	resting
)

// transition is one row of a cut's table of states.
type transition struct {
	from cutStage
	when func(*cut, stallReading) bool
	to   cutStage
	then func(*cut, stallReading)
}

// transitions is all that a cut can do. In each reading, the first row that holds for its stage is taken, if any does.
func transitions() [13]transition {
	return [...]transition{
		{uncut, (*cut).seesHarm, onTrial, (*cut).beginFirstTrial},
		{uncut, (*cut).notUsed, uncut, (*cut).learnOwnStall},
		{uncut, (*cut).ownStallExpired, uncut, (*cut).forgetOwnStall},

		{onTrial, (*cut).trialHelped, climbing, (*cut).climbFromHalf},
		{onTrial, (*cut).firstTrialTimedOut, uncut, (*cut).giveUp},
		{onTrial, (*cut).trialTimedOut, climbing, (*cut).climbFromEarlierCut},

		{climbing, (*cut).seesHarm, resting, (*cut).stepBack},
		{climbing, (*cut).nearsKnownHarm, resting, (*cut).stopAtSafeShare},
		{climbing, (*cut).nearsFreeShare, uncut, (*cut).lift},
		{climbing, (*cut).stepIsDue, climbing, (*cut).stepUp},

		{resting, (*cut).harmOutlastsWatch, onTrial, (*cut).beginLaterTrial},
		{resting, (*cut).restIsOver, climbing, (*cut).lengthenRest},
		{resting, (*cut).notUsed, resting, (*cut).learnOwnStall},
	}
}

// cut is how far reclaimed pods are held back from one resource. The zero one holds nothing back.
type cut struct {
	stage cutStage
	age   int // in this stage
	// share is how much they may use, as a part of what they used when the last trial began.
	share float64
	// before is the stall that began that trial, and first whether no cut was in force then.
	before float64
	first  bool

	last      float64 // the stall in the last reading
	jitter    float64 // the mean difference between two readings without harm, as a part of them
	harmedFor int     // how long the stall has been clearly above own

	// What is known not to be their doing, and for how long that is believed: a stall as high as own, and one as short as blip.
	own                   float64
	ownFor, blip, blipFor int

	// The lengths of the next rest, of the wait after a trial that fails, and of the watch before a trial.
	rest, wait, watch int
}

// stallReading has the lower and the higher of the last two stalls, since one alone is noise.
type stallReading struct {
	least, most float64
	using       bool // reclaimed pods are using the resource
}

// next takes a reading: the online pods' stall, on a scale where less than 1 is no harm, and whether reclaimed pods are using the resource.
func (c cut) next(stall float64, using bool) cut {
	r := stallReading{least: min(stall, c.last), most: max(stall, c.last), using: using}
	c.count(stall)
	for _, t := range transitions() {
		if t.from != c.stage || !t.when(&c, r) {
			continue
		}
		t.then(&c, r)
		if t.to != c.stage {
			c.stage = t.to
			c.age = 0
		}
		break
	}
	return c
}

// count moves the clocks on, and judges whether this stall is harm.
func (c *cut) count(stall float64) {
	last := c.last
	c.last = stall
	c.age++
	c.ownFor--
	c.blipFor--
	rise := clearRise
	if c.stage == uncut {
		rise = max(rise, clearJitters*c.jitter)
	}
	if stall > c.own*(1+rise)+1 {
		c.harmedFor++
		return
	}
	if c.harmedFor == 0 && min(stall, last) > 1 {
		c.jitter += jitterWeight * (math.Abs(stall-last)/((stall+last)/2) - c.jitter)
	}
	// Harm that began and ended within one stage, with no trial to end it, was the services' own.
	// One as short is passed over from now on.
	endedByItself := c.stage != onTrial && c.harmedFor < c.age
	if endedByItself && c.harmedFor > 1 && c.harmedFor <= longestWatch {
		c.blip = max(c.blip, c.harmedFor+1)
		c.blipFor = longestWait
	} else if c.blipFor <= 0 {
		c.blip = 0
	}
	c.harmedFor = 0
}

// The table's conditions.

func (c *cut) seesHarm(r stallReading) bool { return r.using && c.harmedFor > max(c.blip, 1) }

func (c *cut) harmOutlastsWatch(r stallReading) bool { return c.seesHarm(r) && c.harmedFor > c.watch }

func (*cut) notUsed(r stallReading) bool { return !r.using }

func (c *cut) ownStallExpired(stallReading) bool { return c.ownFor <= 0 }

// trialHelped waits for a stall that is still on its way down, as long as the trial lasts.
func (c *cut) trialHelped(r stallReading) bool {
	fallen := r.most <= fallenTo*c.before
	stillFalling := r.least < r.most*fallenTo && r.least > 1
	return fallen && (!stillFalling || c.trialTimedOut(r))
}

func (c *cut) trialTimedOut(stallReading) bool { return c.age >= patience }

func (c *cut) firstTrialTimedOut(r stallReading) bool { return c.first && c.trialTimedOut(r) }

func (c *cut) stepIsDue(stallReading) bool { return c.age%2 == 0 && c.harmedFor == 0 }

// nearsKnownHarm is for the climb after a first trial, where the whole share is known to do harm.
func (c *cut) nearsKnownHarm(r stallReading) bool {
	return c.stepIsDue(r) && c.first && c.share*climbBy >= safeShare
}

func (c *cut) nearsFreeShare(r stallReading) bool {
	return c.stepIsDue(r) && c.share*climbBy >= freeShare
}

func (c *cut) restIsOver(stallReading) bool { return c.age > c.rest && c.harmedFor == 0 }

// The table's actions.

func (c *cut) beginFirstTrial(r stallReading) {
	c.first = true
	c.before = r.least
	c.share = trialShare
	c.rest = firstWait
	c.watch = firstWatch
}

func (c *cut) beginLaterTrial(r stallReading) {
	c.first = false
	c.before = r.least
	c.share = trialShare
	c.watch = min(2*c.watch, longestWatch)
}

func (c *cut) learnOwnStall(r stallReading) {
	c.takeAsOwn(max(r.least, 0.9*c.own), max(c.ownFor, firstWait))
}

func (c *cut) forgetOwnStall(stallReading) { c.own = 0 }

func (c *cut) climbFromHalf(r stallReading) {
	// By the lower reading, the service's own jitter would pass for harm in the climb.
	c.takeAsOwn(r.most, firstWait)
	c.share = 0.5
}

func (c *cut) giveUp(r stallReading) {
	c.waitAfterFailure(r)
	c.share = 0
}

// climbFromEarlierCut follows a later trial that failed. The earlier cut may still be needed, and the climb will show it.
func (c *cut) climbFromEarlierCut(r stallReading) {
	c.waitAfterFailure(r)
	c.share = 1
}

func (c *cut) stepUp(stallReading) { c.share *= climbBy }

func (c *cut) stepBack(stallReading) { c.share *= backBy }

func (c *cut) stopAtSafeShare(stallReading) { c.share = safeShare }

func (c *cut) lift(stallReading) { c.share = 0 }

func (c *cut) lengthenRest(stallReading) {
	c.rest = min(2*c.rest, longestRest)
	c.first = false
}

func (c *cut) waitAfterFailure(r stallReading) {
	c.wait = min(max(2*c.wait, firstWait), longestWait)
	c.takeAsOwn(max(r.least, c.before), c.wait)
}

// takeAsOwn believes, for so many readings, that a stall this high is not reclaimed pods' doing.
func (c *cut) takeAsOwn(stall float64, readings int) {
	c.own = stall
	c.ownFor = readings
	c.harmedFor = 0
}

// began is true in the reading that starts a trial, when the use that share refers to is to be taken.
func (c *cut) began() bool { return c.stage == onTrial && c.age == 0 }

// kept is whether a cut has earned its keep.
func (c *cut) kept() bool { return c.stage != uncut && (c.stage != onTrial || !c.first) }
