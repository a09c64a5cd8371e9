package demo

import (
	"fmt"
	"time"

	"gleaner.dev/gleaner/internal/cli/trace"
)

const (
	// turn is the simulated time between exchanges with the API server.
	turn = 5 * time.Minute
	// history is how much usage the agents see before the first batch pod comes, if the trace has that to spare.
	history = 24 * time.Hour

	// In fewer hours, a healthy cluster might see no job finish and none preempted.
	minHours = 4
	maxHours = 24 * 31
	maxNodes = 200
)

// usage is the part of a trace that the demo replays.
type usage struct {
	*trace.Trace
	source   string
	nodes    []trace.Node
	from, to time.Time // batch pods run in between; what comes before is history
}

func loadUsage(options Options) (*usage, error) {
	if options.Nodes < 1 || options.Nodes > maxNodes {
		return nil, fmt.Errorf("--nodes must be from 1 to %d", maxNodes)
	}
	if options.Hours < minHours || options.Hours > maxHours {
		return nil, fmt.Errorf("--hours must be from %d to %d", minHours, maxHours)
	}
	length := time.Duration(options.Hours) * time.Hour
	u := &usage{source: options.Trace}
	if options.Trace == "" {
		u.source = fmt.Sprintf("generated usage (seed %d)", options.Seed)
		u.Trace = trace.Generate(trace.Synthetic{Seed: options.Seed, Nodes: options.Nodes, Step: turn, Duration: history + length})
	} else {
		var err error
		if u.Trace, err = trace.Open(options.Trace); err != nil {
			return nil, fmt.Errorf("reading the trace: %w", err)
		}
	}
	span := u.End.Sub(u.Start)
	if span < minHours*time.Hour {
		return nil, fmt.Errorf("the trace covers %s, and the demo needs %d hours", span, minHours)
	}
	length = min(length, span)
	u.from = u.Start.Add(min(history, span-length))
	u.to = u.from.Add(length)
	u.nodes = u.Nodes[:min(options.Nodes, len(u.Nodes))]
	return u, nil
}

func (u *usage) String() string {
	nodes := fmt.Sprint(len(u.nodes))
	if len(u.nodes) < len(u.Nodes) {
		nodes = fmt.Sprintf("the first %d of %d", len(u.nodes), len(u.Nodes))
	}
	return fmt.Sprintf("%.0f hours of %s on %s nodes", u.to.Sub(u.from).Hours(), u.source, nodes)
}
