package placement

import (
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
	pools      map[pool]reclaimed.Resources // the parts of it that pods can reach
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
	if p.node == nil {
		return
	}
	for _, b := range p.bounds {
		b.used = apply(b.used, countable(p.Lent))
	}
	if p.gone() {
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

// surcharge is a report's Overuse, as it has been charged.
type surcharge struct {
	namespace *namespace
	amount    reclaimed.Resources
}

// chargeOveruse has a team's share count what its pods hold, where that is more than they are lent. It ends with their stay on the node.
func (n *node) chargeOveruse() {
	charge := func(apply addOrSub) {
		for _, s := range n.surcharges {
			s.namespace.lent, s.namespace.team.lent = apply(s.namespace.lent, s.amount), apply(s.namespace.team.lent, s.amount)
		}
	}
	charge(reclaimed.Resources.Sub)
	n.surcharges = n.surcharges[:0]
	for _, over := range n.report.Overuse {
		if over.Memory == 0 {
			break
		}
		if at := slices.IndexFunc(n.residents, func(p *pod) bool { return p.Reclaimed() && p.Namespace == over.Namespace }); at >= 0 {
			n.surcharges = append(n.surcharges, surcharge{n.residents[at].namespace, countable(reclaimed.Resources{Memory: over.Memory})})
		}
	}
	charge(reclaimed.Resources.Add)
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
