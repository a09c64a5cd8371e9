package simulate

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
)

// host is a node with its jobs.
type host struct {
	*Node

	name     string
	runs     []*run
	measured bool
	offered  reclaimed.Resources
	slots    int
	// updated is when its runs were last given their work, and nextEnd when the first of them will be done.
	updated, nextEnd float64
}

// object is the node as the line knows it.
func (h *host) object() *corev1.Node {
	object := &corev1.Node{}
	object.Name = h.name
	object.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(h.slots), resource.DecimalSI)}
	return object
}

func (h *host) free() reclaimed.Resources {
	free := h.offered
	for _, r := range h.runs {
		free = free.Sub(r.Requests)
	}
	return free
}

// remove takes these runs off the node, and returns them.
func (h *host) remove(gone func(*run) bool) (removed []*run) {
	h.runs = slices.DeleteFunc(h.runs, func(r *run) bool {
		if !gone(r) {
			return false
		}
		removed = append(removed, r)
		return true
	})
	h.refresh()
	return removed
}

func (h *host) refresh() {
	h.Pods = h.Pods[:0]
	for _, r := range h.runs {
		h.Pods = append(h.Pods, &r.Pod)
	}
	h.ShareCPU()
	h.nextEnd = math.Inf(1)
	for _, r := range h.runs {
		if h.measured {
			h.nextEnd = min(h.nextEnd, h.updated+r.left/float64(r.Use.CPU))
		}
	}
}

// run is one attempt at a job. Work is in millicore-seconds.
type run struct {
	Pod

	job          int32
	left, scored float64
	seconds      float64
	again        bool // its job has been evicted before
	meter        sizing.Meter
}

func (r *run) work(seconds float64) float64 {
	done := min(seconds*float64(r.Use.CPU), r.left)
	r.left, r.seconds = r.left-done, r.seconds+done/float64(r.Use.CPU)
	r.meter.Add(done/float64(r.Use.CPU), r.Use.CPU, r.Use.CPU < r.Demand.CPU)
	r.meter.Hold(r.Demand.Memory)
	return done
}

// done allows a millisecond for rounding.
func (r *run) done() bool { return r.left < float64(r.Use.CPU)/1000 }
