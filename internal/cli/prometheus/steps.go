package prometheus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// stepper makes steps of readings. It takes nothing that is missing for idle.
type stepper struct {
	*reader

	step     trace.Step
	selected []bool
	tallies  []nodeTally
	// system is each node's last measured use outside pods, and usualSystem the mean of those of the last step that had any.
	system      []*reclaimed.Resources
	usualSystem *reclaimed.Resources
	seen        coverage
}

// nodeTally sums up one node's pods at one step.
type nodeTally struct {
	inPods               reclaimed.Resources
	measured, unmeasured int
	blind                []int // the places of the unmeasured services among its pods
	kept, ticking        bool
}

// coverage counts pods and nodes over all steps.
type coverage struct {
	pods, undescribed                             int
	spare, tainted, wanted, unmeasured, estimated int
	example                                       string // of a node that was unmeasured
}

func (p *reader) steps(ctx context.Context, yield func(trace.Step, error) bool) error {
	nodes := len(p.found.Nodes)
	s := &stepper{
		reader: p, step: trace.Step{Pods: make([][]trace.Pod, nodes), Roles: make([]trace.Role, nodes)},
		tallies: make([]nodeTally, nodes), system: make([]*reclaimed.Resources, nodes), usualSystem: (*reclaimed.Resources)(p.scope.SystemUse),
	}
	for _, node := range p.found.Nodes {
		s.selected = append(s.selected, p.scope.Lenders == nil || p.scope.Lenders.Matches(labels.Set(node.Labels)))
	}
	stopped := errors.New("stopped")
	err := p.eachSpan(ctx, p.period(), func(during span) error {
		r, err := p.fetch(ctx, during)
		for i := 0; err == nil && i < during.length(); i++ {
			if s.step.Time = during.start.Add(time.Duration(i+1) * interval); s.fill(r, i) && !yield(s.step, nil) {
				return stopped
			}
		}
		return err
	})
	if errors.Is(err, stopped) {
		return nil
	}
	return cmp.Or(err, s.judge())
}

// fill makes the i-th step, and reports whether anything was measured then.
func (s *stepper) fill(r *readings, i int) (measured bool) {
	s.step.Clear()
	clear(s.tallies)
	for _, name := range r.podNames {
		s.addPod(name, &r.pods[name][i])
	}
	var sum reclaimed.Resources
	var count int64
	for node := range s.tallies {
		t := &s.tallies[node]
		if measured = measured || t.measured > 0; r.nodes[node] != nil && r.nodes[node][i].measured() && t.ticking && t.unmeasured == 0 {
			s.system[node] = new(reclaimed.Resources(r.nodes[node][i].use).Sub(t.inPods))
			sum, count = sum.Add(*s.system[node]), count+1
		}
	}
	if count > 0 {
		s.usualSystem = &reclaimed.Resources{CPU: sum.CPU / count, Memory: sum.Memory / count}
	}
	present := false
	for node := range s.tallies {
		var reading nodeReading
		if r.nodes[node] != nil {
			reading = r.nodes[node][i]
		}
		if present = present || reading.present; measured {
			s.step.Roles[node] = s.role(node, &reading)
		}
		if s.step.Roles[node] != trace.Lender {
			s.step.Pods[node] = s.step.Pods[node][:0]
		}
	}
	return measured && present
}

// addPod leaves out the pods that would be moved. What they use is not the system's either.
func (s *stepper) addPod(name string, pod *podReading) {
	if pod.measured() {
		s.seen.pods++
	}
	if pod.measured() && pod.kind == nil {
		s.seen.undescribed++
	}
	if pod.node == 0 || pod.kind == nil && !pod.measured() {
		return
	}
	t, pods := &s.tallies[pod.node-1], &s.step.Pods[pod.node-1]
	kind := cmp.Or(pod.kind, &podKind{keeps: true})
	if !pod.live && pod.kind != nil {
		if kind.moved {
			t.inPods.CPU += pod.use.CPU // it has ended within the step
		}
		return
	}
	t.inPods, t.kept, t.ticking = t.inPods.Add(reclaimed.Resources(pod.use)), t.kept || kind.keeps, t.ticking || pod.ticking
	switch {
	case pod.measured():
		t.measured++
	case !kind.moved:
		t.unmeasured, t.blind = t.unmeasured+1, append(t.blind, len(*pods))
	}
	if !kind.moved {
		*pods = append(*pods, trace.Pod{Name: name, Workload: kind.workload, Request: pod.request, Use: pod.use})
	}
}

