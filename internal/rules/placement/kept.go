package placement

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// seatLife is how long room is kept for a pod that does not exist yet. A Job may wait that long to replace one.
const seatLife = 10 * time.Minute

// lostSeat is the room of a member that was evicted or deleted.
type lostSeat struct {
	seat
	at time.Time
}

func (l *Line) noteLoss(p *pod) {
	if p.gang == nil || p.node == nil || !p.Reclaimed() || !p.doomedAt.IsZero() {
		return // a victim's room is its preemptor's
	}
	p.gang.lost = append(p.gang.lost, lostSeat{seat{Tenant: room(p.Lent, p.Priority), node: p.node}, l.now})
	if !slices.Contains(l.keepers, p.gang) {
		l.keepers = append(l.keepers, p.gang)
	}
}

// room is a Tenant that is no pod.
func room(amount reclaimed.Resources, priority int32) Tenant {
	return Tenant{Lent: amount, Priority: priority, Tolerance: reclaimed.AnyRate}
}

// keepSeats keeps room for started gangs' pods to come: replacements, and the rest of their minResources.
func (l *Line) keepSeats() {
	for _, g := range slices.Clone(l.keepers) {
		if g.keptStale || len(g.kept) > 0 && !l.now.Before(g.keptUntil) || l.allowedTo(g) != g.allowed {
			l.keepFor(g)
		}
	}
}

func (l *Line) keepFor(g *gang) {
	g.keptStale = false
	g.lost = slices.DeleteFunc(g.lost, func(lost lostSeat) bool { return l.now.Sub(lost.at) >= seatLife })
	bound := g.bound()
	var seats []seat
	g.keptUntil, g.wanted = l.now.Add(seatLife), reclaimed.Resources{}
	if until, started := g.startedTill(bound); started && l.now.Before(until) {
		g.keptUntil, g.wanted = until, g.stillToCome(bound)
	}
	if len(bound) > 0 {
		for _, lost := range g.lost[max(len(g.lost)-max(g.quorum-g.live, 0), 0):] {
			seats, g.wanted = append(seats, lost.seat), g.wanted.Sub(lost.Lent)
			if until := lost.at.Add(seatLife); until.Before(g.keptUntil) {
				g.keptUntil = until
			}
		}
	}
	l.weighed = false
	g.allowed = l.allowedTo(g)
	owner := &claimant{queue: g.queue, gang: g, short: true, priority: lentPriority(bound)}
	owner.rank = min(owner.priority, defaultPriority)
	found := plan{line: l, claimant: owner, placed: map[*node][]Tenant{}}
	for _, s := range seats {
		found.placed[s.node] = append(found.placed[s.node], s.Tenant)
	}
	pieces, _ := found.spread(g.allowed, bound)

	var rows []*row
	for _, s := range append(seats, pieces...) {
		rows = append(rows, &row{Tenant: s.Tenant, kind: keptRow, node: s.node, rank: owner.rank, namespace: g.queue.namespace, gang: g})
	}
	g.kept = l.replaceRows(g.kept, rows)
	if len(g.lost) == 0 && g.wanted == (reclaimed.Resources{}) {
		l.keepers = without(l.keepers, g)
	}
}

// startedTill returns until when the gang's minResources hold room, if they do.
func (g *gang) startedTill(bound []*pod) (until time.Time, started bool) {
	if len(bound) == 0 || g.group == nil || g.group.Unreadable != nil || g.group.Status.Succeeded > 0 && g.group.Status.Phase == podgroup.PodGroupRunning {
		return time.Time{}, false
	}
	if c := g.queue.front; c != nil && c.phase == seated {
		return time.Time{}, false // its claimant holds that room
	}
	first := slices.MinFunc(bound, func(a, b *pod) int { return a.Placed.Compare(b.Placed) })
	return first.Placed.Add(seatLife), true
}

// allowedTo cuts what a gang wants kept down to its team's fair share, if other teams wait. A PodGroup's figure takes nothing from them.
func (l *Line) allowedTo(g *gang) reclaimed.Resources {
	t := g.queue.namespace.team
	if g.wanted == (reclaimed.Resources{}) || !l.othersWait(t) {
		return g.wanted
	}
	own := l.standing(t)
	own.Lent = own.Lent.Sub(g.keeps())
	fair := reclaimed.Resources{CPU: reclaimed.Scale(own.Offered.CPU, own.Fair), Memory: reclaimed.Scale(own.Offered.Memory, own.Fair)}
	return g.wanted.Least(fair.Sub(own.Lent))
}

func (g *gang) keeps() (sum reclaimed.Resources) {
	for _, r := range g.kept {
		sum = sum.Add(countable(r.Lent))
	}
	return sum
}

// overstates reports whether a gang would gather more than its team's fair share, for minResources that no pods request.
func (l *Line) overstates(c *claimant) bool {
	if !c.whole() || len(c.gang.group.Spec.MinResources) == 0 {
		return false
	}
	unrequested := c.gang.stillToCome(slices.Concat(c.gang.bound(), c.pods))
	return unrequested != (reclaimed.Resources{}) && l.othersWait(c.team()) && !l.withinShare(c)
}

