package trace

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
)

const (
	prometheusStep = 5 * time.Minute
	// Prometheus refuses more than 11,000 points a series. Six hours at a time also keeps a large cluster's answers small.
	maxPoints, stepsPerQuery = 10_000, 72
	queryTimeout             = 3 * time.Minute
)

// FromPrometheus reads the given time before end from the series of cAdvisor and kube-state-metrics.
// What a node uses or reserves outside pods is a pod named forecast.SystemID.
func FromPrometheus(ctx context.Context, address *url.URL, end time.Time, length time.Duration) (*Trace, error) {
	client, err := api.NewClient(api.Config{Address: address.String()})
	if err != nil {
		return nil, err
	}
	p := &prometheus{api: promv1.NewAPI(client), name: address.Redacted(), nodeIndex: map[string]int{}}
	end = end.Truncate(prometheusStep)
	if err := p.findNodes(ctx, end.Add(-length), end); err != nil {
		return nil, err
	}
	p.trace.Steps = func(yield func(Step, error) bool) {
		if err := p.steps(ctx, yield); err != nil {
			yield(Step{}, err)
		}
	}
	return &p.trace, nil
}

type prometheus struct {
	api       promv1.API
	name      string
	trace     Trace
	nodeIndex map[string]int
}

func (p *prometheus) query(ctx context.Context, query string, span promv1.Range) (model.Matrix, error) {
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
func (p *prometheus) findNodes(ctx context.Context, start, end time.Time) error {
	coarse := prometheusStep * (end.Sub(start)/prometheusStep/maxPoints + 1)
	counts, err := p.query(ctx, "count("+sizes+")", promv1.Range{Start: start, End: end, Step: coarse})
	if err != nil {
		return err
	}
	if len(counts) == 0 || len(counts[0].Values) == 0 {
		return fmt.Errorf("%s has no kube_node_status_capacity since %s: does it scrape kube-state-metrics 2 or later?", p.name, start.UTC().Format(time.DateOnly))
	}
	seen := counts[0].Values
	p.trace.Start, p.trace.End = seen[0].Timestamp.Time(), seen[len(seen)-1].Timestamp.Time().Add(coarse-prometheusStep)
	if p.trace.End.After(end) {
		p.trace.End = end
	}

	period := model.Duration(end.Sub(start) + prometheusStep)
	largest, err := p.query(ctx, fmt.Sprintf("max_over_time((%s)[%s:%s])", sizes, period, model.Duration(prometheusStep)), promv1.Range{Start: end, End: end, Step: coarse})
	if err != nil {
		return err
	}
	capacity := map[string]Resources{}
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
		p.nodeIndex[name] = len(p.trace.Nodes)
		p.trace.Nodes = append(p.trace.Nodes, Node{name, capacity[name]})
	}
	return nil
}

func millicores(cores model.SampleValue) int64 { return whole(1000 * cores) }

func whole(v model.SampleValue) int64 {
	return int64(math.Round(min(max(float64(v), 0), maxNumber*MiB)))
}

func (p *prometheus) steps(ctx context.Context, yield func(Step, error) bool) error {
	step, measured := Step{Pods: make([][]Pod, len(p.trace.Nodes))}, false
	for start := p.trace.Start; !start.After(p.trace.End); start = start.Add(stepsPerQuery * prometheusStep) {
		count := min(int(p.trace.End.Sub(start)/prometheusStep)+1, stepsPerQuery)
		b, err := p.fetch(ctx, start, count)
		if err != nil {
			return err
		}
		for i := range count {
			step.Time = start.Add(time.Duration(i) * prometheusStep)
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
