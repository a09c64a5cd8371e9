package placement

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

type node struct {
	name   string
	slot   int          // in Line.nodes, and in every set of nodes
	object *corev1.Node // nil while only a report or a pod names it
	report Report
	// shunned means that a taint asks pods to go elsewhere if they can.
	shunned bool

	residents  []*pod
	used       Occupancy           // by the residents
	online     Occupancy           // by those that are not reclaimed
	smallest   reclaimed.Resources // the least CPU and memory that a reclaimed resident requests
	rows       []*row
	surcharges []surcharge

	// As of the last survey.
	wanted bool                // a waiting pod could run there
	least  reclaimed.Resources // smallest, with those pods
	usable reclaimed.Resources // for shares

	opened   bool      // it is in Line.opened
	exitTick uint64    // when a reclaimed pod last left it
	exitTime time.Time // the same by the clock
}

func (l *Line) node(name string) *node {
	if n := l.byName[name]; n != nil {
		return n
	}
	n := &node{name: name, slot: len(l.nodes)}
	if last := len(l.freeSlots) - 1; last >= 0 {
		n.slot, l.freeSlots = l.freeSlots[last], l.freeSlots[:last]
		l.nodes[n.slot] = n
	} else {
		l.nodes = append(l.nodes, n)
	}
	l.byName[name] = n
	l.recount(n)
	return n
}

// SetNode takes in a new or changed Node, and returns whether it may admit other pods than before.
func (l *Line) SetNode(object *corev1.Node) (changed bool) {
	n := l.node(object.Name)
	before := n.object
	n.object = object
	if before != nil && equality.Semantic.DeepEqual(before.Status.Allocatable, object.Status.Allocatable) &&
		equality.Semantic.DeepEqual(before.Spec, object.Spec) && equality.Semantic.DeepEqual(before.Labels, object.Labels) {
		return false
	}
	n.shunned = slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule })
	l.judgeAgain(n)
	l.liftRefusals(n, func(*refusal) bool { return true })
	l.recount(n)
	l.open(n)
	return true
}

// RemoveNode forgets a Node.
func (l *Line) RemoveNode(name string) {
	if n := l.byName[name]; n != nil {
		n.object = nil
		l.judgeAgain(n)
		l.prune(n)
	}
}

// SetReport takes in a node's report, and returns whether the node may admit more than before. The zero Report removes one.
func (l *Line) SetReport(name string, report Report, now time.Time) (grew bool) {
	n, freshSince := l.node(name), now.Add(-l.MaxReportAge)
	old := n.report
	n.report = report
	n.chargeOveruse()
	if report.Closed(freshSince) != Admitted {
		l.prune(n)
		return false
	}
	grew = old.Closed(freshSince) != Admitted ||
		!report.Offered.Within(old.Offered) || !report.OnlineRequests.Within(old.OnlineRequests) ||
		report.Offered.CPU-report.StretchedCPU > old.Offered.CPU-old.StretchedCPU ||
		report.CPUBudget > old.CPUBudget || report.MaxRate > old.MaxRate || report.PodFormat > old.PodFormat
	if grew {
		l.open(n)
	}
	return grew
}

// prune frees the slot of a node of which nothing is left. What stays in the slot suits no pod.
func (l *Line) prune(n *node) {
	if n.object == nil && n.report == (Report{}) && len(n.residents) == 0 && l.byName[n.name] == n {
		delete(l.byName, n.name)
		l.freeSlots = append(l.freeSlots, n.slot)
	}
}

// open notes that the node may take a pod which it would not before. Only such nodes are shown to those who wait.
func (l *Line) open(n *node) {
	if !n.opened {
		n.opened = true
		l.opened = append(l.opened, n)
	}
}

func (l *Line) recount(n *node) {
	slots := 0
	if n.object != nil {
		slots = int(n.object.Status.Allocatable.Pods().Value())
	}
	n.used = Vacant(slots, ReservedSlots(slots, l.ReservedPodSlots))
	n.online = n.used
	n.smallest = reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated}
	for _, p := range n.residents {
		n.used.Add(p.Tenant)
		if p.Reclaimed() {
			n.smallest = n.smallest.Least(p.Lent)
		} else {
			n.online.Add(p.Tenant)
		}
	}
	n.chargeOveruse()
}

func (l *Line) liftRefusals(n *node, lifted func(*refusal) bool) {
	for s := range l.refused {
		if r := s.refusalOn(n); r != nil && lifted(r) {
			r.nodes.SetBit(&r.nodes, n.slot, 0)
		}
	}
}

// fit applies the admission rule. Whether an online pod fits is for other plugins to say.
func (l *Line) fit(pod *Tenant, n *node, occupancy *Occupancy) Refusal {
	if !pod.Reclaimed() {
		return Admitted
	}
	return Fit(pod, &n.report, occupancy, l.now.Add(-l.MaxReportAge)).Refusal
}

func (l *Line) lends(n *node) bool {
	return n.object != nil && n.report.Closed(l.now.Add(-l.MaxReportAge)) == Admitted
}

// couldHold reports whether the node would take such a pod once its reclaimed pods had ended.
func (l *Line) couldHold(s *shape, n *node) bool {
	if !s.reach.has(n) {
		return false
	}
	r := s.refusalOn(n)
	return (r == nil || r.busy) && l.fit(&s.Tenant, n, &n.online) == Admitted
}

// Reports counts the nodes' reports by whether they admit pods, and gives the age of the oldest.
func (l *Line) Reports(now time.Time) (counts [Refusals]int, oldest time.Duration) {
	for _, n := range l.byName {
		if !n.report.Time.IsZero() {
			counts[n.report.Closed(now.Add(-l.MaxReportAge))]++
			oldest = max(oldest, now.Sub(n.report.Time))
		}
	}
	return counts, oldest
}
