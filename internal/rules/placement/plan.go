package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Judge is the say of the scheduler's other plugins in a plan. A plan without one is the line's own estimate.
type Judge interface {
	// Begin starts a new plan, from the cluster as it is.
	Begin()
	// Accepts reports whether the pod could run on the node, beside those placed so far and without these.
	Accepts(pod Pod, node string, without []Pod) bool
	// Prefers picks among nodes that it accepts.
	Prefers(pod Pod, nodes []string) string
	// Place puts the pod on the node, and takes those pods off theirs. It returns when the pod may follow the earlier ones.
	Place(pod Pod, node string, without []Pod) (cue Cue, placed bool)
	// Violations says of each victim whether a disruption budget forbids evicting it after those before it.
	Violations(victims []Pod) []bool
	// Lacks names a resource that is not lent, of which the nodes have less free than is wanted, or returns "".
	// What the pods that yield have counts as free.
	Lacks(wanted corev1.ResourceList, yields func(*corev1.Pod) bool) corev1.ResourceName
	// Obstacles returns the reasons for which it has refused nodes since Begin.
	Obstacles() []string
}

// way is how a plan comes by its room.
type way int

const (
	inFreeRoom way = iota
	byPreempting
	byGathering
)

// seat is room on a node for one pod or, without a pod, for a part of a gang's minResources.
type seat struct {
	Tenant
	pod     *pod
	node    *node
	cue     Cue
	victims []*pod
	lacking float64 // the part of it that is still to come free
}

// plan is a seat for each pod that a claimant needs. A lone pod and a gang are planned alike.
type plan struct {
	line     *Line
	claimant *claimant
	judge    Judge
	way      way
	nodes    []*node
	tightest bool   // it takes the worst node that fits, to leave large spaces for others
	lasting  uint64 // when it gathers, pods that started before this tick are taken to stay

	seats   []seat
	placed  map[*node][]Tenant
	victims map[*pod]bool
	left    map[*shape][]*node // the nodes that may still have free room for a shape
	coming  map[*shape][]*node // and those on which it may wait for room
	ranked  []*node            // those that had room for the last pod, the best first
}

// planNow returns seats in free room or else by preemption, or nil.
func (l *Line) planNow(c *claimant, judge Judge) *plan {
	l.rank(c)
	if found := l.find(plan{claimant: c, judge: judge, way: inFreeRoom}); found != nil {
		return found
	}
	// While its victims are ending, a claimant may move to free room, but it does not preempt again.
	if !l.mayPreempt(c) || c.phase == preempting {
		return nil
	}
	return l.find(plan{claimant: c, judge: judge, way: byPreempting})
}

// find fills in a plan, or returns nil. Packing is hard in general, so for members of different sizes it tries two
// greedy ways: the largest first, each on its best node; then only the smallest, each on its tightest.
// A gang that fits only in some other way waits.
func (l *Line) find(p plan) *plan {
	c := p.claimant
	p.line, p.nodes = l, l.nodes
	if !c.whole() {
		if c.hopes != nil && p.judge == nil && p.way != byGathering {
			p.nodes = c.hopes
		}
		return p.fill(c.pods)
	}
	if len(l.nodes) == 0 || p.shortOfMinResources() != "" {
		return nil
	}
	from := l.cursor % len(l.nodes)
	p.nodes = slices.Concat(l.nodes[from:], l.nodes[:from])
	largestFirst := func(a, b *pod) int { return cmp.Or(byRole(a, b), bySize(b, a)) }
	members := slices.SortedStableFunc(slices.Values(c.pods), largestFirst)
	found := p.fill(members)
	if found == nil && slices.ContainsFunc(members, func(m *pod) bool { return m.Lent != members[0].Lent }) {
		slices.SortStableFunc(members, func(a, b *pod) int { return cmp.Or(byRole(a, b), bySize(a, b)) })
		members = members[:c.need]
		slices.SortStableFunc(members, largestFirst)
		p.tightest = true
		found = p.fill(members)
	}
	if found != nil {
		found.seats = append(found.seats, found.restOfMinResources()...)
	}
	return found
}

// byRole puts an online driver before its workers, whose room it lessens, and a member with an affinity after those that it may be to.
func byRole(a, b *pod) int {
	return cmp.Or(oneIf(a.shape.follows)-oneIf(b.shape.follows), oneIf(a.Reclaimed())-oneIf(b.Reclaimed()), cmp.Compare(b.Priority, a.Priority))
}

