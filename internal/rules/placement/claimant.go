package placement

import (
	"cmp"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// queue holds waiting pods, the oldest first: the lone pods of one shape, or the members of a gang that is not whole.
type queue struct {
	namespace *namespace
	shape     *shape // or
	gang      *gang
	waiting   []*pod
	// front speaks for the first lone pod, or for the whole gang. It is nil if nobody can go.
	front  *claimant
	trying int

	// probed means that other plugins have had their say on all nodes.
	probed bool
	// holdable means that some nodes could hold the claimant, as of the survey with this number.
	holdable bool
	survey   int

	// stop is the bound that refused the last plan, if one did.
	stop stop

	lapses    int       // how often it has gathered in vain
	standBack time.Time // until when it does not gather again

	untold              map[*pod]bool
	reasons             []string // that its pods were last told
	explained, reminded time.Time
}

// phase is what a claimant is doing. Every phase between waiting and ended lasts at most to the claimant's until, and so do its rows.
type phase int

const (
	waiting    phase = iota // for room
	trying                  // it has an Attempt
	seated                  // a gang's members go to their seats
	preempting              // it waits for its victims to end
	gathering               // room that comes free is kept for it
	paused                  // after an attempt that failed
	ended                   // it has left the line, or another claimant speaks for its pods
)

// claimant is a lone pod or a gang: those who get room together or not at all.
type claimant struct {
	queue *queue
	pods  []*pod
	need  int // how many of pods
	*history

	gang       *gang // that it is, or that a lone pod is a spare member of
	size       reclaimed.Resources
	priority   int32
	mayPreempt bool
	short      bool // some of its gang hold room, and do nothing without it
	since      time.Time
	at         uint64

	// rank is its priority towards other teams, and takes whether it may preempt their pods of that priority.
	rank  int32
	takes bool

	// hopes is the nodes that may have come to hold it since it was last found not to fit. hopeful with none means any.
	hopeful   bool
	hopes     []*node
	notBefore time.Time
	// mayGather means that a pod has left a node that could hold it.
	mayGather bool
	// asked is whether it asked when it was given its place in the present round.
	asked bool

	phase     phase
	until     time.Time
	rows      []*row
	attempt   Attempt
	preempted bool // it has victims, or had until its present turn
	gathering *gatheringState
	start     *Start
}

func (c *claimant) team() *team { return c.queue.namespace.team }

func (c *claimant) whole() bool { return c.queue.gang != nil }

func (c *claimant) picky() bool {
	return slices.ContainsFunc(c.pods, func(p *pod) bool { return p.shape.picky })
}

func (c *claimant) hopeAnywhere() { c.hopeful, c.hopes = true, nil }

// precedence puts some ahead of all others of their priority.
func (c *claimant) precedence() int {
	switch {
	case c.short:
		return 3
	case c.preempted:
		return 2
	case c.gathering != nil:
		return 1
	default:
		return 0
	}
}

// withinTeam is negative if a goes before b, of the same team.
func withinTeam(a, b *claimant) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(b.precedence(), a.precedence()), byAge(a, b))
}

// byAge has ticks decide within a second, since that is all that a pod's age is known to.
func byAge(a, b *claimant) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.at, b.at)) }

func podsByAge(a, b *pod) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.at, b.at)) }

func (l *Line) enqueue(p *pod, q *queue) {
	at, _ := slices.BinarySearchFunc(q.waiting, p, podsByAge)
	q.waiting = slices.Insert(q.waiting, at, p)
	p.queue = q
	l.explainTo(p)
	if q.gang == nil && at == 0 {
		l.refront(q)
	}
}

// dequeue takes a pod out of its queue, and ends what was under way for it.
func (l *Line) dequeue(p *pod) {
	q := p.queue
	if q == nil {
		return
	}
	if c := p.claimant; c != nil {
		l.end(c)
	}
	if c := q.front; c != nil && c.whole() && slices.Contains(c.pods, p) {
		l.abort(c.start, "a member left")
		l.dropMember(c, p)
	}
	l.unlist(p)
	p.queue = nil
	delete(q.untold, p)
}

