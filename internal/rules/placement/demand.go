package placement

import (
	"maps"
	"slices"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// survey works out the room that shares are parts of. In a large cluster its answer stands for a while.
func (l *Line) survey() {
	if l.surveyed || l.now.Before(l.nextSurvey) {
		return
	}
	l.surveyed, l.nextSurvey = true, l.now.Add(max(l.rest(len(l.order)), l.SurveyEvery))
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
				known = slices.DeleteFunc(known, func(s *shape) bool {
					return p.shape.refusals == nil && p.Lent.Within(s.Lent) && p.Tolerance >= s.Tolerance && p.Format <= s.Format
				})
				smallest[p.shape.reach] = append(known, p.shape)
			}
		}
	}
	for _, n := range l.nodes {
		n.least, n.wanted = n.smallest, false
	}
	for _, s := range slices.Concat(slices.Collect(maps.Values(smallest))...) {
		for _, n := range l.within(s.reach) {
			if (!n.wanted || !n.least.Within(s.Lent)) && l.couldHold(s, n) {
				n.least, n.wanted = n.least.Least(s.Lent), true
			}
		}
	}
	l.offered, l.pools = reclaimed.Resources{}, map[pool]reclaimed.Resources{}
	for _, n := range l.nodes {
		n.usable = countable(n.usableRoom())
		l.offered = l.offered.Add(n.usable)
	}
}

// usableRoom is the node's room that counts for shares. That is its offer, less a remainder which is too small for any pod
// that runs or could run there. If no waiting pod could, it is only what the node has lent.
func (n *node) usableRoom() reclaimed.Resources {
	if !n.wanted {
		return n.seenBy(nil).Lent
	}
	room := n.report.Lendable(&n.online)
	free := room.Sub(n.used.Lent)
	if free.CPU < n.least.CPU {
		room.CPU -= free.CPU
	}
	if free.Memory < n.least.Memory {
		room.Memory -= free.Memory
	}
	return room
}

// holdable reports whether some nodes could hold the claimant once other reclaimed pods had ended.
func (l *Line) holdable(c *claimant) bool {
	q := c.queue
	if q.stop.bound != nil && c.phase == waiting {
		return false
	}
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
	for _, n := range l.within(s.reach) {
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
	for where, demands := range l.waitingByPool() {
		// Those who wait for the same nodes cannot get more between them than those nodes have.
		room := l.roomOf(where)
		for name, part := range FairParts(demands, room) {
			wanted := demands[name].Waiting
			part /= Part(wanted, room)
			met := reclaimed.Resources{CPU: reclaimed.Scale(wanted.CPU, part), Memory: reclaimed.Scale(wanted.Memory, part)}
			l.teams[name].waiting = l.teams[name].waiting.Add(met)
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

// pool is the nodes that some pods can reach. It names their shape only if other plugins refuse them some of those.
type pool struct {
	reach *reach
	shape *shape
}

// waitingByPool sums the demand that some nodes could hold. A priority below the default gets nothing while a higher one waits.
func (l *Line) waitingByPool() map[pool]map[string]Demand {
	demands, tiers := map[pool]map[string]Demand{}, map[pool]int32{}
	for _, c := range l.order {
		if c.phase == paused || len(c.pods) == 0 || !l.holdable(c) {
			continue
		}
		s := slices.MaxFunc(c.pods, bySize).shape
		where, tier := pool{reach: s.reach}, min(c.priority, defaultPriority)
		if l.refused[s] {
			where.shape = s
		}
		if demands[where] == nil || tier > tiers[where] {
			demands[where], tiers[where] = map[string]Demand{}, tier
		}
		if t := c.team(); tier == tiers[where] {
			demands[where][t.name] = Demand{Weight: t.weight, Waiting: demands[where][t.name].Waiting.Add(c.unmet())}
		}
	}
	return demands
}

func (l *Line) roomOf(where pool) reclaimed.Resources {
	room, known := l.pools[where]
	if known {
		return room
	}
	for _, n := range l.within(where.reach) {
		switch {
		case !l.lends(n):
		case where.shape == nil || where.shape.refusalOn(n) == nil:
			room = room.Add(n.usable)
		case l.couldHold(where.shape, n):
			room = room.Add(where.shape.Lent) // what it waits for there, such as a device, comes free one at a time
		}
	}
	l.pools[where] = room
	return room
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