// stillToCome is the lent part of minResources that these members do not request. Operators sum up their pod templates,
// which still say cpu and memory: what online members do not request of that is meant for reclaimed ones.
func (g *gang) stillToCome(members []*pod) reclaimed.Resources {
	stated := g.group.Spec.MinResources
	if len(stated) == 0 {
		return reclaimed.Resources{}
	}
	var online, lent reclaimed.Resources
	for _, member := range members {
		online, lent = online.Add(member.Online), lent.Add(member.Lent)
	}
	native := reclaimed.FromList(stated).Sub(online)
	return reclaimed.Resources{
		CPU:    cmp.Or(reclaimed.Value(stated[v1alpha1.ResourceMilliCPU]), native.CPU),
		Memory: cmp.Or(reclaimed.Value(stated[v1alpha1.ResourceMemory]), native.Memory),
	}.Sub(lent)
}

// shortOfMinResources names the resource of which the gang asks more than the plan's way can come by, or returns "".
func (p *plan) shortOfMinResources() corev1.ResourceName {
	l, c := p.line, p.claimant
	if len(c.gang.group.Spec.MinResources) == 0 {
		return ""
	}
	online := slices.DeleteFunc(slices.Clone(c.pods), func(member *pod) bool { return member.Reclaimed() })
	missing := c.gang.stillToCome(append(c.gang.bound(), online...))
	var away func(*pod) bool
	switch p.way {
	case inFreeRoom:
	case byPreempting:
		away = p.outranks
	case byGathering:
		away = p.ends
	}
	for _, n := range l.nodes {
		if missing == (reclaimed.Resources{}) {
			break
		}
		missing = missing.Sub(p.free(n, away))
	}
	switch {
	case missing.CPU > 0:
		return v1alpha1.ResourceMilliCPU
	case missing.Memory > 0:
		return v1alpha1.ResourceMemory
	default:
		return ""
	}
}

func (p *plan) free(n *node, away func(*pod) bool) reclaimed.Resources {
	if !p.line.lends(n) {
		return reclaimed.Resources{}
	}
	occupancy := p.occupancy(n, away)
	return n.report.Lendable(&occupancy).Sub(occupancy.Lent)
}

// restOfMinResources returns seats for the part of minResources that the plan's pods do not request.
// What is not free yet is a seat without a node.
func (p *plan) restOfMinResources() []seat {
	g := p.claimant.gang
	if len(g.group.Spec.MinResources) == 0 {
		return nil
	}
	members := g.bound()
	for _, s := range p.seats {
		members = append(members, s.pod)
	}
	amount := g.stillToCome(members)
	pieces, unfound := p.spread(amount, members)
	if p.way == byGathering && unfound != (reclaimed.Resources{}) {
		pieces = append(pieces, seat{lacking: Part(unfound, amount)})
	}
	return pieces
}

// spread takes an amount from the free room, on the roomiest nodes first.
func (p *plan) spread(amount reclaimed.Resources, members []*pod) (pieces []seat, unfound reclaimed.Resources) {
	if amount == (reclaimed.Resources{}) {
		return nil, amount
	}
	var found []scored
	for _, n := range p.line.likelyNodes(amount, members) {
		if free := p.free(n, nil); free.CPU > 0 && free.Memory > 0 {
			found = append(found, scored{n, 1 - Part(amount.Sub(free), amount)})
		}
	}
	slices.SortStableFunc(found, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	for _, one := range found {
		piece := amount.Least(p.free(one.node, nil))
		if piece == (reclaimed.Resources{}) {
			break
		}
		pieces, amount = append(pieces, seat{Tenant: room(piece, p.claimant.priority), node: one.node}), amount.Sub(piece)
	}
	return pieces, amount
}

// yields reports whether the gang may count on what this pod has.
func (p *plan) yields(object *corev1.Pod) bool {
	c, resident := p.claimant, p.line.pods[object.UID]
	return resident == nil || resident.gang == c.gang ||
		p.way == byPreempting && p.outranks(resident) || p.way == byGathering && p.ends(resident)
}

func (p *plan) outranks(resident *pod) bool {
	return resident.Reclaimed() && resident.gang != p.claimant.gang && resident.Priority < p.claimant.rank
}

// likelyNodes guesses where the members to come may run: where a present one may, unless those nodes lend too little,
// as when only a driver exists and is kept to a node pool that does not lend.
func (l *Line) likelyNodes(amount reclaimed.Resources, members []*pod) (likely []*node) {
	model := SelectorOf(members[max(slices.IndexFunc(members, func(m *pod) bool { return m.Reclaimed() }), 0)].Object)
	for _, n := range l.nodes {
		if l.lends(n) && model.RulesOut(n.object) == "" {
			likely, amount = append(likely, n), amount.Sub(n.report.Lendable(&n.online))
		}
	}
	if amount != (reclaimed.Resources{}) {
		return l.nodes
	}
	return likely
}
