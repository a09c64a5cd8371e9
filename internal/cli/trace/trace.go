// Package trace supplies recorded or generated usage of pods on nodes, one step at a time.
package trace

import (
	"iter"
	"time"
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
}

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
}

// Trace is a cluster's usage over time.
type Trace struct {
	Nodes []Node
	// Start and End are the times of the first and the last step.
	Start, End time.Time
	// Jobs is the batch work that ran beside the services, in the order of its submission.
	Jobs []Job
	// Notes say what looks wrong with it. Steps may add to them.
	Notes []string
	// Steps yields the steps in time order, and ends after an error. Each use starts from the beginning.
	Steps iter.Seq2[Step, error]
}

// Clone returns a copy that the next step leaves alone.
func (s *Step) Clone() Step {
	copied := Step{Time: s.Time, Pods: make([][]Pod, len(s.Pods))}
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
func Only(t *Trace, wanted func(node string) bool) *Trace {
	some := *t
	some.Nodes = nil
	var places []int
	for i, node := range t.Nodes {
		if wanted(node.Name) {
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
