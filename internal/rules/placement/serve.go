package placement

import (
	"cmp"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// attemptsAtOnce keeps the scheduler busy, and still lets a newcomer go before the rest of a burst.
	attemptsAtOnce = 32
	// probesAtOnce is few, since an attempt that finds room waits behind them.
	probesAtOnce = 2
	// attemptLife ends a turn whose attempt never comes.
	attemptLife = 10 * time.Second
	// reviewEvery is how often the line looks at what changes with time alone.
	reviewEvery = time.Second
	// A round that frees room is followed by another, but other events get their turn after so many.
	roundsAtOnce = 8
)

// Next gives out the room that there is, and returns what to do about that and about the attempts that have ended.
func (l *Line) Next(now time.Time) Decisions {
	l.now, l.surveyed, l.weighed = now, false, false
	l.expire()
	if !now.Before(l.nextReview) {
		l.nextReview = now.Add(max(reviewEvery, l.rest(len(l.order))))
		l.review()
	}
	for range roundsAtOnce {
		l.again = false
		l.refreshGangs()
		l.keepSeats()
		l.spreadNews()
		l.serve()
		if !l.unsettled() {
			break
		}
	}
	l.explain()
	l.cancelled = slices.DeleteFunc(l.cancelled, func(p *pod) bool { return !p.assumed })
	out := l.out
	l.out = Decisions{}
	out.Cancelled, out.Wake = public(l.cancelled), l.wake()
	return out
}

// unsettled reports whether the last round left room or claimants that it had not looked at.
func (l *Line) unsettled() bool { return l.again || len(l.opened)+len(l.staleGangs) > 0 }

// rest is the time between two passes of so many claimants over all nodes, which keeps them to a few percent of a core.
func (l *Line) rest(claimants int) time.Duration {
	const free = 10_000
	if pairs := claimants * len(l.nodes); pairs > free {
		return time.Duration(pairs) * time.Microsecond
	}
	return 0
}

func (l *Line) wake() time.Time {
	if l.unsettled() {
		return l.now
	}
	wake := l.nextReview
	if l.unexplained {
		wake = l.now.Add(explainingRest)
	}
	for _, c := range l.active {
		if c.until.Before(wake) {
			wake = c.until
		}
	}
	for _, c := range l.order {
		if c.hopeful && c.notBefore.After(l.now) && c.notBefore.Before(wake) {
			wake = c.notBefore
		}
	}
	return wake
}

// expire ends each phase whose time is up.
func (l *Line) expire() {
	for _, c := range slices.Clone(l.active) {
		if l.now.Before(c.until) {
			continue
		}
		switch c.phase {
		case trying:
			l.pause(c, "its turn passed before it was tried")
		case seated:
			l.abort(c.start, "its members took longer than scheduleTimeoutSeconds")
		case gathering:
			l.lapse(c)
		case preempting, paused:
			l.requeue(c)
		case waiting, ended:
		}
	}
}

// review looks at what no event announces: refusals that lapse, victims that stay, and shares that allow a preemption.
func (l *Line) review() {
	for s := range l.refused {
		if !l.now.Before(s.askAgain) {
			l.forgetRefusals(s)
		}
	}
	l.spareSurvivors()
	l.noteOwed()
	for _, g := range l.keepers {
		g.keptStale = true
	}
	for _, c := range l.order {
		if c.mayPreempt && l.VictimOrder != nil && (c.priority > defaultPriority || c.team().mayTakeBack || c.brake.rounds >= freeRounds) {
			c.hopeAnywhere()
		}
	}
}

