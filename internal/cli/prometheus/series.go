package prometheus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
)

// Every query takes a max first, since two scrapers, or a restart, give one container several series.
const (
	sizes = `max by (node, resource) (kube_node_status_capacity{resource=~"cpu|memory"})` +
		` or max by (node, resource) (kube_node_status_allocatable{resource=~"cpu|memory"})`
	reserved = `max by (node) (kube_node_status_capacity{resource="%[1]s"}) - max by (node) (kube_node_status_allocatable{resource="%[1]s"})`

	placement = `max by (namespace, pod, node, created_by_kind, created_by_name) (kube_pod_info{node!=""})`
	requests  = `sum by (namespace, pod, node) (max by (namespace, pod, node, container) (kube_pod_container_resource_requests{resource="%s"}))`

	// irate stands in where scrapes are too rare for two in one step.
	cpuUse    = `(rate(container_cpu_usage_seconds_total{%[1]s}[5m]) or irate(container_cpu_usage_seconds_total{%[1]s}[15m]))`
	memoryUse = `container_memory_working_set_bytes{%s}`
	byPod     = `sum by (namespace, pod, node) (max by (namespace, pod, node, container) (%s))`
	byNode    = `max by (node) (%s)`
	// The series of a pod's own cgroup and of its sandbox would count it twice.
	containers, machine = `container!="",container!="POD",pod!=""`, `id="/"`
)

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
}

func (p *reader) fetch(ctx context.Context, start time.Time, count int) (*batch, error) {
	setCPU := func(r *reading, _ model.Metric, v model.SampleValue) { r.use.CPU, r.hasCPU = millicores(v), true }
	setMemory := func(r *reading, _ model.Metric, v model.SampleValue) { r.use.Memory, r.hasMemory = whole(v), true }
	setCPURequest := func(r *reading, _ model.Metric, v model.SampleValue) { r.request.CPU = millicores(v) }
	setMemoryRequest := func(r *reading, _ model.Metric, v model.SampleValue) { r.request.Memory = whole(v) }
	setWorkload := func(r *reading, m model.Metric, _ model.SampleValue) { r.workload = workloadOf(m) }
	b := &batch{pods: map[string]*[stepsPerQuery]reading{}, nodes: map[string]*[stepsPerQuery]reading{}}
	span := promv1.Range{Start: start, End: start.Add(time.Duration(count-1) * interval), Step: interval}
	// Of the series that name a pod's node, the last one here wins.
	for _, q := range []struct {
		query string
		set   func(*reading, model.Metric, model.SampleValue)
	}{
		{fmt.Sprintf(byPod, fmt.Sprintf(cpuUse, containers)), setCPU},
		{fmt.Sprintf(byPod, fmt.Sprintf(memoryUse, containers)), setMemory},
		{fmt.Sprintf(requests, "cpu"), setCPURequest},
		{fmt.Sprintf(requests, "memory"), setMemoryRequest},
		{placement, setWorkload},
		{fmt.Sprintf(byNode, fmt.Sprintf(cpuUse, machine)), setCPU},
		{fmt.Sprintf(byNode, fmt.Sprintf(memoryUse, machine)), setMemory},
		{fmt.Sprintf(reserved, "cpu"), setCPURequest},
		{fmt.Sprintf(reserved, "memory"), setMemoryRequest},
	} {
		matrix, err := p.query(ctx, q.query, span)
		if err != nil {
			return nil, err
		}
		for _, series := range matrix {
			readings := b.of(series.Metric)
			for _, point := range series.Values {
				if i := int(point.Timestamp.Time().Sub(start) / interval); i >= 0 && i < count && !math.IsNaN(float64(point.Value)) {
					readings[i].node = cmp.Or(string(series.Metric["node"]), readings[i].node)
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

// fill makes the batch's i-th step, and reports whether it has any pod.
func (b *batch) fill(step *trace.Step, i int, nodeIndex map[string]int) (filled bool) {
	step.Clear()
	for _, name := range b.podNames {
		r := &b.pods[name][i]
		// Pods that wait or have finished have requests, but no use.
		if node, known := nodeIndex[r.node]; known && r.hasCPU && r.hasMemory {
			step.Pods[node] = append(step.Pods[node], trace.Pod{Name: name, Workload: r.workload, Request: r.request, Use: r.use})
			filled = true
		}
	}
	for name, readings := range b.nodes {
		node, known := nodeIndex[name]
		if !known || len(step.Pods[node]) == 0 {
			continue
		}
		outside, kept := readings[i].use, readings[i].request
		for _, pod := range step.Pods[node] {
			outside = trace.Resources{CPU: outside.CPU - pod.Use.CPU, Memory: outside.Memory - pod.Use.Memory}
		}
		if use := (trace.Resources{CPU: max(outside.CPU, kept.CPU), Memory: max(outside.Memory, kept.Memory)}); use != (trace.Resources{}) {
			step.Pods[node] = append(step.Pods[node], trace.Pod{Name: forecast.SystemID, Use: use})
		}
	}
	return filled
}