// unlist takes a pod off its queue's list, if it is there.
func (l *Line) unlist(p *pod) {
	q := p.queue
	at, listed := slices.BinarySearchFunc(q.waiting, p, podsByAge)
	switch {
	case !listed:
	case q.gang != nil:
		q.waiting = slices.Delete(q.waiting, at, at+1)
		l.staleGang(q.gang)
	case at > 0:
		q.waiting = slices.Delete(q.waiting, at, at+1)
	default:
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
		l.refront(q)
	}
}

// refront has the first lone pod of a queue speak for it. What is known of where the last one fits holds for this one too.
func (l *Line) refront(q *queue) {
	last := q.front
	q.front = nil
	if last != nil && last.phase == waiting {
		l.order = without(l.order, last)
		last.phase = ended
	}
	if len(q.waiting) == 0 || q.shape.fault != "" {
		return
	}
	q.front = loneClaimant(q.waiting[0])
	if last != nil {
		q.front.hopeful, q.front.hopes, q.front.mayGather = last.hopeful, slices.Clone(last.hopes), last.mayGather
	}
	l.order = append(l.order, q.front)
}

func loneClaimant(p *pod) *claimant {
	return &claimant{
		queue: p.queue, pods: []*pod{p}, need: 1, history: &p.history, gang: p.gang,
		size: p.Lent, priority: p.Priority, mayPreempt: p.MayPreempt, since: p.Created, at: p.at,
		hopeful: true, mayGather: true,
	}
}

// enter moves a claimant to a phase other than waiting. A lone pod leaves its queue, so that the next of its shape can go.
func (l *Line) enter(c *claimant, next phase, until time.Time) {
	before := c.phase
	l.countAttempt(c, -1)
	c.phase, c.until = next, until
	l.countAttempt(c, +1)
	if before != waiting {
		return
	}
	l.active = append(l.active, c)
	if !c.whole() {
		c.pods[0].claimant = c
		l.unlist(c.pods[0])
	}
}

func (l *Line) countAttempt(c *claimant, more int) {
	if c.phase == trying {
		l.trying += more
		c.queue.trying += more
	}
}

// release gives up all that a claimant holds.
func (l *Line) release(c *claimant) {
	c.rows = l.replaceRows(c.rows, nil)
	c.preempted, c.start = false, nil
	l.stopGathering(c)
}

// end releases a claimant, and takes it out of the line.
func (l *Line) end(c *claimant) {
	l.release(c)
	l.countAttempt(c, -1)
	l.order = without(l.order, c)
	l.active = without(l.active, c)
	c.phase = ended
	if c.whole() {
		c.queue.front = nil
		l.staleGang(c.gang)
	} else {
		c.pods[0].claimant = nil
	}
}

// requeue releases a claimant, and has it wait as if it had just come.
func (l *Line) requeue(c *claimant) {
	l.end(c)
	l.again = true
	if c.whole() {
		l.explainToAll(c.queue)
		return
	}
	l.enqueue(c.pods[0], c.queue)
	c.queue.front.hopeAnywhere()
	c.queue.front.mayGather = true
}

const firstPause, longestPause = 100 * time.Millisecond, 10 * time.Second

func backOff(setbacks int) time.Duration { return min(firstPause<<min(setbacks, 10), longestPause) }

// pause releases a claimant whose attempt has failed, for longer each time, so that a fault holds no room in a tight loop.
func (l *Line) pause(c *claimant, failure string) {
	l.release(c)
	l.enter(c, paused, l.now.Add(backOff(c.setbacks)))
	c.setbacks++
	c.failure = failure
	for _, p := range c.pods {
		l.explainTo(p)
	}
}

// retry releases a claimant whose plan has fallen through. The first time it is planned again at once.
func (l *Line) retry(c *claimant) {
	if c.setbacks > 0 {
		l.pause(c, "")
		return
	}
	c.setbacks++
	l.requeue(c)
}