// spreadNews shows the nodes that have opened to each claimant. This is all that a report or an exit costs a backlog.
func (l *Line) spreadNews() {
	free := make([]reclaimed.Resources, len(l.opened))
	for i, n := range l.opened {
		free[i] = n.report.Lendable(&n.used).Sub(n.used.Lent)
	}
	for _, c := range l.order {
		l.liftStop(c)
		if c.hopeful && c.hopes == nil && c.mayGather {
			continue
		}
		l.rank(c)
		// Most of a backlog has only free room left to hear of, and is too large for it.
		needsFreeRoom := !c.whole() && !l.mayPreempt(c)
		for i, n := range l.opened {
			if !needsFreeRoom || c.size.Within(free[i]) || !c.mayGather && n.exitTick > l.toldTick {
				l.tellOf(c, n)
			}
		}
	}
	for _, n := range l.opened {
		n.opened = false
	}
	l.opened = l.opened[:0]
	l.toldTick = l.tick
}

func (l *Line) tellOf(c *claimant, n *node) {
	var last *shape
	for _, p := range c.pods {
		if p.shape == last || p.shape == nil {
			continue
		}
		last = p.shape
		if !p.shape.suits(n) || l.fit(&p.Tenant, n, &n.online) != Admitted {
			continue
		}
		c.mayGather = c.mayGather || n.exitTick > l.toldTick
		if occupancy := n.seenBy(c); l.fit(&p.Tenant, n, &occupancy) != Admitted && !l.mayPreemptOn(c, p, n) {
			continue
		}
		switch {
		case c.whole(), len(c.hopes) > len(l.nodes):
			c.hopeAnywhere()
		case !c.hopeful || c.hopes != nil:
			c.hopeful, c.hopes = true, append(c.hopes, n)
		}
		return
	}
}

// asks reports whether the claimant has a reason to be looked at.
func (c *claimant) asks() bool {
	switch c.phase {
	case waiting:
		return c.hopeful || !c.queue.probed
	case preempting, gathering:
		return true
	default:
		return false
	}
}

// serve goes through the claimants in their order, and gives each what it can have.
func (l *Line) serve() {
	if !slices.ContainsFunc(l.order, (*claimant).asks) {
		return
	}
	turns := l.newTurns()
	var passed []*claimant // those who did not fit, and might gather
	for c := turns.next(); c != nil && l.trying < attemptsAtOnce && !l.again; c = turns.next() {
		if c.phase == ended {
			continue
		}
		found := l.planAhead(c)
		if found != nil && l.gatherBefore(&passed, found) {
			if l.again {
				return // one who has lost its gathering may be ahead of this one
			}
			found = l.planNow(c, nil)
		}
		if found == nil {
			l.passOver(c)
			if c.phase == waiting && c.mayGather {
				passed = append(passed, c)
			}
			continue
		}
		l.grant(c, found)
		if successor := c.queue.front; successor != nil && successor != c && !turns.has(successor) {
			turns.add(successor)
		}
	}
}

// planAhead returns where the claimant could go now, as far as the line can tell by itself, or nil.
func (l *Line) planAhead(c *claimant) *plan {
	if !c.hopeful || l.now.Before(c.notBefore) {
		return nil
	}
	return l.planNow(c, nil)
}

// passOver deals with a claimant that does not fit.
func (l *Line) passOver(c *claimant) {
	if c.hopeful && !l.now.Before(c.notBefore) {
		c.hopeful, c.hopes = false, nil
		if c.whole() {
			c.notBefore = l.now.Add(l.rest(len(l.gangs)))
		}
	}
	switch {
	case c.phase == preempting:
		if !l.nominationHolds(c) {
			l.retry(c)
		}
	case c.phase == gathering:
		l.keepGathering(c)
	case c.queue.probed:
	case !c.picky():
		c.queue.probed = true
	case l.trying < probesAtOnce:
		// Without room too, so that the pod learns its real cause and its team is not owed room that it could not use.
		l.ask(c, Attempt{Plan: c.whole()})
	}
}

// grant gives a claimant its turn. It holds the plan's room until the attempt has ended.
func (l *Line) grant(c *claimant, found *plan) {
	c.queue.stop = stop{}
	attempt := Attempt{Plan: c.whole() || len(found.victims) > 0 && !c.picky()}
	if !c.whole() && len(found.victims) == 0 {
		attempt.Nodes = found.shortlist()
	}
	// Only other plugins can tell whether a picky gang fits, so it keeps the rows that it has until they have.
	if len(c.rows) == 0 || !c.whole() || !c.picky() {
		l.reserve(c, turnRow, found.seats)
	}
	l.ask(c, attempt)
}

