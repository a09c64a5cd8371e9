package placement

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Group is a PodGroup, as far as it could be read.
type Group struct {
	podgroup.PodGroup
	Unreadable error
	// Indivisible means that no member may be preempted without all the others.
	Indivisible bool
}

// gang is the pods that name one PodGroup. Until it is whole they are one claimant. After that each is a lone pod.
type gang struct {
	history
	key     string
	members map[*pod]bool
	queue   *queue
	stale   bool

	// As of its last refresh.
	group   *Group // nil if there is none
	live    int    // bound members
	quorum  int    // how many of those it needs to run
	problem string // why no room would help

	// As of its last plan with a judge.
	obstacles []string
	hopeless  bool // no nodes could hold it

	lost      []lostSeat // the oldest first
	kept      []*row
	keptUntil time.Time
	keptStale bool
	wanted    reclaimed.Resources // the rest of its minResources
	allowed   reclaimed.Resources // the part of wanted that its team's share allows
}

// SetGroup takes in a PodGroup under its namespace/name. A nil group removes it.
func (l *Line) SetGroup(key string, group *Group) {
	l.groups[key] = group
	if group == nil {
		delete(l.groups, key)
	}
	l.staleGang(l.gangs[key])
}

// setGang moves a pod to the gang with this key, or out of any.
func (l *Line) setGang(p *pod, key string) {
	if old := p.gang; old != nil && old.key != key {
		l.staleGang(old)
		delete(old.members, p)
		p.gang = nil
		if len(old.members) == 0 {
			l.dropGang(old)
		}
	}
	if key == "" || p.gang != nil {
		return
	}
	if l.gangs[key] == nil {
		g := &gang{key: key, members: map[*pod]bool{}}
		g.queue = &queue{namespace: p.namespace, gang: g}
		l.gangs[key] = g
	}
	p.gang = l.gangs[key]
	p.gang.members[p] = true
	l.staleGang(p.gang)
}

func (l *Line) dropGang(g *gang) {
	if c := g.queue.front; c != nil {
		l.end(c)
	}
	g.kept = l.replaceRows(g.kept, nil)
	l.keepers = without(l.keepers, g)
	l.staleGangs = without(l.staleGangs, g)
	delete(l.gangs, g.key)
}

func (l *Line) staleGang(g *gang) {
	if g != nil && !g.stale {
		g.stale = true
		l.staleGangs = append(l.staleGangs, g)
	}
}

// bound returns the members that have a node and are staying, the oldest first.
func (g *gang) bound() []*pod {
	members := slices.DeleteFunc(slices.Collect(maps.Keys(g.members)), func(p *pod) bool { return p.node == nil || p.Expected || p.gone() })
	slices.SortFunc(members, podsByAge)
	return members
}

func (l *Line) refreshGangs() {
	for len(l.staleGangs) > 0 {
		g := l.staleGangs[0]
		l.staleGangs = l.staleGangs[1:]
		l.refreshGang(g)
		g.stale = false
	}
}

// roll sorts the members that are staying into bound and unbound. Those that wait in the line are also ready.
func (g *gang) roll() (bound, unbound, ready []*pod) {
	for p := range g.members {
		switch {
		case p.gone():
		case p.node != nil && !p.Expected:
			bound = append(bound, p)
		default:
			unbound = append(unbound, p)
		}
		if p.shape != nil {
			ready = append(ready, p)
		}
	}
	return bound, unbound, ready
}

// refreshGang works out how many more members the gang needs, and puts each that waits in the queue that follows from that.
func (l *Line) refreshGang(g *gang) {
	bound, unbound, ready := g.roll()
	unwinding := slices.ContainsFunc(bound, func(p *pod) bool { return p.start != nil && p.start.Failure != "" })
	c := g.queue.front
	starting := unwinding || c != nil && c.phase == seated
	if group := l.groupOf(g, bound, unbound); group != nil || !starting {
		g.group = group // a claimant always has one
	}
	g.live, g.quorum, g.keptStale = len(bound), 0, true
	if g.group != nil {
		g.quorum = reclaimed.Quorum(&g.group.PodGroup, 0)
		if len(g.group.Spec.MinResources) > 0 && !slices.Contains(l.keepers, g) {
			l.keepers = append(l.keepers, g)
		}
	}
	if starting {
		return // the end of its start makes it stale again
	}

	need, problem := g.needs(len(unbound), len(ready))
	slices.SortFunc(ready, podsByAge)
	for _, p := range ready {
		q := g.queue
		if need <= 0 && problem == "" {
			q = p.shape.queue
		}
		if p.queue != q {
			l.dequeue(p)
			l.enqueue(p, q)
		}
	}
	if problem != g.problem {
		g.problem, g.failure = problem, ""
		l.explainToAll(g.queue)
	}
	c = g.queue.front
	if c != nil && (problem != "" || need != c.need) {
		l.end(c)
		c = nil
	}
	if problem == "" && need > 0 {
		l.claimFor(g, c, need, bound)
	}
}

