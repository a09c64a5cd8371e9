// Package trace supplies recorded or generated usage of pods on nodes, one step at a time.
package trace

import (
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// MiB is the unit of memory in trace files.
const MiB = 1 << 20

// Resources is an amount of CPU in millicores and of memory in bytes.
type Resources struct{ CPU, Memory int64 }

func (r Resources) atLeast(other Resources) Resources {
	return Resources{max(r.CPU, other.CPU), max(r.Memory, other.Memory)}
}

// Node is a machine and its size.
type Node struct {
	Name     string
	Capacity Resources
	// Slots is how many pods it may have, or 0 if that is not known.
	Slots int
	// Labels has those that are known, and Pool is the node pool that they name, if any.
	Labels map[string]string
	Pool   string
}

// Role is what a node is there for at one time.
type Role uint8

// The roles.
const (
	Absent Role = iota
	// Lender is a node that services keep, and whose use is measured.
	Lender
	// Closed is a node that services keep, and that lends nothing.
	Closed
	// Spare is a node without services. It is there for batch pods or for nothing, so it lends nothing either.
	Spare
)

// Pod is one pod's requests and use at one time.
type Pod struct {
	Name         string
	Workload     string // the pod's owner, or ""
	Request, Use Resources
}

// Step is everything that was measured at one time.
type Step struct {
	Time time.Time
	// Pods holds each node's pods, in the order of Trace.Nodes. A node with none was not measured.
	// The slices are reused by the next step.
	Pods [][]Pod
	// Roles is nil for a trace in which each node that is measured is a Lender. Only those have pods.
	Roles []Role
}

// Role returns that of a node.
func (s *Step) Role(node int) Role {
	switch {
	case s.Roles != nil:
		return s.Roles[node]
	case len(s.Pods[node]) > 0:
		return Lender
	default:
		return Absent
	}
}

// Trace is a cluster's usage over time.
type Trace struct {
	Nodes []Node
	// Start and End are the times of the first and the last step.
	Start, End time.Time
	// Jobs is the batch work that ran beside the services, in the order of its submission.
	Jobs []Job
	// Namespaces has those whose labels are known.
	Namespaces map[string]*corev1.Namespace
	// Notes say what looks wrong with it. Steps may add to them.
	Notes []string
	// Steps yields the steps in time order, and ends after an error. Each use starts from the beginning.
	Steps iter.Seq2[Step, error]
}

// Clone returns a copy that the next step leaves alone.
func (s *Step) Clone() Step {
	copied := Step{Time: s.Time, Pods: make([][]Pod, len(s.Pods)), Roles: slices.Clone(s.Roles)}
	for i, pods := range s.Pods {
		copied.Pods[i] = append([]Pod(nil), pods...)
	}
	return copied
}

// Clear empties the step and keeps its memory.
func (s *Step) Clear() {
	for i := range s.Pods {
		s.Pods[i] = s.Pods[i][:0]
	}
}

// Only returns a trace of some of the nodes.
func Only(t *Trace, wanted func(*Node) bool) *Trace {
	some := *t
	some.Nodes = nil
	var places []int
	for i, node := range t.Nodes {
		if wanted(&node) {
			some.Nodes, places = append(some.Nodes, node), append(places, i)
		}
	}
	some.Steps = func(yield func(Step, error) bool) {
		part := Step{Pods: make([][]Pod, len(places))}
		for step, err := range t.Steps {
			part.Time = step.Time
			for i, place := range places {
				if err == nil {
					part.Pods[i] = step.Pods[place]
				}
			}
			if !yield(part, err) {
				return
			}
		}
	}
	return &some
}
