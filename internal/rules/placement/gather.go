package placement

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// firstPatience is how long a claimant gathers without coming nearer, since the pods in its way may never end. It then
// stands back for as long. Both double each time, so it outlasts any pod that does end, and wastes half the time at most.
const firstPatience = 30 * time.Minute

// gatheringState is how a claimant's gathering has gone.
type gatheringState struct {
	nearest float64 // the least that it has lacked, in seats
	// When it last came nearer.
	tick uint64
	time time.Time
	// lasting is the plan's. stay is how long it must stand still before it moves, which doubles so that it settles somewhere.
	lasting uint64
	stay    time.Duration
}

func (q *queue) patience() time.Duration { return firstPatience << min(q.lapses, 6) }

// moving reports whether room is really coming free on the node: a reclaimed pod has left it while the claimant waited.
func (l *Line) moving(n *node, c *claimant) bool {
	return n.exitTick > c.at && l.now.Sub(n.exitTime) < c.queue.patience()
}

// ending returns the residents that a gathering waits for. The node may be nil.
func (p *plan) ending(n *node) []*pod {
	if n == nil || p.judge == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.residents), func(resident *pod) bool { return !p.ends(resident) })
}

func (p *plan) ends(resident *pod) bool {
	return resident.Reclaimed() && (resident.at > p.lasting || resident.gone()) && (resident.gang == nil || resident.gang != p.claimant.gang)
}

// lacking is the part of the member's request that the node does not have free.
func (p *plan) lacking(member *pod, n *node) float64 {
	const least = 0.01 // for a node that lacks only a slot, or room within a tolerance
	occupancy := p.occupancy(n, nil)
	free := n.report.Lendable(&occupancy).Sub(occupancy.Lent)
	return max(Part(member.Lent.Sub(free), member.Lent), least)
}

// await returns the node on which the member is nearest to having room, of those on which pods end, or else of the others.
func (p *plan) await(member *pod) (*node, float64) {
	l, c := p.line, p.claimant
	nodes, sorted := p.coming[member.shape]
	if !sorted {
		nodes = p.nearestFirst(member)
		if p.coming == nil {
			p.coming = map[*shape][]*node{}
		}
	}
	for len(nodes) > 0 {
		n := nodes[0]
		nodes = nodes[1:]
		occupancy := p.occupancy(n, p.ends)
		if l.fit(&member.Tenant, n, &occupancy) != Admitted || !p.accepts(member, n, p.ending(n)) {
			continue
		}
		// A second seat there lacks everything, so it comes after the other nodes of its kind.
		at := len(nodes)
		if l.moving(n, c) {
			at, _ = slices.BinarySearchFunc(nodes, n, func(other, _ *node) int { return 1 - 2*oneIf(l.moving(other, c)) })
		}
		p.coming[member.shape] = slices.Insert(nodes, at, n)
		return n, p.lacking(member, n)
	}
	p.coming[member.shape] = nil
	return nil, 0
}

func (p *plan) nearestFirst(member *pod) []*node {
	l, c := p.line, p.claimant
	var found []scored
	for _, n := range l.within(member.shape.reach) {
		if !p.suits(member, n) || l.fit(&member.Tenant, n, &n.online) != Admitted {
			continue
		}
		const still, elsewhere = 2, 1e-6
		distance := p.lacking(member, n)
		if !l.moving(n, c) {
			distance += still
		}
		if !slices.ContainsFunc(n.rows, func(r *row) bool { return r.claimant == c }) {
			distance += elsewhere
		}
		found = append(found, scored{n, distance})
	}
	slices.SortFunc(found, func(a, b scored) int {
		return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.node.slot, b.node.slot))
	})
	nodes := make([]*node, len(found))
	for i, one := range found {
		nodes[i] = one.node
	}
	return nodes
}

func (p *plan) totalLacking() (sum float64) {
	for _, s := range p.seats {
		sum += s.lacking
	}
	return sum
}

// gatherBefore is called when a later claimant is about to take room. It lets the first of those that were passed over
// gather, if that could use the same nodes, and reports whether one has begun to. So room is kept only when it would be lost.
func (l *Line) gatherBefore(passed *[]*claimant, taking *plan) (began bool) {
	for i := 0; i < len(*passed); i++ {
		c := (*passed)[i]
		if c.phase != waiting || !slices.ContainsFunc(taking.seats, func(s seat) bool { return l.couldUse(c, s.node) }) {
			continue
		}
		*passed = slices.Delete(*passed, i, i+1)
		i--
		rival := l.rivalOf(c)
		if rival != nil && l.byShare(c, rival) < 0 {
			*passed = nil // it is next to gather, and needs the nodes clear of other gatherings
			return began
		}
		if rival != nil || c.picky() && !c.queue.probed {
			continue
		}
		c.mayGather = false
		if l.beginGathering(c, nil) {
			began = true
		}
	}
	return began
}