// groupOf returns the gang's PodGroup, or else the one that its members imply, or nil.
func (l *Line) groupOf(g *gang, bound, unbound []*pod) *Group {
	objects := func(pods []*pod) (all []*corev1.Pod) {
		for _, p := range pods {
			if p.Object != nil {
				all = append(all, p.Object)
			}
		}
		return all
	}
	if stored := l.groups[g.key]; stored != nil {
		if !reclaimed.OfEarlierRun(&stored.Status, objects(slices.Concat(bound, unbound))) {
			return stored
		}
		present := *stored
		present.Status = podgroup.PodGroupStatus{}
		return &present
	}
	if implied := reclaimed.ImpliedGroup(objects(bound), objects(unbound)); implied != nil {
		return &Group{PodGroup: *implied}
	}
	return nil
}

// needs returns how many members must be placed together, or why none can be. Members of other schedulers count once they are bound.
func (g *gang) needs(unbound, ready int) (need int, problem string) {
	switch {
	case g.group == nil:
		return 0, "not found"
	case g.group.Unreadable != nil:
		return 0, "cannot be read: " + g.group.Unreadable.Error()
	}
	need = reclaimed.Quorum(&g.group.PodGroup, unbound) - g.live
	for p := range g.members {
		if p.shape != nil && p.shape.fault != "" {
			ready--
		}
	}
	if ready < need {
		return need, fmt.Sprintf("has fewer pods that can be scheduled than its minMember of %d", g.group.Spec.MinMember)
	}
	return need, ""
}

// claimFor brings the gang's claimant up to date, or makes one if c is nil.
func (l *Line) claimFor(g *gang, c *claimant, need int, bound []*pod) {
	if c == nil {
		c = &claimant{queue: g.queue, gang: g, history: &g.history, need: need, mayGather: true}
		g.queue.front = c
		l.order = append(l.order, c)
	}
	c.pods = slices.DeleteFunc(slices.Clone(g.queue.waiting), func(p *pod) bool { return p.shape.fault != "" })
	c.short = slices.ContainsFunc(bound, func(p *pod) bool { return p.Reclaimed() })
	c.priority = lentPriority(c.pods)
	c.since, c.at, c.mayPreempt, c.size = c.pods[0].Created, math.MaxUint64, true, reclaimed.Resources{}
	for i, p := range c.pods {
		c.at = min(c.at, p.at)
		c.mayPreempt = c.mayPreempt && p.MayPreempt // victims go for the sake of every member
		if i < need {
			c.size = c.size.Add(p.Lent)
		}
	}
	c.size = c.size.Add(g.stillToCome(slices.Concat(bound, c.pods[:need])))
	g.queue.survey = 0
	c.hopeAnywhere()
}

// dropMember takes a pod out of its gang's claimant. A plan that counted on it ends.
func (l *Line) dropMember(c *claimant, p *pod) {
	planned := c.rowOf(p) != nil || c.phase == trying && c.attempt.Pod.UID == p.UID
	c.pods = without(c.pods, p)
	if c.phase != paused && (planned || len(c.pods) < c.need) {
		l.requeue(c)
	}
}

// lentPriority is that of the least reclaimed member or, while there is none, the one that they get by default.
func lentPriority(members []*pod) int32 {
	lowest := int32(math.MaxInt32)
	for _, member := range members {
		if member.Reclaimed() {
			lowest = min(lowest, member.Priority)
		}
	}
	if lowest == math.MaxInt32 {
		return defaultPriority
	}
	return lowest
}
