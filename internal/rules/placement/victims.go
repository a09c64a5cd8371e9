package placement

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// nominationLife outlasts any usual grace period. After it the claimant is planned afresh.
	nominationLife = 10 * time.Minute
	// evictionLag is how long a victim may take to be seen terminating.
	evictionLag = 30 * time.Second

	freeRounds = 3 // how often a pod may preempt before it has to pause
	firstBrake = 30 * time.Second
	// LongestBrake is the most that a Brake holds a pod back.
	LongestBrake = 10 * time.Minute
)

// Brake slows a pod that preempts again and again and never binds. Schedulers do not see each other's nominations,
// so another one may fill the freed room with the victim's replacement, each time.
type Brake struct {
	rounds int
	// Until is when the pod may preempt again.
	Until time.Time
}

// Count notes one more preemption.
func (b *Brake) Count(now time.Time) {
	b.rounds++
	if beyond := b.rounds - freeRounds; beyond >= 0 {
		b.Until = now.Add(min(firstBrake<<min(beyond, 10), LongestBrake))
	}
}

func (l *Line) mayPreempt(c *claimant) bool {
	return l.VictimOrder != nil && c.mayPreempt && (!l.now.Before(c.brake.Until) || c.preempted)
}

// mayPreemptOn is a quick test that is true of every node on which the member has a victim.
func (l *Line) mayPreemptOn(c *claimant, member *pod, n *node) bool {
	switch lowest := n.used.LowestPriority; {
	case !l.mayPreempt(c):
		return false
	case !member.Reclaimed() || lowest < c.priority:
		return true
	default:
		return lowest < math.MaxInt32 && (c.takes || c.rank > defaultPriority || c.preempted)
	}
}

// loss is what preempting on one node would cost.
type loss struct {
	node    *node
	victims []*pod

	violations  int
	topPriority int32
	brokenGangs int
	surplus     float64 // of the poorest other team that loses a pod
	evicted     int     // the victims that are not ending already
	dearest     reclaimed.Pod
}

// preempt returns the node on which room for the member costs least, and the victims.
func (p *plan) preempt(member *pod) (*node, []*pod) {
	l := p.line
	enough := l.NodesToPreemptOn.of(len(l.nodes))
	if p.judge == nil {
		enough = 1 // the plan will be made again, with one
	}
	var losses []loss
	// Room that is coming free already costs nothing, so those nodes are looked at first.
	for _, clearing := range []bool{true, false} {
		for _, n := range p.nodes {
			if len(losses) >= enough {
				break
			}
			if !l.mayPreemptOn(p.claimant, member, n) || !p.suits(member, n) || l.fit(&member.Tenant, n, &n.online) != Admitted ||
				slices.ContainsFunc(n.residents, (*pod).gone) != clearing {
				continue
			}
			if victims := p.victimsOn(member, n, member.shape.picky); len(victims) > 0 {
				losses = append(losses, p.lossOf(n, victims))
			}
		}
	}
	slices.SortStableFunc(losses, p.compareLosses)
	for _, least := range losses {
		if p.accepts(member, least.node, least.victims) {
			return least.node, least.victims
		}
		if victims := p.victimsOn(member, least.node, true); len(victims) > 0 {
			return least.node, victims
		}
	}
	return nil, nil
}

func (p *plan) compareLosses(a, b loss) int {
	order := p.line.VictimOrder
	byPriority := 0
	if order[0] == v1alpha1.VictimByPriority {
		byPriority = cmp.Compare(a.topPriority, b.topPriority)
	}
	return cmp.Or(
		cmp.Compare(min(a.evicted, 1), min(b.evicted, 1)),
		cmp.Compare(a.violations, b.violations),
		byPriority,
		cmp.Compare(a.brokenGangs, b.brokenGangs),
		cmp.Compare(b.surplus, a.surplus),
		cmp.Compare(a.evicted, b.evicted),
		order.Compare(b.dearest, a.dearest),
	)
}

func (p *plan) lossOf(n *node, victims []*pod) loss {
	cost := loss{node: n, victims: victims, topPriority: math.MinInt32, surplus: math.Inf(1)}
	evicted := slices.DeleteFunc(slices.Clone(victims), (*pod).gone)
	spare := p.spareMembers(evicted)
	for i, victim := range evicted {
		cost.topPriority = max(cost.topPriority, victim.Priority)
		if i == 0 || p.line.VictimOrder.Compare(victim.victim(), cost.dearest) < 0 {
			cost.dearest = victim.victim()
		}
		if team := victim.namespace.team; team != p.claimant.team() {
			cost.surplus = min(cost.surplus, p.standing(team).Surplus())
		}
		if victim.gang != nil {
			spare[victim.Gang]--
			cost.brokenGangs += oneIf(spare[victim.Gang] == -1)
		}
	}
	for _, violates := range p.violations(evicted) {
		cost.violations += oneIf(violates)
	}
	cost.evicted = len(evicted)
	return cost
}

