// Package prometheus reads a trace from the series of cAdvisor and kube-state-metrics.
package prometheus

import (
	"context"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/trace"
)

const (
	interval = 5 * time.Minute
	// Prometheus refuses more than 11,000 points a series. Six hours at a time also keeps a large cluster's answers small.
	maxPoints, stepsPerQuery = 10_000, 72
	queryTimeout             = 3 * time.Minute
)

// Read returns the given time before end.
// What a node uses or reserves outside pods is a pod named forecast.SystemID.
func Read(ctx context.Context, address *url.URL, end time.Time, length time.Duration) (*trace.Trace, error) {
	client, err := api.NewClient(api.Config{Address: address.String()})
	if err != nil {
		return nil, err
	}
	p := &reader{api: promv1.NewAPI(client), name: address.Redacted(), nodeIndex: map[string]int{}}
	end = end.Truncate(interval)
	if err := p.findNodes(ctx, end.Add(-length), end); err != nil {
		return nil, err
	}
	p.found.Steps = func(yield func(trace.Step, error) bool) {
		if err := p.steps(ctx, yield); err != nil {
			yield(trace.Step{}, err)
		}
	}
	return &p.found, nil
}

type reader struct {
	api       promv1.API
	name      string
	found     trace.Trace
	nodeIndex map[string]int
}

func (p *reader) query(ctx context.Context, query string, span promv1.Range) (model.Matrix, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, _, err := p.api.QueryRange(ctx, query, span)
	if err != nil {
		return nil, fmt.Errorf("querying Prometheus at %s: %w", p.name, err)
	}
	matrix, _ := value.(model.Matrix)
	return matrix, nil
}

// findNodes lists every node of the period at its largest, and narrows the period to where there are any.
func (p *reader) findNodes(ctx context.Context, start, end time.Time) error {
	coarse := interval * (end.Sub(start)/interval/maxPoints + 1)
	counts, err := p.query(ctx, "count("+sizes+")", promv1.Range{Start: start, End: end, Step: coarse})
	if err != nil {
		return err
	}
	if len(counts) == 0 || len(counts[0].Values) == 0 {
		return fmt.Errorf("%s has no kube_node_status_capacity since %s: does it scrape kube-state-metrics 2 or later?", p.name, start.UTC().Format(time.DateOnly))
	}
	seen := counts[0].Values
	p.found.Start, p.found.End = seen[0].Timestamp.Time(), seen[len(seen)-1].Timestamp.Time().Add(coarse-interval)
	if p.found.End.After(end) {
		p.found.End = end
	}

	period := model.Duration(end.Sub(start) + interval)
	largest, err := p.query(ctx, fmt.Sprintf("max_over_time((%s)[%s:%s])", sizes, period, model.Duration(interval)), promv1.Range{Start: end, End: end, Step: coarse})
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
		p.nodeIndex[name] = len(p.found.Nodes)
		p.found.Nodes = append(p.found.Nodes, trace.Node{Name: name, Capacity: capacity[name]})
	}
	return nil
}

func millicores(cores model.SampleValue) int64 { return whole(1000 * cores) }

func whole(v model.SampleValue) int64 {
	return int64(math.Round(min(max(float64(v), 0), 1<<52)))
}

func (p *reader) steps(ctx context.Context, yield func(trace.Step, error) bool) error {
	step, measured := trace.Step{Pods: make([][]trace.Pod, len(p.found.Nodes))}, false
	for start := p.found.Start; !start.After(p.found.End); start = start.Add(stepsPerQuery * interval) {
		count := min(int(p.found.End.Sub(start)/interval)+1, stepsPerQuery)
		b, err := p.fetch(ctx, start, count)
		if err != nil {
			return err
		}
		for i := range count {
			step.Time = start.Add(time.Duration(i) * interval)
			if !b.fill(&step, i, p.nodeIndex) {
				continue
			}
			if measured = true; !yield(step, nil) {
				return nil
			}
		}
	}
	if !measured {
		return fmt.Errorf("%s has no pod with container_cpu_usage_seconds_total, container_memory_working_set_bytes and a node: does it scrape cAdvisor, and keep kube_pod_info?", p.name)
	}
	return nil
}