func (l *Line) ask(c *claimant, attempt Attempt) {
	attempt.Pod = c.pods[c.setbacks%len(c.pods)].Pod // the last member to speak for a gang may be what failed
	c.attempt = attempt
	c.queue.probed = c.queue.probed || attempt.Nodes == nil || !c.picky()
	l.enter(c, trying, l.now.Add(attemptLife))
	l.out.Attempts = append(l.out.Attempts, attempt)
}

// turns yields claimants in the line's one order: each team's first, and among those by priority, share and age.
type turns struct {
	line   *Line
	byTeam map[*team][]*claimant
	teams  []*team // by their first claimants
	served *team   // its share may have changed, so it is not in teams
	// asking counts those to come who ask. Nobody after the last of them could take room.
	asking int
}

func (l *Line) newTurns() *turns {
	t := &turns{line: l, byTeam: map[*team][]*claimant{}}
	// Those who might gather matter only if someone might take room.
	contested := slices.ContainsFunc(l.order, func(c *claimant) bool { return c.hopeful && c.asks() })
	for _, c := range l.order {
		if c.asks() || contested && c.phase == waiting && c.mayGather {
			t.byTeam[c.team()] = append(t.byTeam[c.team()], c)
			t.count(c)
		}
	}
	for team, claimants := range t.byTeam {
		slices.SortFunc(claimants, withinTeam)
		l.rank(claimants[0])
		t.teams = append(t.teams, team)
	}
	slices.SortFunc(t.teams, t.compare)
	return t
}

func (t *turns) count(c *claimant) {
	c.asked = c.asks()
	t.asking += oneIf(c.asked)
}

func (t *turns) compare(a, b *team) int {
	first, other := t.byTeam[a][0], t.byTeam[b][0]
	return cmp.Or(cmp.Compare(other.rank, first.rank), cmp.Compare(other.precedence(), first.precedence()), t.line.byShare(first, other))
}

// byShare is negative if a goes before b, when both have the same priority. What is kept for a claimant does not count against it.
func (l *Line) byShare(a, b *claimant) int {
	if a.team() == b.team() {
		return byAge(a, b)
	}
	l.survey()
	share := func(c *claimant) float64 { return Part(c.team().lent.Sub(c.held()), l.offered) / c.team().weight }
	if order := cmp.Compare(share(a), share(b)); order != 0 {
		return order
	}
	// A team's wait begins anew when one of its pods starts, so that an old backlog wins no ties.
	since := func(c *claimant) time.Time {
		return slices.MaxFunc([]time.Time{c.since, c.team().served}, time.Time.Compare)
	}
	return cmp.Or(since(a).Compare(since(b)), byAge(a, b))
}

func (t *turns) next() *claimant {
	if t.asking == 0 {
		return nil
	}
	if waiting := t.byTeam[t.served]; len(waiting) > 0 {
		t.line.rank(waiting[0])
		at, _ := slices.BinarySearchFunc(t.teams, t.served, t.compare)
		t.teams = slices.Insert(t.teams, at, t.served)
	}
	if len(t.teams) == 0 {
		return nil
	}
	t.served, t.teams = t.teams[0], t.teams[1:]
	first := t.byTeam[t.served][0]
	t.byTeam[t.served] = t.byTeam[t.served][1:]
	t.asking -= oneIf(first.asked)
	return first
}

func (t *turns) has(c *claimant) bool { return slices.Contains(t.byTeam[c.team()], c) }

// add takes in a claimant of the team that was just served.
func (t *turns) add(c *claimant) {
	at, _ := slices.BinarySearchFunc(t.byTeam[t.served], c, withinTeam)
	t.byTeam[t.served] = slices.Insert(t.byTeam[t.served], at, c)
	t.count(c)
}
