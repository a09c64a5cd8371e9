package prometheus

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/trace"
)

// readings is what one span's queries said of each pod and node, at each step.
type readings struct {
	during   span
	pods     map[string][]podReading
	podNames []string
	nodes    [][]nodeReading // nil for a node that is absent throughout
}

type usage struct {
	use               trace.Resources
	hasCPU, hasMemory bool
}

func (u *usage) measured() bool { return u.hasCPU && u.hasMemory }

func (u *usage) setCPU(v model.SampleValue)    { u.use.CPU, u.hasCPU = millicores(v), true }
func (u *usage) setMemory(v model.SampleValue) { u.use.Memory, u.hasMemory = whole(v), true }

type podReading struct {
	usage
	request trace.Resources
	kind    *podKind // nil without a kube_pod_info
	node    int32    // from 1
	live    bool
	// ticking means that its CPU counter has moved at all.
	ticking bool
}

// podKind is what a pod's kube_pod_info makes of it.
type podKind struct {
	workload string
	// moved means that it would run on lent capacity, and keeps that an autoscaler would leave a node for it that batch pods had left.
	moved, keeps bool
}

type nodeReading struct {
	usage
	reserved         trace.Resources
	present, tainted bool
}

func (p *reader) fetch(ctx context.Context, during span) (*readings, error) {
	r := &readings{during: during, pods: map[string][]podReading{}, nodes: make([][]nodeReading, len(p.found.Nodes))}
	if err := p.fetchNodes(ctx, r); err != nil {
		return nil, err
	}
	if err := p.fetchPods(ctx, r); err != nil {
		return nil, err
	}
	r.podNames = slices.Sorted(maps.Keys(r.pods))
	return r, nil
}

// eachPoint visits a series' values with the places of their steps.
func (r *readings) eachPoint(series *model.SampleStream, visit func(step int, value model.SampleValue)) {
	for _, point := range series.Values {
		if i, within := r.during.step(point.Timestamp); within && !math.IsNaN(float64(point.Value)) {
			visit(i, point.Value)
		}
	}
}

func (p *reader) fetchNodes(ctx context.Context, r *readings) error {
	type setter = func(*nodeReading, model.Metric, model.SampleValue)
	setCPU := func(n *nodeReading, _ model.Metric, v model.SampleValue) { n.setCPU(v) }
	setMemory := func(n *nodeReading, _ model.Metric, v model.SampleValue) { n.setMemory(v) }
	cpu, exporterCPU := p.machineCPU()
	memory, exporterMemory := p.machineMemory()
	// cAdvisor's figures come last, and so win: they are what the agent would read.
	for order, q := range []struct {
		query string
		set   setter
	}{
		{"max by (node) (" + p.sizes() + ")", func(n *nodeReading, _ model.Metric, _ model.SampleValue) { n.present = true }},
		{p.reserved(), func(n *nodeReading, m model.Metric, v model.SampleValue) { setAmount(&n.reserved, m["resource"], v) }},
		{"max by (node) (" + p.series("kube_node_spec_taint", `effect=~"NoSchedule|NoExecute"`) + ")", func(n *nodeReading, _ model.Metric, _ model.SampleValue) { n.tainted = true }},
		{exporterCPU, setCPU},
		{exporterMemory, setMemory},
		{cpu, setCPU},
		{memory, setMemory},
	} {
		matrix, err := p.query(ctx, q.query, r.during.steps())
		if err != nil {
			return err
		}
		for _, series := range matrix {
			for _, node := range p.nodesOf(series.Metric) {
				if r.nodes[node] == nil && order == 0 {
					r.nodes[node] = make([]nodeReading, r.during.length())
				}
				if steps := r.nodes[node]; steps != nil {
					r.eachPoint(series, func(i int, v model.SampleValue) { q.set(&steps[i], series.Metric, v) })
				}
			}
		}
	}
	return nil
}

func (p *reader) fetchPods(ctx context.Context, r *readings) error {
	traits, err := p.readTraits(ctx, span{r.during.start.Add(-3 * interval), r.during.end})
	if err != nil {
		return err
	}
	var kind *podKind // of the series that is being read
	// Of the series that name a pod's node, the last one here wins.
	for order, q := range []struct {
		query string
		set   func(*podReading, model.SampleValue)
	}{
		{p.podInfo(), func(pod *podReading, _ model.SampleValue) { pod.kind = kind }},
		{p.livePods(), func(pod *podReading, _ model.SampleValue) { pod.live = true }},
		{p.requests(`resource="cpu"`), func(pod *podReading, v model.SampleValue) { pod.request.CPU = millicores(v) }},
		{p.requests(`resource="memory"`), func(pod *podReading, v model.SampleValue) { pod.request.Memory = whole(v) }},
		{p.podCPU(), func(pod *podReading, v model.SampleValue) { pod.setCPU(v); pod.ticking = v > 0 }},
		{p.podUse(memoryUse, "", asItIs), func(pod *podReading, v model.SampleValue) { pod.setMemory(v) }},
	} {
		matrix, err := p.query(ctx, q.query, r.during.steps())
		if err != nil {
			return err
		}
		for _, series := range matrix {
			if series.Metric["exported_pod"] != "" {
				return p.renamed("exported_pod")
			}
			if order == 0 {
				kind = p.kindOf(series.Metric, traits)
			}
			name := podName(series.Metric)
			if r.pods[name] == nil {
				r.pods[name] = make([]podReading, r.during.length())
			}
			steps := r.pods[name]
			node, known := p.nodeIndex[string(series.Metric["node"])]
			r.eachPoint(series, func(i int, v model.SampleValue) {
				if q.set(&steps[i], v); known {
					steps[i].node = node + 1
				}
			})
		}
	}
	return nil
}

func (p *reader) kindOf(m model.Metric, traits *traits) *podKind {
	pod := traits.podOf(m)
	terms, batch := p.scope.Terms(pod)
	return &podKind{workload: workloadOf(m), moved: batch && terms.Stays == 0, keeps: !batch && pod.OwnerKind != "DaemonSet" && pod.OwnerKind != "Node"}
}
