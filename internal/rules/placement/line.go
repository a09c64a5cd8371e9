package placement

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Config is the scheduler's args, as far as they bear on the line.
type Config struct {
	MaxReportAge     time.Duration
	ReservedPodSlots *int32

	// CPUShare is CPU's weight in a node's score, from 0 to 1. Pack prefers the fullest node to the emptiest.
	CPUShare float64
	Pack     bool
	// NodesToScore is how many of the nodes that fit a pod are compared.
	NodesToScore Sample

	// VictimOrder is nil for a line in which nobody preempts.
	VictimOrder reclaimed.Order
	// NodesToPreemptOn is how many nodes with victims are compared.
	NodesToPreemptOn Sample
	// TakeBackAfter is how long a team waits below its fair share before it preempts its equals. Zero is never.
	TakeBackAfter time.Duration

	// SurveyEvery is the least time between two counts of the room that shares are parts of.
	SurveyEvery time.Duration
	// Quiet leaves out the Notices, for a caller that has nobody to tell.
	Quiet bool
}

// Sample is a part of the cluster's nodes.
type Sample struct{ Percent, AtLeast int }

func (s Sample) of(nodes int) int { return max(nodes*s.Percent/100, s.AtLeast, 1) }

// Line decides which waiting pod is next, on which nodes, and what is kept for whom. docs/concepts/scheduling.md has its rules.
//
// It does no I/O and reads no clock. Its caller tells it of nodes, reports, pods, groups, teams and bounds, asks Next what to do,
// and tells it how each attempt ended. Only Turn, Admits and Score may be called side by side.
type Line struct {
	// Config must not change after the first event.
	Config
	now  time.Time
	tick uint64 // orders pods' arrivals, starts and exits, of which many share an instant

	nodes     []*node // by slot
	byName    map[string]*node
	freeSlots []int
	opened    []*node
	toldTick  uint64 // when the claimants were last told of opened
	cursor    int    // where the next search for a node begins

	pods    map[types.UID]*pod
	doomed  map[*pod]bool
	shapes  map[shapeKey]*shape
	refused map[*shape]bool
	reaches map[string]*reach
	bounds  map[string][]*bound // by namespace

	groups     map[string]*Group
	gangs      map[string]*gang
	staleGangs []*gang
	keepers    []*gang // those that may keep room

	order     []*claimant // those who want room, in no order
	active    []*claimant // those who are not just waiting
	gatherers []*claimant
	trying    int
	again     bool   // a claimant has gone back to its queue since the round began
	cancelled []*pod // assumed members of gangs whose start has failed

	accounts

	nextReview  time.Time
	unexplained bool // the last round left some pods untold
	out         Decisions
}

// NewLine returns an empty line.
func NewLine(config Config) *Line {
	return &Line{
		Config: config, byName: map[string]*node{},
		pods: map[types.UID]*pod{}, doomed: map[*pod]bool{},
		shapes: map[shapeKey]*shape{}, refused: map[*shape]bool{}, reaches: map[string]*reach{}, bounds: map[string][]*bound{},
		groups: map[string]*Group{}, gangs: map[string]*gang{},
		accounts: accounts{namespaces: map[string]*namespace{}, teams: map[string]*team{}},
	}
}

// Decisions is what the line asks of its caller.
type Decisions struct {
	Attempts    []Attempt
	Preemptions []Preemption
	// Cancelled pods are being bound, and must not be. The line asks until it hears that they have Failed.
	Cancelled []Pod
	Notices   []Notice
	// Wake is when to call Next again, if nothing happens before.
	Wake time.Time
}

// Preemption is the pods to evict for one that is nominated for a node.
type Preemption struct {
	Pod     Pod
	Node    string
	Victims []Pod
}

