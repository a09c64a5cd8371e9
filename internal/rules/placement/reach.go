package placement

import (
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// verdict is what a Selector says of a node.
type verdict uint8

const (
	unasked verdict = iota
	allowed
	cordoned
	tainted
	unselected
	verdicts
)

// cause is in kube-scheduler's words, and empty for a node that is allowed.
func (v verdict) cause() string {
	return [verdicts]string{
		cordoned:   "node(s) were unschedulable",
		tainted:    "node(s) had untolerated taint(s)",
		unselected: "node(s) didn't match Pod's node affinity/selector",
	}[v]
}

// Selector applies a pod's own constraints on nodes.
type Selector struct {
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

// SelectorOf reads a pod, which may be nil.
func SelectorOf(pod *corev1.Pod) Selector {
	if pod == nil {
		return Selector{}
	}
	return Selector{nodeaffinity.GetRequiredNodeAffinity(pod), pod.Spec.Tolerations}
}

// RulesOut says why the pod may not run on the node, or returns "".
func (s *Selector) RulesOut(node *corev1.Node) string { return s.judge(node).cause() }

func (s *Selector) judge(node *corev1.Node) verdict {
	const comparisonOperators = true // the API server admits them only if they are on
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Spec.Unschedulable && !schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), s.tolerations, cordon, comparisonOperators) {
		return cordoned
	}
	for i, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), s.tolerations, &node.Spec.Taints[i], comparisonOperators) {
			return tainted
		}
	}
	if matches, _ := s.affinity.Match(node); !matches { // a malformed term matches nothing
		return unselected
	}
	return allowed
}

// reach is the nodes that a selector, an affinity and tolerations allow. Each node is judged once, when first asked about.
type reach struct {
	Selector
	shapes int
	bySlot []verdict

	// These hold while listed does, which is until a node changes.
	listed bool
	nodes  []*node
	counts [verdicts]int
}

func (r *reach) has(n *node) bool { return r.verdictOn(n) == allowed }

func (r *reach) verdictOn(n *node) verdict {
	if n.object == nil {
		return unasked
	}
	if missing := n.slot + 1 - len(r.bySlot); missing > 0 {
		r.bySlot = append(r.bySlot, make([]verdict, missing)...)
	}
	if r.bySlot[n.slot] == unasked {
		r.bySlot[n.slot] = r.judge(n.object)
	}
	return r.bySlot[n.slot]
}

// within returns the nodes of a reach, so that a pod which selects a few does not cost a pass over all.
func (l *Line) within(r *reach) []*node {
	if r.listed {
		return r.nodes
	}
	r.listed, r.nodes, r.counts = true, nil, [verdicts]int{}
	for _, n := range l.nodes {
		v := r.verdictOn(n)
		r.counts[v]++
		if v == allowed {
			r.nodes = append(r.nodes, n)
		}
	}
	return r.nodes
}

// judgeAgain forgets what selectors said of a node.
func (l *Line) judgeAgain(n *node) {
	for _, r := range l.reaches {
		r.listed = false
		if n.slot < len(r.bySlot) {
			r.bySlot[n.slot] = unasked
		}
	}
}
