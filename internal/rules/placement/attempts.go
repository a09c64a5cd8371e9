package placement

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// refusalLife is how long other plugins' refusals stand without news. It is kube-scheduler's own period.
	refusalLife = 5 * time.Minute
	// defaultSeatingTime is a PodGroup's scheduleTimeoutSeconds.
	defaultSeatingTime = time.Minute
	// preparingTime outlasts kube-scheduler's own wait for volumes.
	preparingTime = 15 * time.Minute
)

// Attempt is a pod's turn in the scheduler. It must end with Assume, Refused or Failed, or it lapses.
type Attempt struct {
	Pod Pod
	// Nodes are those to try, the best first. Nil means all.
	Nodes []string
	// Plan means that the pod cannot go anywhere yet: call Refused, so that its victims or its gang's seats are chosen.
	Plan bool
}

// Cue says when a gang's member may go to its seat.
type Cue int

// The cues, in the order in which they come.
const (
	AtOnce Cue = iota
	// AfterPlaces is once the members before it have their nodes, since its affinity may be to them.
	AfterPlaces
	// AfterClaims is once the others' volumes and devices are ready, since it shares one that is still to be made.
	AfterClaims
)

// Start is a gang on its way to its seats. No member binds until all are ready to.
type Start struct {
	// Decided is closed when all members may bind or, with a Failure, none.
	Decided chan struct{}
	Failure string

	claimant                  *claimant // nil once decided
	seats                     []seat
	quorum                    int // of members that are bound or seated
	called, assumed, prepared int
}

// claimantOf returns the claimant for which the pod is being tried, or nil.
func (l *Line) claimantOf(uid types.UID) (*pod, *claimant) {
	p := l.pods[uid]
	if p == nil || p.queue == nil {
		return p, nil
	}
	c := p.claimant
	if p.queue.gang != nil {
		c = p.queue.front
	}
	if c != nil && (c.phase == trying && c.attempt.Pod.UID == uid || c.phase == seated && c.start.calls(p) != nil) {
		return p, c
	}
	return p, nil
}

// calls returns the seat to which the member has been called, or nil.
func (s *Start) calls(member *pod) *seat {
	if at := slices.IndexFunc(s.seats[:s.called], func(one seat) bool { return one.pod == member }); at >= 0 {
		return &s.seats[at]
	}
	return nil
}

// Turn returns the pod's attempt, if it has one.
func (l *Line) Turn(uid types.UID) (attempt Attempt, has bool) {
	switch p, c := l.claimantOf(uid); {
	case c == nil:
		return Attempt{}, false
	case c.phase == seated:
		return Attempt{Pod: p.Pod, Nodes: []string{c.start.calls(p).node.name}}, true
	default:
		return c.attempt, true
	}
}

// Fellows returns the waiting pods that are placed together with this one, itself included.
func (l *Line) Fellows(uid types.UID) []Pod {
	if _, c := l.claimantOf(uid); c != nil {
		return public(c.pods)
	}
	return nil
}

// Admits applies the admission rule to a pod that is being tried, beside the room that is reserved for others.
func (l *Line) Admits(uid types.UID, pod *Tenant, node string) Refusal {
	n := l.byName[node]
	if n == nil {
		return NoReport
	}
	p, c := l.claimantOf(uid)
	if c != nil && c.phase == seated && c.start.calls(p).node != n {
		return KeptForOthers
	}
	if p != nil && l.stopOf(p, c, nil).bound != nil {
		return PastQuota
	}
	return l.refusalOf(pod, n, c)
}

// Score rates a node for a reclaimed pod that is being tried, from 0 to 1.
func (l *Line) Score(uid types.UID, pod *Tenant, node string) float64 {
	n := l.byName[node]
	if n == nil {
		return 0
	}
	_, c := l.claimantOf(uid)
	// The pod of a turn may yet go to any node, so its row would skew the scores, and kube-scheduler keeps them for the next pods.
	occupancy := n.used
	for _, r := range n.rows {
		if r.kind != turnRow && c.respects(r) {
			occupancy.Add(r.Tenant)
		}
	}
	return l.score(pod, n, &occupancy, c)
}

// Assume counts a pod on the node to which it is being bound, until SetPod confirms that or Failed undoes it.
// It returns the Start that the pod must wait for, if any.
func (l *Line) Assume(uid types.UID, node string, now time.Time) *Start {
	l.now = now
	p, c := l.claimantOf(uid)
	if p == nil || p.node != nil && !p.Expected {
		return nil
	}
	if p.node != nil {
		l.vacate(p)
	}
	n := l.node(node)
	if c != nil {
		if own := c.rowOf(p); own != nil && own.node == n {
			// The pod takes its row's place, so no room opens.
			n.rows, c.rows = without(n.rows, own), without(c.rows, own)
			own.charge(reclaimed.Resources.Sub)
		}
		p.shape.refused = 0
		c.queue.lapses = 0
		c.team().served = now
	}
	if c != nil && c.phase == seated {
		p.start = c.start
		c.pods = without(c.pods, p)
	}
	l.dequeue(p)
	l.dropShape(p)
	p.assumed, p.Expected, p.Placed = true, false, now
	l.settle(p, n)
	if p.start != nil {
		p.start.assumed++
		l.call(p.start)
	}
	return p.start
}