// SetPod takes in a new or changed pod.
func (l *Line) SetPod(latest Pod, now time.Time) {
	l.now = now
	p := l.pods[latest.UID]
	if p == nil {
		l.tick++
		p = &pod{Pod: Pod{UID: latest.UID}, namespace: l.namespace(latest.Namespace), at: l.tick}
		p.namespace.pods++
		l.pods[latest.UID] = p
	}
	if p.assumed && (latest.Node == "" || latest.Expected) {
		p.Object = latest.Object
		l.restate(p, func() { p.Leaving, p.Waits = latest.Leaving, latest.Waits })
		if p.Leaving {
			l.abort(p.start, "a member left")
		}
		return
	}
	bounds := l.boundsOf(&latest)
	l.stopWaitingIfChanged(p, &latest, bounds)
	if latest.Leaving && !p.Leaving {
		p.leavingAt = now
		l.noteLoss(p)
	}
	if p.node != nil && p.node.name != latest.Node {
		l.vacate(p)
	}
	l.abort(p.start, "a member was bound by someone else")
	l.restate(p, func() { p.Pod, p.bounds, p.assumed, p.start = latest, bounds, false, nil })
	l.setGang(p, p.Gang)
	if p.node == nil && p.Node != "" {
		l.settle(p, l.node(p.Node))
	}
	if p.Waits {
		l.wait(p)
	}
	if p.Object != nil && p.Object.Status.NominatedNodeName != "" {
		l.explainTo(p) // the nomination may be an old one
	}
}

// stopWaitingIfChanged takes a pod out of the line if it no longer waits, or no longer as what it was.
func (l *Line) stopWaitingIfChanged(p *pod, latest *Pod, bounds []*bound) {
	if p.shape == nil {
		return
	}
	if latest.Waits {
		if key, _ := keyOf(latest, bounds, p.labelled); key == p.shape.shapeKey {
			return
		}
	}
	l.dequeue(p)
	l.dropShape(p)
}

// wait puts a pod in the line. Which queue a gang's member is in depends on the others, so that is left to refreshGang.
func (l *Line) wait(p *pod) {
	if p.shape == nil {
		key, picky := keyOf(&p.Pod, p.bounds, p.labelled)
		l.takeShape(p, key, picky)
	}
	if p.gang != nil {
		l.staleGang(p.gang)
	} else if p.queue == nil {
		l.enqueue(p, p.shape.queue)
	}
}

// Has reports whether the line knows the pod.
func (l *Line) Has(uid types.UID) bool { return l.pods[uid] != nil }

// RemovePod forgets a pod that has finished or been deleted.
func (l *Line) RemovePod(uid types.UID, now time.Time) {
	l.now = now
	p := l.pods[uid]
	if p == nil {
		return
	}
	l.dequeue(p)
	l.dropShape(p)
	l.abort(p.start, "a member left")
	if p.node != nil {
		if p.Reclaimed() && !p.assumed {
			l.tick++
			p.node.exitTick, p.node.exitTime = l.tick, now
		}
		l.vacate(p)
	}
	p.assumed = false
	l.setGang(p, "")
	delete(l.pods, uid)
	delete(l.doomed, p)
	l.leave(p.namespace)
}

// settle counts a pod on a node.
func (l *Line) settle(p *pod, n *node) {
	l.tick++
	p.node, p.at = n, l.tick
	n.residents = append(n.residents, p)
	l.recount(n)
	l.charge(p, reclaimed.Resources.Add)
	l.staleGang(p.gang)
}

// vacate undoes settle.
func (l *Line) vacate(p *pod) {
	n := p.node
	l.charge(p, reclaimed.Resources.Sub)
	p.node = nil
	n.residents = without(n.residents, p)
	l.recount(n)
	l.liftRefusals(n, func(r *refusal) bool { return r.busy })
	l.open(n)
	l.prune(n)
	l.staleGang(p.gang)
}

// restate changes a pod, and all that is counted from it.
func (l *Line) restate(p *pod, change func()) {
	before := p.Tenant
	l.charge(p, reclaimed.Resources.Sub)
	change()
	l.charge(p, reclaimed.Resources.Add)
	l.staleGang(p.gang)
	if p.node != nil && p.Tenant != before {
		l.recount(p.node)
		l.open(p.node)
	}
}

// Waiting counts the reclaimed pods and the gangs that wait.
func (l *Line) Waiting() (pods, gangs int) {
	for _, s := range l.shapes {
		if s.Reclaimed() {
			pods += s.pods
		}
	}
	for _, g := range l.gangs {
		if len(g.queue.waiting) > 0 {
			gangs++
		}
	}
	return pods, gangs
}
