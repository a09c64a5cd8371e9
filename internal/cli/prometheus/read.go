package prometheus

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/internal/cli/trace"
)

// Scope says what to make of a cluster's series.
type Scope struct {
	*choice.Choice

	// SystemUse stands in for series of the nodes' own use, where there are none.
	SystemUse *trace.Resources
	// SkipJobs saves reading the batch pods' own history.
	SkipJobs bool
}

// Read returns the given time before end.
// What a node uses or reserves outside pods is a pod named forecast.SystemID.
func (s *Server) Read(ctx context.Context, scope *Scope, end time.Time, length time.Duration) (*trace.Trace, error) {
	p := &reader{Server: s, scope: scope, nodeIndex: map[string]int32{}}
	end = end.Truncate(interval)
	if err := p.readNodes(ctx, span{end.Add(-length - interval), end}); err != nil {
		return nil, err
	}
	if !scope.SkipJobs {
		if err := p.readJobs(ctx); err != nil {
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
	found     trace.Trace
	nodeIndex map[string]int32
	// aliases has the nodes that have had an address or another name.
	aliases map[string][]int32
	// podLabels has the keys that some pod's kube_pod_labels had.
	podLabels choice.Exported
}

// period ends with each of the trace's steps.
func (p *reader) period() span { return span{p.found.Start.Add(-interval), p.found.End} }

func (p *reader) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.found.Notes, note) {
		p.found.Notes = append(p.found.Notes, note)
	}
}

func millicores(cores model.SampleValue) int64 { return whole(1000 * cores) }

func whole(v model.SampleValue) int64 {
	return int64(math.Round(min(max(float64(v), 0), 1<<52)))
}

func setAmount(amount *trace.Resources, resource model.LabelValue, value model.SampleValue) {
	switch resource {
	case "cpu":
		amount.CPU = max(amount.CPU, millicores(value))
	case "memory":
		amount.Memory = max(amount.Memory, whole(value))
	}
}