// couldUse reports whether the node could hold one of the claimant's pods.
func (l *Line) couldUse(c *claimant, n *node) bool {
	return slices.ContainsFunc(c.pods, func(p *pod) bool { return p.Reclaimed() && l.couldHold(p.shape, n) })
}

// rivalOf returns one who gathers on nodes that the claimant could use, and does not yield to it. Two would hold each other up.
func (l *Line) rivalOf(c *claimant) *claimant {
	for _, other := range l.gatherers {
		if other != c && slices.ContainsFunc(other.rows, func(r *row) bool { return c.respects(r) && l.couldUse(c, r.node) }) {
			return other
		}
	}
	return nil
}

// beginGathering reports whether the claimant has found room that is coming free. Only a lone pod or a gang that waits is asked.
func (l *Line) beginGathering(c *claimant, judge Judge) bool {
	if l.now.Before(c.queue.standBack) || l.overstates(c) {
		return false
	}
	found := l.find(plan{claimant: c, judge: judge, way: byGathering})
	if found == nil || !slices.ContainsFunc(found.seats, func(s seat) bool { return s.node != nil && l.moving(s.node, c) }) {
		return false
	}
	for _, other := range slices.Clone(l.gatherers) {
		if other.phase == gathering && slices.ContainsFunc(other.rows, func(r *row) bool { return l.couldUse(c, r.node) }) {
			l.requeue(other)
		}
	}
	c.gathering = &gatheringState{nearest: math.Inf(1)}
	l.gatherers = append(l.gatherers, c)
	l.holdSeats(c, found)
	if judge == nil && c.whole() && c.picky() {
		l.ask(c, Attempt{Plan: true})
	}
	return true
}

// keepGathering looks again at a gathering when a pod has left, or one of its nodes has closed.
func (l *Line) keepGathering(c *claimant) {
	sound := !slices.ContainsFunc(c.rows, func(r *row) bool { return r.pod != nil && !l.couldHold(r.pod.shape, r.node) })
	if sound && !c.mayGather {
		return
	}
	c.mayGather = false
	if c.whole() && c.picky() {
		l.ask(c, Attempt{Plan: true})
	} else if !l.gatherOn(c, nil) {
		l.retry(c)
	}
}

// gatherOn plans a gathering afresh, and reports whether it goes on. If it has come no nearer, while other nodes have
// turned over so much that it would have its room had it waited there, it moves to those.
func (l *Line) gatherOn(c *claimant, judge Judge) bool {
	g := c.gathering
	beside := func(lasting uint64) *plan {
		return l.find(plan{claimant: c, judge: judge, way: byGathering, lasting: lasting})
	}
	found := beside(g.lasting)
	if found == nil && g.lasting > 0 {
		g.lasting = 0
		found = beside(0)
	}
	if found == nil || l.overstates(c) {
		return false
	}
	if stood := l.now.Sub(g.time); found.totalLacking() >= g.nearest && stood >= g.stay {
		if better := beside(g.tick); better != nil && better.totalLacking() > 0 && !better.within(c.rows) {
			found = better
			g.lasting, g.stay, g.nearest = g.tick, 2*stood, math.Inf(1)
		}
	}
	l.holdSeats(c, found)
	return true
}

// within reports whether the plan waits for no room but on the nodes of these rows, and for no more seats there.
func (p *plan) within(rows []*row) bool {
	held := map[*node]int{}
	for _, r := range rows {
		held[r.node]++
	}
	return !slices.ContainsFunc(p.seats, func(s seat) bool {
		held[s.node]--
		return s.pod != nil && s.lacking > 0 && held[s.node] < 0
	})
}

// holdSeats keeps the seats that are free, and those on which room is coming free.
func (l *Line) holdSeats(c *claimant, found *plan) {
	g := c.gathering
	if lacking := found.totalLacking(); lacking < g.nearest {
		g.nearest, g.tick, g.time = lacking, l.tick, l.now
	}
	l.reserve(c, gatheringRow, slices.DeleteFunc(found.seats, func(s seat) bool { return s.node == nil || s.lacking > 0 && !l.moving(s.node, c) }))
	l.enter(c, gathering, g.time.Add(c.queue.patience()))
}

func (l *Line) stopGathering(c *claimant) {
	c.gathering = nil
	l.gatherers = without(l.gatherers, c)
}

// lapse ends a gathering that has come no nearer for too long.
func (l *Line) lapse(c *claimant) {
	c.queue.standBack = l.now.Add(c.queue.patience())
	c.queue.lapses++
	l.requeue(c)
}
