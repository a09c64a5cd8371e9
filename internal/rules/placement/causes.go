package placement

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// remindEvery is half of the hour for which the API server keeps an event.
	remindEvery = 30 * time.Minute
	// Explaining looks at so many nodes, which takes some milliseconds, and then leaves the line to others for a while.
	nodesToExplain = 100_000
	explainingRest = 10 * time.Millisecond
)

// Notice says why a pod waits.
type Notice struct {
	Pod Pod
	// Node is the one that it is nominated for, if any.
	Node    string
	Message string
	// Reasons are the causes that Message names. A pod that was told one of them has nothing to learn, so that
	// a node which joins, or a seat which frees, does not rewrite the status of a whole backlog.
	Reasons []string
	// Reminder means that an event is due even so.
	Reminder bool
}

// Holds reports whether a pod that has this message need not be told again.
func (n *Notice) Holds(told string) bool {
	return slices.ContainsFunc(n.Reasons, func(reason string) bool { return strings.Contains(told, reason) })
}

func (l *Line) explainTo(p *pod) {
	q := p.queue
	if q == nil || l.Quiet {
		return
	}
	if q.untold == nil {
		q.untold = map[*pod]bool{}
	}
	q.untold[p] = true
}

func (l *Line) explainToAll(q *queue) {
	for _, p := range q.waiting {
		l.explainTo(p)
	}
}

// explain tells the pods that have come to wait why they do. Now and then it looks whether the others' causes still hold.
func (l *Line) explain() {
	if l.Quiet {
		return
	}
	const rests = 30
	period, left := max(reviewEvery, rests*l.rest(len(l.order))), nodesToExplain
	l.unexplained = false
	look := func(q *queue) {
		switch {
		case len(q.untold) == 0 && (len(q.waiting) == 0 || l.now.Sub(q.explained) < min(period, remindEvery)) || l.undecided(q):
		case left > 0:
			left -= len(l.nodes)
			l.explainQueue(q)
		case len(q.untold) > 0:
			l.unexplained = true
		}
	}
	for _, s := range l.shapes {
		look(s.queue)
	}
	for _, g := range l.gangs {
		look(g.queue)
	}
}

// undecided reports whether the queue's pods may be about to have room, or to learn what else they lack.
func (l *Line) undecided(q *queue) bool {
	c := q.front
	return q.trying > 0 || c != nil && (c.phase == seated || c.phase == waiting && (c.hopeful && !l.now.Before(c.notBefore) || !q.probed))
}

func (l *Line) explainQueue(q *queue) {
	remind := !q.explained.IsZero() && l.now.Sub(q.reminded) >= remindEvery
	if remind || q.explained.IsZero() {
		q.reminded = l.now
	}
	q.explained = l.now
	common := l.causeOf(q)
	if remind || !slices.Equal(common.Reasons, q.reasons) {
		l.explainToAll(q)
	}
	q.reasons = common.Reasons
	for _, p := range slices.SortedFunc(maps.Keys(q.untold), podsByAge) {
		notice := l.noticeTo(p, common)
		notice.Reminder = remind
		if notice.Message != "" {
			l.out.Notices = append(l.out.Notices, notice)
		}
	}
	q.untold = nil
}

// noticeTo adds what is so of one pod to what is so of its queue.
func (l *Line) noticeTo(p *pod, notice Notice) Notice {
	c, subject := p.claimant, "It"
	if g := p.queue.gang; g != nil {
		c, subject = p.queue.front, fmt.Sprintf("PodGroup %q", g.key)
	}
	switch {
	case p.shape.fault != "":
		notice = plainly(p.shape.fault)
	case c == nil:
	case c.phase == preempting:
		notice = plainly(subject + " is waiting for the pods that it preempted to end")
		if own := c.rowOf(p); own != nil {
			notice.Node = own.node.name
		}
	case c.phase == paused && c.failure != "":
		notice = plainly(subject + " will try again: " + c.failure)
	}
	notice.Pod = p.Pod
	return notice
}

func plainly(message string) Notice { return Notice{Message: message, Reasons: []string{message}} }

