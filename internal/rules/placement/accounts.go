package placement

import (
	"maps"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const defaultPriority = reclaimed.DefaultPriority

// accounts is the line's count of what each team has, and of what it is due.
type accounts struct {
	grouping   Teams
	namespaces map[string]*namespace // those with a pod
	teams      map[string]*team

	// offered is the room that shares are parts of: what waiting pods could use, and what is lent elsewhere.
	offered    reclaimed.Resources
	surveys    int
	nextSurvey time.Time
	surveyed   bool // since the last event
	weighed    bool // the teams' fair parts are up to date
}

// holding is what a namespace or a team has.
type holding struct {
	lent     reclaimed.Resources // to its pods, or reserved for them
	gathered reclaimed.Resources // the part of lent that is only being gathered
}

type namespace struct {
	holding
	name string
	team *team
	pods int
}

type team struct {
	holding
	name       string
	weight     float64
	namespaces int
	served     time.Time // when one of its pods last started

	waiting reclaimed.Resources // that some nodes could hold
	fair    float64

	owedSince   time.Time
	mayTakeBack bool
}

// SetTeams says which team each namespace is in.
func (l *Line) SetTeams(teams Teams) {
	l.grouping = teams
	for _, ns := range l.namespaces {
		l.leaveTeam(ns)
		l.joinTeam(ns)
	}
}

func (l *Line) namespace(name string) *namespace {
	if l.namespaces[name] == nil {
		l.namespaces[name] = &namespace{name: name}
		l.joinTeam(l.namespaces[name])
	}
	return l.namespaces[name]
}

// leave counts one pod less in the namespace.
func (l *Line) leave(ns *namespace) {
	if ns.pods--; ns.pods == 0 {
		l.leaveTeam(ns)
		delete(l.namespaces, ns.name)
	}
}

func (l *Line) joinTeam(ns *namespace) {
	name := l.grouping.Of(ns.name)
	if l.teams[name] == nil {
		l.teams[name] = &team{name: name}
		if ns.team != nil && ns.team.name == name {
			l.teams[name] = ns.team // with how long it has been owed
		}
	}
	t := l.teams[name]
	ns.team, t.weight = t, l.grouping.Weight(name)
	t.lent, t.gathered = t.lent.Add(ns.lent), t.gathered.Add(ns.gathered)
	t.namespaces++
}

func (l *Line) leaveTeam(ns *namespace) {
	t := ns.team
	t.lent, t.gathered = t.lent.Sub(ns.lent), t.gathered.Sub(ns.gathered)
	if t.namespaces--; t.namespaces == 0 {
		delete(l.teams, t.name)
	}
}

// countable cuts an amount down to more than any node lends. Sums of it cannot saturate, after which they could not be taken apart.
func countable(amount reclaimed.Resources) reclaimed.Resources {
	const largest = 1 << 44
	return reclaimed.Resources{CPU: min(amount.CPU, largest), Memory: min(amount.Memory, largest)}
}

type addOrSub func(sum, amount reclaimed.Resources) reclaimed.Resources

func (l *Line) charge(p *pod, apply addOrSub) {
	if p.node == nil || p.gone() {
		return
	}
	for _, h := range []*holding{&p.namespace.holding, &p.namespace.team.holding} {
		h.lent = apply(h.lent, countable(p.Lent))
	}
}

func (r *row) charge(apply addOrSub) {
	for _, h := range []*holding{&r.namespace.holding, &r.namespace.team.holding} {
		h.lent = apply(h.lent, countable(r.Lent))
		if r.kind == gatheringRow {
			h.gathered = apply(h.gathered, countable(r.Lent))
		}
	}
}

// survey works out the room that shares are parts of. In a large cluster its answer stands for a while.
func (l *Line) survey() {
	if l.surveyed || l.now.Before(l.nextSurvey) {
		return
	}
	l.surveyed, l.nextSurvey = true, l.now.Add(l.rest())
	l.surveys++
	// The smallest of each reach stand for the rest.
	smallest := map[*reach][]*shape{}
	for _, c := range l.order {
		if !l.holdable(c) {
			continue
		}
		for _, p := range c.pods {
			known := smallest[p.shape.reach]
			if p.Reclaimed() && !slices.ContainsFunc(known, func(s *shape) bool { return s == p.shape || s.refusals == nil && s.Lent.Within(p.Lent) }) {
				smallest[p.shape.reach] = append(known, p.shape)
			}
		}
	}
	shapes := slices.Concat(slices.Collect(maps.Values(smallest))...)
	l.offered = reclaimed.Resources{}
	for _, n := range l.nodes {
		l.offered = l.offered.Add(countable(l.usable(n, shapes)))
	}
}

// usable is the node's room that counts for shares. That is its offer, less a remainder which is too small for any pod
// that runs or could run there. If no waiting pod could, it is only what the node has lent.
func (l *Line) usable(n *node, waiting []*shape) reclaimed.Resources {
	smallest, wanted := n.smallest, false
	for _, s := range waiting {
		if (!wanted || !smallest.Within(s.Lent)) && l.couldHold(s, n) {
			smallest, wanted = smallest.Least(s.Lent), true
		}
	}
	if !wanted {
		return n.seenBy(nil).Lent
	}
	room := n.report.Lendable(&n.online)
	free := room.Sub(n.used.Lent)
	if free.CPU < smallest.CPU {
		room.CPU -= free.CPU
	}
	if free.Memory < smallest.Memory {
		room.Memory -= free.Memory
	}
	return room
}

// holdable reports whether some nodes could hold the claimant once other reclaimed pods had ended.
func (l *Line) holdable(c *claimant) bool {
	q := c.queue
	if q.survey == l.surveys && l.surveys > 0 {
		return q.holdable
	}
	members := map[*shape]int{}
	for _, p := range c.pods {
		members[p.shape]++
	}
	seats := 0
	for s, wanted := range members {
		seats += l.vacantSeats(s, wanted)
	}
	q.survey, q.holdable = l.surveys, seats >= c.need
	if c.whole() && q.holdable {
		vacant := plan{line: l, claimant: c, way: byGathering}
		q.holdable = !c.gang.hopeless && vacant.shortOfMinResources() == ""
	}
	return q.holdable
}

// vacantSeats counts how many such pods the nodes could hold, up to the number wanted.
func (l *Line) vacantSeats(s *shape, wanted int) (seats int) {
	for _, n := range l.nodes {
		if !l.couldHold(s, n) {
			continue
		}
		for occupancy := n.online; seats < wanted && l.fit(&s.Tenant, n, &occupancy) == Admitted; occupancy.Add(s.Tenant) {
			seats++
		}
		if seats == wanted {
			break
		}
	}
	return seats
}

// weigh works out the teams' fair parts, from the demand that some nodes could hold.
func (l *Line) weigh() {
	if l.weighed {
		return
	}
	l.weighed = true
	l.survey()
	for _, t := range l.teams {
		t.waiting = reclaimed.Resources{}
	}
	for _, c := range l.order {
		if c.phase != paused && l.holdable(c) {
			c.team().waiting = c.team().waiting.Add(c.unmet())
		}
	}
	for _, g := range l.keepers {
		t := g.queue.namespace.team
		t.waiting = t.waiting.Add(countable(g.wanted).Sub(g.keeps()))
	}
	demands := make(map[string]Demand, len(l.teams))
	for name, t := range l.teams {
		demands[name] = Demand{Weight: t.weight, Lent: t.lent, Waiting: t.waiting}
	}
	fair := FairParts(demands, l.offered)
	for name, t := range l.teams {
		t.fair = fair[name]
	}
}

// unmet is what the claimant, and the pods that it speaks for, want and do not hold.
func (c *claimant) unmet() reclaimed.Resources {
	size := countable(c.size)
	switch {
	case c.phase == seated:
		return reclaimed.Resources{}
	case c.whole():
		for _, spare := range c.pods[min(c.need, len(c.pods)):] {
			size = size.Add(countable(spare.Lent))
		}
	case c.phase == waiting:
		pods := float64(len(c.queue.waiting))
		size = reclaimed.Resources{CPU: reclaimed.Scale(size.CPU, pods), Memory: reclaimed.Scale(size.Memory, pods)}
	}
	return size.Sub(c.held())
}

// standing leaves out what is only being gathered, which the team may never get.
func (l *Line) standing(t *team) Standing {
	l.weigh()
	return Standing{Demand{Weight: t.weight, Lent: t.lent.Sub(t.gathered), Waiting: t.waiting.Add(t.gathered)}, l.offered, t.fair}
}

func (l *Line) othersWait(own *team) bool {
	l.weigh()
	return slices.ContainsFunc(l.order, func(c *claimant) bool { return c.team() != own && c.phase != paused && l.holdable(c) })
}

// withinShare reports whether the claimant's team would have no more than its fair share with it.
func (l *Line) withinShare(c *claimant) bool {
	l.weigh()
	t := c.team()
	return Part(t.lent.Sub(c.held()).Add(c.size), l.offered) <= t.fair+rounding
}

// rank works out what the claimant's priority counts for against other teams.
func (l *Line) rank(c *claimant) {
	c.rank, c.takes = min(c.priority, defaultPriority), false
	if (c.priority > defaultPriority || c.team().mayTakeBack) && l.withinShare(c) {
		c.rank, c.takes = c.priority, c.team().mayTakeBack
	}
}

// noteOwed notes which teams have waited below their fair shares for so long that they may take room back.
func (l *Line) noteOwed() {
	if l.TakeBackAfter == 0 {
		return
	}
	anyAbove := false
	for _, t := range l.teams {
		anyAbove = anyAbove || l.standing(t).Surplus() > 0
	}
	for _, t := range l.teams {
		switch {
		case l.standing(t).Surplus() >= 0:
			t.owedSince = time.Time{}
		case t.owedSince.IsZero():
			t.owedSince = l.now
		}
		t.mayTakeBack = anyAbove && !t.owedSince.IsZero() && l.now.Sub(t.owedSince) >= l.TakeBackAfter
	}
}

// teamsAhead counts the teams that wait for room, and have less share than this one.
func (l *Line) teamsAhead(own *team) (ahead int) {
	if len(l.teams) < 2 {
		return 0
	}
	for _, t := range l.teams {
		ahead += lastIf(l.standing(t).GoesBefore(l.standing(own)))
	}
	return ahead
}

// Account is one team's figures.
type Account struct {
	// Standing's Waiting is that of all its waiting pods. Fair goes by those that some nodes could hold.
	Standing
	WaitingPods  int
	WaitingSince time.Time // zero if none waits
	// TeamsAhead counts the waiting teams to which room goes first, at equal priority.
	TeamsAhead int
}

// Accounts returns those of the teams that have a reclaimed pod.
func (l *Line) Accounts(now time.Time) map[string]Account {
	l.now, l.surveyed, l.weighed, l.nextSurvey = now, false, false, time.Time{}
	l.refreshGangs()
	l.weigh()
	all := map[string]Account{}
	for _, p := range l.pods {
		if !p.Reclaimed() || p.Leaving || p.node == nil && !p.Waits {
			continue
		}
		t := p.namespace.team
		account, known := all[t.name]
		if !known {
			account = Account{Standing: l.standing(t), TeamsAhead: l.teamsAhead(t)}
			account.Waiting = reclaimed.Resources{}
		}
		if p.node == nil {
			account.Waiting = account.Waiting.Add(p.Lent)
			account.WaitingPods++
			if account.WaitingSince.IsZero() || p.Created.Before(account.WaitingSince) {
				account.WaitingSince = p.Created
			}
		}
		all[t.name] = account
	}
	return all
}

// Offered sums the offers of the nodes that lend.
func (l *Line) Offered(now time.Time) (sum reclaimed.Resources) {
	l.now = now
	for _, n := range l.nodes {
		if l.lends(n) {
			sum = sum.Add(n.report.Offered)
		}
	}
	return sum
}