// Prepared notes that a member of a Start has its volumes and devices.
func (l *Line) Prepared(start *Start, now time.Time) {
	l.now = now
	c := start.claimant
	if c == nil {
		return
	}
	start.prepared++
	if start.prepared < len(start.seats) {
		l.call(start)
		return
	}
	if len(c.gang.bound()) < start.quorum {
		l.abort(start, "a member left")
		return
	}
	start.claimant = nil
	close(start.Decided)
	c.gang.history = history{}
	l.end(c)
}

// call gives their attempts to the members whose cue has come.
func (l *Line) call(start *Start) {
	for ; start.called < len(start.seats); start.called++ {
		next := start.seats[start.called]
		before := slices.IndexFunc(start.seats, func(s seat) bool { return s.cue == AfterClaims })
		if next.cue == AfterPlaces && start.assumed < start.called || next.cue == AfterClaims && start.prepared < before {
			return
		}
		l.out.Attempts = append(l.out.Attempts, Attempt{Pod: next.pod.Pod, Nodes: []string{next.node.name}})
	}
	if start.assumed == len(start.seats) {
		start.claimant.until = l.now.Add(preparingTime)
	}
}

// abort ends a start, which may be nil or decided, with none of its members bound.
func (l *Line) abort(start *Start, reason string) {
	if start == nil || start.claimant == nil {
		return
	}
	c := start.claimant
	start.claimant, start.Failure = nil, cmp.Or(reason, "a member lost its place")
	close(start.Decided)
	for _, s := range start.seats {
		if s.pod.assumed {
			l.cancelled = append(l.cancelled, s.pod)
		}
	}
	l.pause(c, start.Failure)
	l.staleGang(c.gang)
}

// Failed ends an attempt, a preemption or a binding that went wrong, and passes its room on.
func (l *Line) Failed(uid types.UID, failure string, now time.Time) {
	l.now = now
	p, c := l.claimantOf(uid)
	switch {
	case p == nil:
	case p.assumed:
		l.unassume(p, failure)
	case c != nil && c.phase == seated:
		l.abort(c.start, failure)
	case c != nil:
		l.pause(c, failure)
	case p.queue != nil:
		l.failedOutOfTurn(p, failure)
	}
}

func (l *Line) failedOutOfTurn(p *pod, failure string) {
	switch c := cmp.Or(p.claimant, p.queue.front); {
	case c == nil:
	case c.phase == preempting:
		l.pause(c, failure)
	case c.phase == paused && c.failure == "":
		c.failure = failure // the cause of a failed binding is known only after its room is given back
		l.explainTo(p)
	}
}

func (l *Line) unassume(p *pod, failure string) {
	l.abort(p.start, failure)
	l.vacate(p)
	p.assumed, p.start, p.Expected = false, nil, false
	if !p.Waits {
		return
	}
	l.wait(p)
	l.refreshGangs()
	if p.queue == nil {
		return
	}
	if p.queue.gang != nil {
		if c := p.queue.front; c != nil && c.phase == waiting {
			l.pause(c, failure)
		}
		return
	}
	c := p.queue.front
	if c == nil || c.pods[0] != p {
		c = loneClaimant(p)
		l.order = append(l.order, c)
	}
	l.pause(c, failure)
}

// NodeRefusal is why another plugin refused a node.
type NodeRefusal struct {
	Node, Reason string
	// Busy means that it may suit the pod once another has left it.
	Busy bool
	// ByLabels means that other pods' affinities have judged the pod's labels.
	ByLabels bool
}

// Refused ends an attempt that found no node, and plans what comes next with the judge: victims, or a gang's seats.
func (l *Line) Refused(uid types.UID, refusals []NodeRefusal, judge Judge, now time.Time) {
	l.now, l.surveyed, l.weighed = now, false, false
	l.refreshGangs()
	p, c := l.claimantOf(uid)
	switch {
	case c == nil:
	case c.phase == seated:
		l.abort(c.start, "a member no longer fits")
	case c.whole():
		l.planGang(c, judge)
	case !p.labelled && slices.ContainsFunc(refusals, func(one NodeRefusal) bool { return one.ByLabels }):
		// This says nothing of the others of its shape, so it is tried again with those that have its labels.
		p.labelled = true
		l.dequeue(p)
		l.dropShape(p)
		l.wait(p)
	default:
		p.listens = true
		l.planLone(c, judge, l.noteRefusals(p.shape, refusals, c.attempt.Nodes == nil && !c.attempt.Plan))
	}
}

