package prometheus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	cpuOrMemory = `resource=~"cpu|memory"`
	// The series of a pod's own cgroup and of its sandbox would count it twice.
	containers, machine = `container!="",container!="POD",pod!=""`, `id="/"`
)

// Every query takes a max first, since two scrapers, or a restart, give one container several series.

func byPod(query string) string {
	return "sum by (namespace, pod, node) (max by (namespace, pod, node, container) (" + query + "))"
}

func byNode(query string) string { return "max by (node) (" + query + ")" }

func (p *reader) sizes() string {
	return fmt.Sprintf("max by (node, resource) (%s) or max by (node, resource) (%s)",
		p.series("kube_node_status_capacity", cpuOrMemory), p.series("kube_node_status_allocatable", cpuOrMemory))
}

func (p *reader) reserved(resource string) string {
	return byNode(p.series("kube_node_status_capacity", resource)) + " - " + byNode(p.series("kube_node_status_allocatable", resource))
}

// requests include native sidecars'. Where kube-state-metrics is too old to mark them, they are the init containers that are running.
func (p *reader) requests(resource string) string {
	return byPod(fmt.Sprintf("%s or (%s and on (namespace, pod, container) (%s or (%s unless on () %[3]s)))",
		p.series("kube_pod_container_resource_requests", resource), p.series("kube_pod_init_container_resource_requests", resource),
		p.series("kube_pod_init_container_info", `restart_policy="Always"`), p.memoryUse(containers)))
}

// cpuUse falls back on irate where scrapes are too rare for two in one step.
func (p *reader) cpuUse(of string) string {
	return fmt.Sprintf("rate(%s[5m]) or irate(%[1]s[15m])", p.series("container_cpu_usage_seconds_total", of))
}

func (p *reader) memoryUse(of string) string {
	return p.series("container_memory_working_set_bytes", of)
}

// batch is what a few hours of queries said of each pod and node.
type batch struct {
	pods, nodes map[string]*[stepsPerQuery]reading
	podNames    []string
}

// reading is a pod, or a whole machine, at one step. A machine's request is what it reserves.
type reading struct {
	node, workload    string
	request, use      trace.Resources
	hasCPU, hasMemory bool
	described, batch  bool
}

// measured is false for pods that wait or have finished, which have requests but no use.
func (r *reading) measured() bool { return r.hasCPU && r.hasMemory }

func (p *reader) fetch(ctx context.Context, span promv1.Range) (*batch, error) {
	setCPU := func(r *reading, _ model.Metric, v model.SampleValue) { r.use.CPU, r.hasCPU = millicores(v), true }
	setMemory := func(r *reading, _ model.Metric, v model.SampleValue) { r.use.Memory, r.hasMemory = whole(v), true }
	setCPURequest := func(r *reading, _ model.Metric, v model.SampleValue) { r.request.CPU = millicores(v) }
	setMemoryRequest := func(r *reading, _ model.Metric, v model.SampleValue) { r.request.Memory = whole(v) }
	setWorkload := func(r *reading, m model.Metric, _ model.SampleValue) {
		r.workload, r.described, r.batch = workloadOf(m), true, r.batch || p.scope.isBatch("", string(m["created_by_kind"]))
	}
	const cpu, memory = `resource="cpu"`, `resource="memory"`
	b := &batch{pods: map[string]*[stepsPerQuery]reading{}, nodes: map[string]*[stepsPerQuery]reading{}}
	// Of the series that name a pod's node, the last one here wins.
	for _, q := range []struct {
		query string
		set   func(*reading, model.Metric, model.SampleValue)
	}{
		{byPod(p.cpuUse(containers)), setCPU},
		{byPod(p.memoryUse(containers)), setMemory},
		{p.requests(cpu), setCPURequest},
		{p.requests(memory), setMemoryRequest},
		{"max by (namespace, pod, node, created_by_kind, created_by_name) (" + p.series("kube_pod_info", `node!=""`) + ")", setWorkload},
		{byNode(p.cpuUse(machine)), setCPU},
		{byNode(p.memoryUse(machine)), setMemory},
		{p.reserved(cpu), setCPURequest},
		{p.reserved(memory), setMemoryRequest},
	} {
		matrix, err := p.query(ctx, q.query, span)
		if err != nil {
			return nil, err
		}
		for _, series := range matrix {
			readings, inBatchNamespace := b.of(series.Metric), p.scope.isBatch(string(series.Metric["namespace"]), "")
			for _, point := range series.Values {
				if i := int(point.Timestamp.Time().Sub(span.Start) / interval); i >= 0 && i < stepsPerQuery && !math.IsNaN(float64(point.Value)) {
					readings[i].node = cmp.Or(string(series.Metric["node"]), readings[i].node)
					readings[i].batch = readings[i].batch || inBatchNamespace
					q.set(&readings[i], series.Metric, point.Value)
				}
			}
		}
	}
	b.podNames = slices.Sorted(maps.Keys(b.pods))
	return b, nil
}

func (b *batch) of(labels model.Metric) *[stepsPerQuery]reading {
	group, name := b.nodes, string(labels["node"])
	if labels["pod"] != "" {
		group, name = b.pods, string(labels["namespace"]+"/"+labels["pod"])
	}
	if group[name] == nil {
		group[name] = new([stepsPerQuery]reading)
	}
	return group[name]
}

func workloadOf(labels model.Metric) string {
	kind, name := string(labels["created_by_kind"]), string(labels["created_by_name"])
	if name == "" || name == "<none>" {
		return ""
	}
	// A Deployment's ReplicaSets, which end in a hash, are one workload.
	if hash := strings.LastIndexByte(name, '-'); kind == "ReplicaSet" && hash > 0 {
		name = name[:hash]
	}
	return string(labels["namespace"]) + "/" + kind + "/" + name
}

// coverage counts, over all steps, the pods and those with a kube_pod_info, and the nodes and those with their own use.
type coverage struct{ pods, described, nodes, machines int }

// fill makes the batch's i-th step, and reports whether it has any pod. Batch pods are left out, and what they use is not the system's.
func (b *batch) fill(step *trace.Step, i int, nodeIndex map[string]int, seen *coverage) bool {
	step.Clear()
	inPods := map[string]reclaimed.Resources{}
	for _, name := range b.podNames {
		r := &b.pods[name][i]
		node, known := nodeIndex[r.node]
		if !known || !r.measured() {
			continue
		}
		if seen.pods++; r.described {
			seen.described++
		}
		if inPods[r.node] = inPods[r.node].Add(reclaimed.Resources(r.use)); !r.batch {
			step.Pods[node] = append(step.Pods[node], trace.Pod{Name: name, Workload: r.workload, Request: r.request, Use: r.use})
		}
	}
	for name, use := range inPods {
		var whole reading
		if b.nodes[name] != nil {
			whole = b.nodes[name][i]
		}
		if seen.nodes++; whole.measured() {
			seen.machines++
		}
		pods, outside := &step.Pods[nodeIndex[name]], reclaimed.Resources(whole.use).Sub(use)
		if use := (trace.Resources{CPU: max(outside.CPU, whole.request.CPU), Memory: max(outside.Memory, whole.request.Memory)}); use != (trace.Resources{}) || len(*pods) == 0 {
			*pods = append(*pods, trace.Pod{Name: forecast.SystemID, Use: use})
		}
	}
	return len(inPods) > 0
}