func (l *Line) causeOf(q *queue) Notice {
	if q.gang != nil {
		return l.causeOfGang(q.gang)
	}
	c := q.front
	if c == nil && len(q.waiting) > 0 {
		return plainly(q.shape.fault)
	}
	if q.stop.bound != nil {
		return plainly("It " + q.stop.cause())
	}
	counts, reasons := l.countNodes(q.shape, c)
	if counts[Admitted.String()] > 0 {
		return Notice{}
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[reason], reason))
	}
	if len(parts) == 0 {
		return plainly("no nodes available to schedule pods")
	}
	message := fmt.Sprintf("0/%d nodes are available: %s.", total(counts), strings.Join(parts, ", "))
	if c != nil {
		message += l.turnOf(c)
	}
	return Notice{Message: message, Reasons: reasons}
}

func total(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// countNodes counts the nodes by why each does not take the shape. The reasons that matter are those of the nodes that it suits.
func (l *Line) countNodes(s *shape, c *claimant) (counts map[string]int, matter []string) {
	counts = map[string]int{}
	var refusals [Refusals]int
	for _, n := range l.within(s.reach) {
		if r := s.refusalOn(n); r != nil {
			counts[r.reason]++
		} else {
			refusals[l.refusalOf(&s.Tenant, n, c)]++
		}
	}
	for v := cordoned; v < verdicts; v++ {
		if count := s.reach.counts[v]; count > 0 {
			counts[v.cause()] += count
		}
	}
	for _, r := range s.refusals {
		matter = append(matter, r.reason)
	}
	for refusal, count := range refusals {
		if count > 0 {
			counts[Refusal(refusal).String()] = count
			matter = append(matter, Refusal(refusal).String())
		}
	}
	if refusals[KeptForOthers] > 0 {
		matter = append(matter, ShortOfCPU.String(), ShortOfMemory.String()) // the same shortage, a moment earlier
	}
	// A node that has just joined is about to report.
	if len(matter) == 0 || len(matter) == 1 && refusals[NoReport] > 0 {
		matter = slices.Sorted(maps.Keys(counts))
	}
	return counts, matter
}

func (l *Line) causeOfGang(g *gang) Notice {
	c, subject := g.queue.front, fmt.Sprintf("PodGroup %q ", g.key)
	if g.problem != "" {
		return plainly(subject + g.problem)
	}
	if c == nil || len(c.pods) == 0 {
		return Notice{}
	}
	if stop := g.queue.stop; stop.bound != nil {
		return plainly(subject + stop.cause())
	}
	now := plan{line: l, claimant: c}
	if short := now.shortOfMinResources(); short != "" {
		return plainly(fmt.Sprintf("%sneeds more %s for its minResources than the nodes offer", subject, short))
	}
	headline := fmt.Sprintf("%shas no room for its minMember of %d pods", subject, g.group.Spec.MinMember)
	if len(g.obstacles) > 0 {
		return Notice{Message: headline + ": " + strings.Join(g.obstacles, ", "), Reasons: g.obstacles}
	}
	largest := slices.MaxFunc(c.pods, bySize)
	counts, _ := l.countNodes(largest.shape, c)
	if counts[Admitted.String()] > 0 {
		delete(counts, Admitted.String())
		counts["node(s) had room for too few of them"]++
	}
	return Notice{Message: headline + ": " + strings.Join(slices.Sorted(maps.Keys(counts)), ", ") + "." + l.turnOf(c), Reasons: []string{headline}}
}

// turnOf says so if room that comes free would go to other teams first.
func (l *Line) turnOf(c *claimant) string {
	if l.teamsAhead(c) == 0 {
		return ""
	}
	own := l.standing(c.team()).against(l.wholeOffer())
	return fmt.Sprintf(" It is waiting for its turn: team %q has about %s%% of the offer and a fair share of %s%%, and teams with less go first.",
		c.team().name, roughly(Part(own.Lent, own.Offered)), roughly(own.Fair))
}

// roughly writes a percentage in coarse steps, since the message stays while the figures move.
func roughly(part float64) string {
	const step = 5
	if percent := 100 * part; percent < 2*step {
		return fmt.Sprint(math.Round(10*percent) / 10)
	}
	return fmt.Sprint(step * math.Round(100*part/step))
}