func (l *Line) planLone(c *claimant, judge Judge, learned bool) {
	probe := len(c.rows) == 0
	l.rank(c)
	var found *plan
	if l.mayPreempt(c) && !probe {
		found = l.find(plan{claimant: c, judge: judge, way: byPreempting})
	}
	switch {
	case found != nil && len(found.victims) > 0:
		l.nominate(c, found)
		return
	case learned || probe:
		l.requeue(c)
		return
	case found != nil && c.setbacks < freeRounds:
		c.setbacks++ // room has come free since its turn began
		l.grant(c, found)
		return
	}
	if c.attempt.Plan {
		c.pods[0].shape.picky = true // so that its next attempt hears all plugins on all nodes
	}
	l.pause(c, "")
}

func (l *Line) planGang(c *claimant, judge Judge) {
	g, probe := c.gang, len(c.rows) == 0
	found := l.planNow(c, judge)
	g.obstacles, g.hopeless, g.failure = nil, false, ""
	if found != nil && len(found.victims) > 0 {
		l.nominate(c, found)
		return
	}
	if found != nil {
		l.seatGang(c, found)
		return
	}
	g.obstacles = judge.Obstacles()
	for _, p := range c.pods {
		p.shape.picky = p.shape.picky || len(g.obstacles) > 0
		l.explainTo(p)
	}
	c.hopeful, c.notBefore, c.preempted = false, l.now.Add(firstPause), false
	if c.gathering != nil && l.gatherOn(c, judge) {
		return
	}
	l.release(c)
	if !probe && l.rivalOf(c) == nil && l.beginGathering(c, judge) {
		return
	}
	if l.find(plan{claimant: c, judge: judge, way: byGathering}) == nil && len(judge.Obstacles()) > 0 {
		g.hopeless, g.obstacles = true, judge.Obstacles()
	}
	if probe {
		l.requeue(c)
	} else {
		l.pause(c, "")
	}
}

func (l *Line) seatGang(c *claimant, found *plan) {
	l.stopGathering(c)
	l.reserve(c, turnRow, found.seats)
	timeout := defaultSeatingTime
	if seconds := c.gang.group.Spec.ScheduleTimeoutSeconds; seconds != nil && *seconds > 0 {
		timeout = time.Duration(*seconds) * time.Second
	}
	l.enter(c, seated, l.now.Add(timeout))
	c.preempted = false
	c.start = &Start{Decided: make(chan struct{}), claimant: c, quorum: c.gang.live + c.need, seats: slices.DeleteFunc(found.seats, func(s seat) bool { return s.pod == nil })}
	slices.SortStableFunc(c.start.seats, func(a, b seat) int { return cmp.Compare(a.cue, b.cue) })
	l.call(c.start)
}

// noteRefusals remembers them for all pods of the shape, and reports whether any was new.
func (l *Line) noteRefusals(s *shape, refusals []NodeRefusal, ofAllNodes bool) (learned bool) {
	refusals = slices.DeleteFunc(refusals, func(one NodeRefusal) bool { return l.byName[one.Node] == nil || !s.reach.has(l.byName[one.Node]) })
	learned = slices.ContainsFunc(refusals, func(one NodeRefusal) bool { return s.refusalOn(l.byName[one.Node]) == nil })
	if ofAllNodes {
		s.refusals = nil
	}
	for _, one := range refusals {
		n := l.byName[one.Node]
		if s.refusalOn(n) != nil {
			continue
		}
		at := slices.IndexFunc(s.refusals, func(r *refusal) bool { return r.reason == one.Reason && r.busy == one.Busy })
		if at < 0 {
			at, s.refusals = len(s.refusals), append(s.refusals, &refusal{reason: one.Reason, busy: one.Busy})
		}
		s.refusals[at].nodes.SetBit(&s.refusals[at].nodes, n.slot, 1)
	}
	if len(refusals) > 0 {
		if !l.refused[s] {
			s.askAgain = l.now.Add(refusalLife)
		}
		s.picky, s.askAfter, l.refused[s] = true, l.now.Add(backOff(s.refused)), true
		s.refused++
	}
	s.queue.survey = 0
	return learned
}

// News tells of a change that may lift other plugins' refusals of the pod, such as a volume that has been made.
func (l *Line) News(uid types.UID, now time.Time) {
	l.now = now
	p := l.pods[uid]
	if p == nil || !l.refused[p.shape] {
		return
	}
	if now.Before(p.shape.askAfter) {
		p.shape.askAgain = p.shape.askAfter
	} else {
		l.forgetRefusals(p.shape)
	}
}

// forgetRefusals has the shape tried on all nodes again. Its pods keep their reasons until that attempt has ended.
func (l *Line) forgetRefusals(s *shape) {
	delete(l.refused, s)
	for _, r := range s.refusals {
		r.nodes.SetInt64(0)
	}
	s.queue.probed = false
	if c := s.queue.front; c != nil {
		c.hopeAnywhere()
	}
}