func bySize(a, b *pod) int {
	return cmp.Or(cmp.Compare(a.Lent.CPU, b.Lent.CPU), cmp.Compare(a.Lent.Memory, b.Lent.Memory))
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// fill seats members in this order until there are enough. It works on a copy of the plan.
func (p plan) fill(members []*pod) *plan {
	if p.judge != nil {
		p.judge.Begin()
		if p.claimant.whole() && p.judge.Lacks(p.claimant.gang.group.Spec.MinResources, p.yields) != "" {
			return nil
		}
	}
	need := p.claimant.need
	hopeless := map[*shape]bool{}
	for i, member := range members {
		if len(p.seats) == need || len(p.seats)+len(members)-i < need {
			break
		}
		if !hopeless[member.shape] && !p.seat(member) {
			hopeless[member.shape] = true
		}
	}
	if len(p.seats) < need {
		return nil
	}
	return &p
}

func (p *plan) seat(member *pod) bool {
	if stop := p.line.stopOf(member, p.claimant, p.seats); stop.bound != nil {
		p.claimant.queue.stop = stop
		return false
	}
	s := seat{Tenant: member.Tenant, pod: member, node: p.freeNode(member)}
	var away []*pod
	switch {
	case s.node != nil:
	case p.way == byPreempting:
		s.node, s.victims = p.preempt(member)
		away = s.victims
	case p.way == byGathering:
		s.node, s.lacking = p.await(member)
		away = p.ending(s.node)
	}
	if s.node == nil {
		return false
	}
	if p.judge != nil && p.claimant.whole() {
		var placed bool
		if s.cue, placed = p.judge.Place(member.Pod, s.node.name, public(away)); !placed {
			return false
		}
	}
	if p.placed == nil {
		p.placed, p.victims = map[*node][]Tenant{}, map[*pod]bool{}
	}
	p.seats = append(p.seats, s)
	p.placed[s.node] = append(p.placed[s.node], member.Tenant)
	for _, victim := range s.victims {
		p.victims[victim] = true
	}
	// What victims leave over may suit the next member, and a node that one refused for its affinity may suit the next.
	maps.DeleteFunc(p.left, func(other *shape, _ []*node) bool { return len(s.victims) > 0 || p.judge != nil && other.picky })
	return true
}

// occupancy is the node as the plan has left it, and without the residents that are away.
func (p *plan) occupancy(n *node, away func(*pod) bool) Occupancy {
	occupancy := n.used
	if away != nil || len(p.victims) > 0 {
		occupancy = Vacant(n.used.FreeSlots+len(n.residents), 0)
		for _, resident := range n.residents {
			if !p.victims[resident] && (away == nil || !away(resident)) {
				occupancy.Add(resident.Tenant)
			}
		}
	}
	for _, r := range n.rows {
		// A pod that is about to start will end too.
		if ends := p.way == byGathering && away != nil && r.kind != keptRow; !ends && p.claimant.respects(r) {
			occupancy.Add(r.Tenant)
		}
	}
	for _, tenant := range p.placed[n] {
		occupancy.Add(tenant)
	}
	return occupancy
}

// suits reports whether the node is worth a look. Only a judge can tell whether victims would lift another plugin's refusal.
func (p *plan) suits(member *pod, n *node) bool {
	r := member.shape.refusalOn(n)
	return member.shape.reach.has(n) && (r == nil || r.busy && p.judge != nil)
}

func (p *plan) accepts(member *pod, n *node, away []*pod) bool {
	return p.judge == nil || p.judge.Accepts(member.Pod, n.name, public(away))
}

type scored struct {
	node  *node
	score float64
}

// freeNode returns the best of a sample of the nodes that have room for the pod, or nil.
func (p *plan) freeNode(member *pod) *node {
	l := p.line
	nodes, from := p.nodes, l.cursor
	if p.claimant.whole() {
		from = 0
		if left, searched := p.left[member.shape]; searched {
			nodes = left
		}
	}
	var found []scored
	looked := 0
	for enough := l.NodesToScore.of(len(l.nodes)); looked < len(nodes) && len(found) < enough; looked++ {
		n := nodes[(from+looked)%len(nodes)]
		occupancy := p.occupancy(n, nil)
		if l.fit(&member.Tenant, n, &occupancy) == Admitted && member.shape.suits(n) && p.accepts(member, n, nil) {
			found = append(found, scored{n, l.score(&member.Tenant, n, &occupancy, p.claimant) - float64(oneIf(n.shunned))})
		}
	}
	l.cursor = (l.cursor + looked) % max(len(l.nodes), 1)
	slices.SortStableFunc(found, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	p.ranked = make([]*node, len(found))
	for i, one := range found {
		p.ranked[i] = one.node
	}
	if p.claimant.whole() {
		if p.left == nil {
			p.left = map[*shape][]*node{}
		}
		p.left[member.shape] = slices.Concat(nodes[looked:], p.ranked)
	}
	switch {
	case len(found) == 0:
		return nil
	case p.tightest && !l.Pack:
		return p.ranked[len(found)-1]
	case p.judge != nil && member.shape.picky:
		return l.byName[p.judge.Prefers(member.Pod, names(p.ranked))]
	default:
		return p.ranked[0]
	}
}

// score rates a node for a reclaimed pod, from 0 to 1. Room that it would take from another comes last.
func (l *Line) score(pod *Tenant, n *node, occupancy *Occupancy, c *claimant) float64 {
	if slices.ContainsFunc(n.rows, c.overtakes) {
		return 0
	}
	return l.Rate(occupancy.Lent.Add(pod.Lent), n.report.Lendable(occupancy))
}

// Rate is the score of a node that would have so much requested, from 0 to 1.
func (c *Config) Rate(requested, available reclaimed.Resources) float64 {
	full := Fullness(requested, available, c.CPUShare)
	if c.Pack {
		return full
	}
	return 1 - full
}

const (
	// smallCluster is the size up to which kube-scheduler looks at every node.
	smallCluster = 100
	// nodesToTry leaves other plugins a choice, at a small part of what it costs them to look at every node.
	nodesToTry = 8
)

// shortlist returns the nodes on which a lone pod is to be tried, or nil for all.
func (p *plan) shortlist() []string {
	l, c := p.line, p.claimant
	switch {
	case len(l.nodes) <= smallCluster:
		return nil
	case !c.picky():
		return names(p.ranked[:min(len(p.ranked), nodesToTry)])
	case c.queue.probed && len(p.ranked) < l.NodesToScore.of(len(l.nodes)):
		return names(p.ranked) // there are no others
	default:
		return nil
	}
}

func names(nodes []*node) []string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.name
	}
	return all
}