// role decides whether a node lends, and if so adds the system to its pods.
func (s *stepper) role(node int, reading *nodeReading) trace.Role {
	t := &s.tallies[node]
	switch {
	case !reading.present:
		return trace.Absent
	case !t.kept:
		s.seen.spare++
		return trace.Spare
	case !s.selected[node]:
		return trace.Closed
	case reading.tainted:
		s.seen.tainted++
		return trace.Closed
	}
	s.seen.wanted++
	system := cmp.Or(s.system[node], s.usualSystem)
	// An exporter that hangs may go on giving its last values, which would read as no use at all.
	if !t.ticking || !reading.measured() && (system == nil || t.unmeasured > t.measured/4) {
		s.seen.unmeasured, s.seen.example = s.seen.unmeasured+1, s.found.Nodes[node].Name
		return trace.Closed
	}
	// A pod that is not measured counts at its request or, where the whole node is, at what that leaves for it.
	outside := reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated}
	if reading.measured() {
		outside = reclaimed.Resources(reading.use).Sub(t.inPods)
	}
	for _, place := range t.blind {
		pod := &s.step.Pods[node][place]
		more := reclaimed.Resources(pod.Request).Sub(reclaimed.Resources(pod.Use)).Least(outside.Sub(*cmp.Or(system, &reclaimed.Resources{})))
		pod.Use, outside = trace.Resources(more.Add(reclaimed.Resources(pod.Use))), outside.Sub(more)
	}
	if !reading.measured() {
		outside = *system
		s.seen.estimated++
	}
	if use := trace.Resources(outside.Most(reclaimed.Resources(reading.reserved))); use != (trace.Resources{}) {
		s.step.Pods[node] = append(s.step.Pods[node], trace.Pod{Name: forecast.SystemID, Use: use})
	}
	return trace.Lender
}

// judge refuses a period of which too much is missing for its figures to be right.
func (s *stepper) judge() error {
	seen := &s.seen
	percent := func(part, whole int) float64 { return 100 * float64(part) / float64(max(whole, 1)) }
	switch {
	case seen.pods == 0:
		return s.lacks(cpuUse+" and "+memoryUse+" with the labels namespace and pod", "does it scrape the kubelets' /metrics/cadvisor, and keep those labels?")
	case percent(seen.undescribed, seen.pods) > 5:
		return fmt.Errorf("in %s, %.0f%% of the pods that have use have no kube_pod_info with a node, so services cannot be told from batch pods and DaemonSets: "+
			"keep that series for every namespace, and scrape kube-state-metrics with honor_labels: true", s.name, percent(seen.undescribed, seen.pods))
	case s.usualSystem == nil:
		return fmt.Errorf("in %s, the series of whole nodes cannot be matched to any node, so what runs outside pods would look idle: "+
			"give node-exporter's series a node label, or state that use, as with --system-use cpu=500m,memory=1Gi", s.name)
	case percent(seen.unmeasured, seen.wanted) > 10:
		return fmt.Errorf("in %s, use is missing or stands still for %.0f%% of the time of the nodes with services, such as %s: "+
			"scrape cAdvisor on every kubelet, leave such nodes out with --selector, or read fewer --days", s.name, percent(seen.unmeasured, seen.wanted), seen.example)
	}
	all := seen.spare + seen.tainted + seen.wanted
	for _, n := range []struct {
		share float64
		text  string
	}{
		{percent(seen.tainted, all), "%.0f%% of the nodes' time is under a taint, which batch pods would not tolerate, and lends nothing."},
		{percent(seen.unmeasured, seen.wanted), "For %.0f%% of the time of the nodes with services, their use is missing, and they lend nothing."},
		{percent(seen.estimated, seen.wanted), "For %.0f%% of the time of the nodes that lend, their use outside pods is not measured. It counts as it last was, as on the other nodes, or as --system-use says."},
	} {
		if n.share >= 1 {
			s.note(n.text, n.share)
		}
	}
	return nil
}
