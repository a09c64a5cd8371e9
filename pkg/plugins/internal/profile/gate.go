package profile

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/placement"
)

// gate is what the scheduling queue is told of the line.
type gate struct {
	mu sync.Mutex
	// closed is false until this scheduler leads. The first pod to come through is what tells it so.
	closed bool
	turns  map[types.UID]bool // true if the line has chosen the pod's nodes
	news   []types.UID        // pods that the queue wanted to retry
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}

func (g *gate) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

func (g *gate) open(attempt placement.Attempt) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.turns[attempt.Pod.UID] = attempt.Nodes != nil || attempt.Plan
}

func (g *gate) end(pod types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.turns, pod)
}

func (g *gate) isOpen(pod types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, has := g.turns[pod]
	return has
}

func (g *gate) takeNews() (news []types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	news, g.news = g.news, nil
	return news
}

// KeepsOut reports whether the pod must stay out of the scheduling cycle. The queue asks when a plugin that refused
// the pod has seen a change that may help, so the line takes the question for news.
func (s *State) KeepsOut(pod *corev1.Pod) bool {
	if !s.InLine(pod) {
		return false
	}
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	if _, has := s.gate.turns[pod.UID]; has || !s.gate.closed {
		return false
	}
	s.gate.news = append(s.gate.news, pod.UID)
	s.signal()
	return true
}

// Shortlisted reports whether the line has chosen the nodes for the pod's attempt.
func (s *State) Shortlisted(pod *corev1.Pod) bool {
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	return s.gate.turns[pod.UID]
}