func (p *plan) violations(victims []*pod) []bool {
	if p.judge == nil {
		return make([]bool, len(victims))
	}
	return p.judge.Violations(public(victims))
}

// victimsOn returns as few victims as make room on the node, or none. As kube-scheduler does, it takes all that it may,
// and then spares each that it can, from the dearest on. It asks the judge at each step only if thorough.
func (p *plan) victimsOn(member *pod, n *node, thorough bool) (victims []*pod) {
	stakes := p.takeable(member, n)
	if len(stakes) == 0 {
		return nil
	}
	away := map[*pod]bool{}
	for _, stake := range stakes {
		for _, resident := range stake {
			away[resident] = true
		}
	}
	fits := func(occupancy *Occupancy, taken ...[]*pod) bool {
		return p.line.fit(&member.Tenant, n, occupancy) == Admitted && (!thorough || p.accepts(member, n, slices.Concat(taken...)))
	}
	occupancy := p.occupancy(n, func(resident *pod) bool { return away[resident] })
	if !fits(&occupancy, stakes...) {
		return nil
	}
	for i, stake := range slices.Backward(stakes) {
		// A gang's spare member is also in the stake that is its whole gang.
		stake = slices.DeleteFunc(stake, func(resident *pod) bool { return slices.Contains(victims, resident) })
		spared, others := occupancy, slices.Concat(stakes[:i]...)
		for _, resident := range stake {
			if resident.node == n && !slices.Contains(others, resident) {
				spared.Add(resident.Tenant)
			}
		}
		if fits(&spared, others, victims) {
			occupancy = spared
		} else {
			victims = append(victims, stake...)
		}
	}
	return victims
}

// takeable returns the stakes that the member may take on the node, the cheapest first. A stake is one pod, or a whole gang.
func (p *plan) takeable(member *pod, n *node) (stakes [][]*pod) {
	c := p.claimant
	var outranked, peers []*pod
	for _, resident := range n.residents {
		stuck := resident.Leaving && p.line.now.Sub(resident.leavingAt) >= nominationLife
		if stuck || p.victims[resident] || resident.Expected || resident.start != nil || c.gang != nil && resident.gang == c.gang {
			continue
		}
		priority := c.rank
		switch {
		case !member.Reclaimed():
			priority = member.Priority
		case !resident.Reclaimed():
			continue
		case resident.namespace.team == c.team():
			priority = c.priority
		}
		// Above its fair share, a team's priority counts for no more than the default.
		lowered := min(resident.Priority, defaultPriority)
		peer := member.Reclaimed() && resident.namespace.team != c.team() && (lowered < c.rank || lowered == c.rank && c.takes)
		switch {
		case resident.gone() && (resident.Priority < priority || peer || c.preempted):
			stakes = append(stakes, []*pod{resident})
		case resident.gone():
		case resident.Priority < priority:
			outranked = append(outranked, resident)
		case peer:
			peers = append(peers, resident)
		}
	}
	for _, victim := range p.inVictimOrder(outranked) {
		if !victim.gang.indivisible() {
			stakes = append(stakes, []*pod{victim})
		} else if all := p.remaining(victim.gang); !member.Reclaimed() || !slices.ContainsFunc(all, func(m *pod) bool { return !m.Reclaimed() }) {
			stakes = append(stakes, all)
		}
	}
	return append(stakes, p.takeBack(p.inVictimOrder(peers))...)
}

func (g *gang) indivisible() bool { return g != nil && g.group != nil && g.group.Indivisible }

// remaining returns the gang's bound members that the plan has not taken.
func (p *plan) remaining(g *gang) []*pod {
	return slices.DeleteFunc(g.bound(), func(member *pod) bool { return p.victims[member] })
}

// inVictimOrder sorts pods as they are taken. Those that a disruption budget protects come last.
func (p *plan) inVictimOrder(pods []*pod) []*pod {
	if len(pods) < 2 {
		return pods
	}
	described, byUID := make([]reclaimed.Pod, len(pods)), make(map[types.UID]*pod, len(pods))
	for i, one := range pods {
		described[i], byUID[one.UID] = one.victim(), one
	}
	for i, victim := range p.line.VictimOrder.Victims(described, p.spareMembers(pods)) {
		pods[i] = byUID[victim.UID]
	}
	var free, protected []*pod
	for i, violates := range p.violations(pods) {
		if violates {
			protected = append(protected, pods[i])
		} else {
			free = append(free, pods[i])
		}
	}
	return append(free, protected...)
}

