package placement

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Bound is a ResourceQuota on lent resources. The API server cannot enforce one on pods that request nothing, so the line does.
type Bound struct {
	Name string
	// Hard is Saturated for a resource that is not bounded.
	Hard reclaimed.Resources
	// Covers applies the quota's scopes.
	Covers func(*corev1.Pod) bool
}

type bound struct {
	Bound
	used     reclaimed.Resources // by the pods that have a node, until they have gone
	replaced bool
}

// stop is a bound that has refused a queue's claimant, and what was left of it then.
type stop struct {
	bound *bound
	left  reclaimed.Resources
}

// SetBounds replaces those of a namespace.
func (l *Line) SetBounds(namespace string, bounds []Bound, now time.Time) {
	l.now = now
	for _, b := range l.bounds[namespace] {
		b.replaced = true
	}
	delete(l.bounds, namespace)
	for _, b := range bounds {
		l.bounds[namespace] = append(l.bounds[namespace], &bound{Bound: b})
	}
	for _, p := range l.pods {
		if p.Namespace != namespace {
			continue
		}
		l.restate(p, func() { p.bounds = l.boundsOf(&p.Pod) })
		if p.shape != nil {
			l.stopWaitingIfChanged(p, &p.Pod, p.bounds)
			l.wait(p)
		}
	}
}

func (l *Line) boundsOf(p *Pod) (covering []*bound) {
	for _, b := range l.bounds[p.Namespace] {
		if p.Reclaimed() && (p.Object == nil || b.Covers(p.Object)) {
			covering = append(covering, b)
		}
	}
	return covering
}

// leftOf is what a claimant, which may be nil, can still have under a bound. Room that is reserved for others counts as theirs.
func (l *Line) leftOf(b *bound, c *claimant) reclaimed.Resources {
	left := b.Hard.Sub(b.used)
	for _, other := range l.active {
		for _, r := range other.rows {
			if r.pod != nil && slices.Contains(r.pod.bounds, b) && c.respects(r) {
				left = left.Sub(r.Lent)
			}
		}
	}
	return left
}

// stopOf returns a bound that the pod would pass beside those with these seats. The zero stop means none.
func (l *Line) stopOf(p *pod, c *claimant, seats []seat) stop {
	for _, b := range p.bounds {
		wanted := p.Lent
		for _, s := range seats {
			if slices.Contains(s.pod.bounds, b) {
				wanted = wanted.Add(s.Lent)
			}
		}
		if left := l.leftOf(b, c); !wanted.Within(left) {
			return stop{b, left}
		}
	}
	return stop{}
}

// liftStop has the claimant planned again once the bound that refused it leaves more.
func (l *Line) liftStop(c *claimant) {
	s := &c.queue.stop
	if s.bound == nil || c != c.queue.front {
		return
	}
	if left := l.leftOf(s.bound, c); !s.bound.replaced && left.Within(s.left) {
		return
	}
	*s, c.mayGather = stop{}, true
	c.hopeAnywhere()
}

func (s stop) cause() string {
	return fmt.Sprintf("would take its namespace past ResourceQuota %q, which bounds what that is lent", s.bound.Name)
}
