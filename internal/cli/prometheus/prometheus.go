// Package prometheus reads a trace from the series of cAdvisor and kube-state-metrics, and the query of a trial.
package prometheus

import (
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
)

const (
	interval = 5 * time.Minute
	// Prometheus refuses more than 11,000 points a series. Six hours at a time also keeps a large cluster's answers small.
	maxPoints, stepsPerQuery = 10_000, 72
)

// Read returns the given time before end.
// What a node uses or reserves outside pods is a pod named forecast.SystemID.
func (s *Server) Read(ctx context.Context, scope *Scope, end time.Time, length time.Duration) (*trace.Trace, error) {
	match, err := matchers(scope.Match)
	if err != nil {
		return nil, err
	}
	p := &reader{Server: s, scope: scope, match: match, nodeIndex: map[string]int{}}
	end = end.Truncate(interval)
	if err := p.findPeriod(ctx, end.Add(-length), end); err != nil {
		return nil, err
	}
	for _, prepare := range []func(context.Context) error{p.checkOneCluster, p.findNodes, p.checkRequests, p.findJobs} {
		if err := prepare(ctx); err != nil {
			return nil, err
		}
	}
	p.found.Steps = func(yield func(trace.Step, error) bool) {
		if err := p.steps(ctx, yield); err != nil {
			yield(trace.Step{}, err)
		}
	}
	return &p.found, nil
}

type reader struct {
	*Server

	scope     *Scope
	match     string
	found     trace.Trace
	nodeIndex map[string]int
}

func (p *reader) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.found.Notes, note) {
		p.found.Notes = append(p.found.Notes, note)
	}
}

// series selects a metric within the scope.
func (p *reader) series(name, matchers string) string { return name + "{" + matchers + p.match + "}" }

func (p *reader) lacks(what, question string) error {
	if p.match != "" {
		what += " that match " + p.match[1:]
	}
	return fmt.Errorf("%s has no %s: %s", p.name, what, question)
}

// sample runs a query at a few times that span the period.
func (p *reader) sample(ctx context.Context, query string) (model.Matrix, error) {
	const times = 100
	step := interval * (p.found.End.Sub(p.found.Start)/interval/times + 1)
	return p.query(ctx, query, promv1.Range{Start: p.found.End.Add(-p.found.End.Sub(p.found.Start).Truncate(step)), End: p.found.End, Step: step})
}

func (p *reader) checkRequests(ctx context.Context) error {
	counts, err := p.sample(ctx, "count("+p.series("kube_pod_container_resource_requests", cpuOrMemory)+")")
	if err == nil && len(counts) == 0 {
		return p.lacks("kube_pod_container_resource_requests", "does it drop them, or kube-state-metrics leave them out?")
	}
	return err
}

func (p *reader) findJobs(ctx context.Context) error {
	if p.scope.SkipJobs {
		return nil
	}
	jobs, err := p.readJobs(ctx)
	if err != nil {
		return err
	}
	for _, namespace := range p.scope.BatchNamespaces {
		if !slices.ContainsFunc(jobs, func(job trace.Job) bool { return strings.EqualFold(job.Team, strings.TrimSpace(namespace)) }) {
			p.note("No pod ran in the batch namespace %q.", namespace)
		}
	}
	if len(jobs) > 0 {
		p.note("%d pods are taken for batch jobs, and not services, by --batch-namespaces and --batch-owner-kinds.", len(jobs))
	}
	return p.found.SetJobs(slices.DeleteFunc(jobs, func(job trace.Job) bool { return !job.Submit.Before(p.found.End) }))
}

// findPeriod narrows the period to where there are any nodes.
func (p *reader) findPeriod(ctx context.Context, start, end time.Time) error {
	coarse := interval * (end.Sub(start)/interval/maxPoints + 1)
	counts, err := p.query(ctx, "count("+p.sizes()+")", promv1.Range{Start: start, End: end, Step: coarse})
	if err != nil {
		return err
	}
	if len(counts) == 0 || len(counts[0].Values) == 0 {
		return p.lacks("kube_node_status_capacity since "+start.UTC().Format(time.DateOnly), "does it scrape kube-state-metrics 2 or later?")
	}
	seen := counts[0].Values
	p.found.Start, p.found.End = seen[0].Timestamp.Time(), seen[len(seen)-1].Timestamp.Time().Add(coarse-interval)
	if p.found.End.After(end) {
		p.found.End = end
	}
	return nil
}

// findNodes lists every node of the period at its largest.
func (p *reader) findNodes(ctx context.Context) error {
	selected, err := p.selectNodes(ctx)
	if err != nil {
		return err
	}
	end := p.found.End
	period := model.Duration(end.Sub(p.found.Start) + interval)
	largest, err := p.query(ctx, fmt.Sprintf("max_over_time((%s)[%s:%s])", p.sizes(), period, model.Duration(interval)), promv1.Range{Start: end, End: end, Step: interval})
	if err != nil {
		return err
	}
	capacity := map[string]trace.Resources{}
	for _, series := range largest {
		name := string(series.Metric["node"])
		size := capacity[name]
		for _, point := range series.Values {
			if series.Metric["resource"] == "cpu" {
				size.CPU = millicores(point.Value)
			} else {
				size.Memory = whole(point.Value)
			}
		}
		capacity[name] = size
	}
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		if selected(name) {
			p.nodeIndex[name] = len(p.found.Nodes)
			p.found.Nodes = append(p.found.Nodes, trace.Node{Name: name, Capacity: capacity[name]})
		}
	}
	if len(p.found.Nodes) == 0 {
		return fmt.Errorf("none of the %d nodes in %s has the labels %s", len(capacity), p.name, p.scope.Nodes)
	}
	return nil
}

func millicores(cores model.SampleValue) int64 { return whole(1000 * cores) }

func whole(v model.SampleValue) int64 {
	return int64(math.Round(min(max(float64(v), 0), 1<<52)))
}

// spans cuts the period into what one query reads.
func (p *reader) spans(yield func(promv1.Range) bool) {
	for start := p.found.Start; !start.After(p.found.End); start = start.Add(stepsPerQuery * interval) {
		if !yield(promv1.Range{Start: start, End: start.Add(min(p.found.End.Sub(start), (stepsPerQuery-1)*interval)), Step: interval}) {
			return
		}
	}
}

func (p *reader) steps(ctx context.Context, yield func(trace.Step, error) bool) error {
	step := trace.Step{Pods: make([][]trace.Pod, len(p.found.Nodes))}
	var seen coverage
	for span := range p.spans {
		b, err := p.fetch(ctx, span)
		if err != nil {
			return err
		}
		for i := range int(span.End.Sub(span.Start)/interval) + 1 {
			step.Time = span.Start.Add(time.Duration(i) * interval)
			if b.fill(&step, i, p.nodeIndex, &seen) && !yield(step, nil) {
				return nil
			}
		}
	}
	if seen.pods == 0 {
		return p.lacks("pods with container_cpu_usage_seconds_total, container_memory_working_set_bytes and a node", "does it scrape cAdvisor, and keep kube_pod_info?")
	}
	if seen.machines < seen.nodes*9/10 {
		p.note(`For %.0f%% of the nodes' time, cAdvisor's series with id="/" and a node label are missing. The system's own use is then taken to be capacity − allocatable, which overstates the gain if it is more.`,
			100-100*float64(seen.machines)/float64(seen.nodes))
	}
	if seen.described < seen.pods/2 {
		p.note("Most pods have no kube_pod_info, so their owners are unknown: batch pods count as services unless --batch-namespaces names them.")
	}
	return nil
}