// spareMembers says how many members each of these pods' gangs can still lose. One that is broken already can lose all.
func (p *plan) spareMembers(pods []*pod) reclaimed.SpareMembers {
	spare := reclaimed.SpareMembers{}
	for _, one := range pods {
		if _, known := spare[one.Gang]; known || one.gang == nil {
			continue
		}
		left := one.gang.live - one.gang.quorum
		for victim := range p.victims {
			left -= oneIf(victim.gang == one.gang && !victim.gone())
		}
		if one.gang.indivisible() {
			left = 0
		} else if left < 0 {
			left = one.gang.live
		}
		spare[one.Gang] = left
	}
	return spare
}

// takeBack picks among other teams' pods of the claimant's own priority. A gang that would break is costed and taken whole.
func (p *plan) takeBack(peers []*pod) (taken [][]*pod) {
	var stakes []Stake
	spare, members, standings := p.spareMembers(peers), map[types.UID][]*pod{}, map[string]Standing{}
	for _, peer := range peers {
		lost := []*pod{peer}
		if peer.gang != nil {
			spare[peer.Gang]--
			if spare[peer.Gang] < -1 {
				continue
			}
			if spare[peer.Gang] == -1 {
				lost = slices.DeleteFunc(p.remaining(peer.gang), func(member *pod) bool { return !member.Reclaimed() })
			}
		}
		team := peer.namespace.team
		stake := Stake{UID: peer.UID, Team: team.name}
		for _, member := range lost {
			stake.Loss = stake.Loss.Add(member.Lent)
		}
		stakes, members[peer.UID] = append(stakes, stake), lost
		if _, known := standings[team.name]; !known {
			standings[team.name] = p.standing(team)
		}
	}
	for _, stake := range TakeBack(stakes, standings) {
		taken = append(taken, members[stake.UID])
	}
	return taken
}

// standing is a team's, without the plan's victims so far.
func (p *plan) standing(t *team) Standing {
	standing := p.line.standing(t)
	for victim := range p.victims {
		if victim.namespace.team == t && !victim.gone() {
			standing.Lent = standing.Lent.Sub(victim.Lent)
		}
	}
	return standing
}

// nominate holds a plan's seats while its victims end. They leave their teams' shares at once, or the next
// preemptor would take the same surplus again.
func (l *Line) nominate(c *claimant, found *plan) {
	l.stopGathering(c)
	l.reserve(c, nominationRow, found.seats)
	l.enter(c, preempting, l.now.Add(nominationLife))
	c.preempted, c.hopeful, c.hopes = true, false, nil
	if c.whole() && c.picky() {
		c.notBefore = l.now.Add(firstPause)
	}
	evicts := false
	for _, s := range found.seats {
		if s.pod == nil {
			continue
		}
		evicted := slices.DeleteFunc(slices.Clone(s.victims), (*pod).gone)
		for _, victim := range evicted {
			l.restate(victim, func() { victim.doomedAt = l.now })
			l.doomed[victim], evicts = true, true
		}
		l.out.Preemptions = append(l.out.Preemptions, Preemption{Pod: s.pod.Pod, Node: s.node.name, Victims: public(evicted)})
	}
	if evicts {
		c.brake.Count(l.now)
	}
	for _, p := range c.pods {
		l.explainTo(p)
	}
}

// nominationHolds reports whether the claimant still has victims to wait for, and would then fit.
func (l *Line) nominationHolds(c *claimant) bool {
	// It may have to wait for other preemptors' victims too, since their rows lie on the same room.
	if !slices.ContainsFunc(c.rows, func(r *row) bool { return slices.ContainsFunc(r.node.residents, (*pod).gone) }) {
		return c.hopeful // it is about to be planned
	}
	after := plan{line: l, claimant: c, placed: map[*node][]Tenant{}}
	for _, r := range c.rows {
		if r.pod == nil {
			continue
		}
		// A turn may lie on pods that are not its victims yet, so the node cannot be judged until that turn has ended.
		if slices.ContainsFunc(r.node.rows, func(other *row) bool { return other.kind == turnRow && other.claimant.phase == trying }) {
			continue
		}
		occupancy := after.occupancy(r.node, (*pod).gone)
		if !r.pod.shape.reach.has(r.node) || l.fit(&r.Tenant, r.node, &occupancy) != Admitted {
			return false
		}
		after.placed[r.node] = append(after.placed[r.node], r.Tenant)
	}
	return true
}

// spareSurvivors counts again the victims whose eviction never came about.
func (l *Line) spareSurvivors() {
	for victim := range l.doomed {
		if l.now.Sub(victim.doomedAt) >= evictionLag {
			l.restate(victim, func() { victim.doomedAt = time.Time{} })
			delete(l.doomed, victim)
		}
	}
}

// SpareMembers says how many members a gang can lose and stay whole.
func (l *Line) SpareMembers(key string) int {
	l.refreshGangs()
	if g := l.gangs[key]; g != nil {
		return g.live - g.quorum
	}
	return 0
}
