// Package replay runs the agent's forecast and offer over a trace, and scores them beside the peers' formulas.
package replay

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// warmUp is the start of a trace that is not scored.
const warmUp = 24 * time.Hour

// Options are all optional.
type Options struct {
	// Policy is the built-in defaults if nil. Reclaim is on unless it says otherwise.
	Policy *v1alpha1.ReclaimPolicySpec
	// Predictions receives a CSV row for every node and step.
	Predictions io.Writer
	// Progress is called after each step with the share of the trace's time that is done.
	Progress func(done float64)
}

// Run replays a trace. Its memory grows with the nodes and their pods, not with the steps.
func Run(ctx context.Context, t *trace.Trace, opts Options) (*Result, error) {
	r := newRun(t, opts.Policy)
	predictions := newPredictions(opts.Predictions)
	for step, err := range t.Steps {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		for i, pods := range step.Pods {
			if len(pods) > 0 {
				r.observe(&r.nodes[i], step.Time, pods)
			}
			predictions.add(step.Time, &r.nodes[i])
		}
		if opts.Progress != nil {
			opts.Progress(r.share(step.Time))
		}
	}
	return r.result(), predictions.flush()
}

type run struct {
	trace       *trace.Trace
	spec        v1alpha1.ReclaimPolicySpec
	scoredFrom  time.Time
	nodes       []node
	cpu, memory tally
	// steps counts nodes' steps, and strangers those whose first pod was not in the node's step before.
	steps, strangers int
}

type node struct {
	name        string
	lends       bool
	cpu, memory resource
}

// resource is the replay of one resource on one node.
type resource struct {
	capacity int64
	risk     float64
	rule     lending.Rule
	history  *forecast.History
	usage    []forecast.Usage
	peak     int64 // the latest forecast; the capacity until the node is measured
	scorer   scorer
}

func newRun(t *trace.Trace, spec *v1alpha1.ReclaimPolicySpec) *run {
	r := &run{trace: t, scoredFrom: t.Start.Add(warmUp), nodes: make([]node, len(t.Nodes)), cpu: tally{kind: cpuKind}, memory: tally{kind: memoryKind}}
	if span := t.End.Sub(t.Start); span < warmUp+forecast.Horizon {
		r.scoredFrom = t.Start.Add(span / 4)
	}
	if spec != nil {
		r.spec = *spec
	}
	if r.spec.Settings.EnableReclaim == nil {
		r.spec.Settings.EnableReclaim = new(true)
	}
	for i, n := range t.Nodes {
		settings, _ := policy.Resolve(&r.spec, map[string]string{corev1.LabelHostname: n.Name})
		cpu, memory := lending.Rules(&settings, reclaimed.Resources(n.Capacity))
		r.nodes[i] = node{
			name: n.Name, lends: *settings.EnableReclaim,
			cpu:    newResource(n.Capacity.CPU, settings.CPUHeadroom.RiskPercent, cpu),
			memory: newResource(n.Capacity.Memory, settings.MemoryHeadroom.RiskPercent, memory),
		}
	}
	return r
}

func newResource(capacity int64, risk v1alpha1.Decimal, rule lending.Rule) resource {
	return resource{capacity: capacity, peak: capacity, risk: risk.Float(), rule: rule, history: forecast.NewHistory()}
}

// share is how far through the trace a time is.
func (r *run) share(at time.Time) float64 {
	return at.Sub(r.trace.Start).Seconds() / max(r.trace.End.Sub(r.trace.Start).Seconds(), 1)
}

func (r *run) observe(n *node, now time.Time, pods []trace.Pod) {
	r.steps++
	if len(n.cpu.usage) > 0 && !slices.ContainsFunc(n.cpu.usage, func(u forecast.Usage) bool { return u.ID == pods[0].Name }) {
		r.strangers++
	}
	n.cpu.usage, n.memory.usage = n.cpu.usage[:0], n.memory.usage[:0]
	for _, p := range pods {
		n.cpu.usage = append(n.cpu.usage, forecast.Usage{ID: p.Name, Workload: p.Workload, Request: p.Request.CPU, Use: p.Use.CPU})
		n.memory.usage = append(n.memory.usage, forecast.Usage{ID: p.Name, Workload: p.Workload, Request: p.Request.Memory, Use: p.Use.Memory})
	}
	m := moment{at: now, scored: !now.Before(r.scoredFrom), column: min(int(r.share(now)*columns), columns-1)}
	n.cpu.observe(m, n.lends, &r.cpu)
	n.memory.observe(m, n.lends, &r.memory)
}

func (r *resource) observe(m moment, lends bool, total *tally) {
	for _, u := range r.usage {
		m.requests += float64(u.Request)
		m.use += float64(u.Use)
	}
	r.history.Observe(m.at, r.capacity, r.usage)
	gleaner := func(peak int64) guess {
		if !lends {
			return guess{peak: float64(peak)}
		}
		return guess{float64(peak), float64(r.rule.Offer(r.rule.Room(peak)))}
	}
	peer := func(peak float64) guess { return guess{peak, max(float64(r.capacity)-peak, 0)} }

	r.peak = r.history.Peak(r.risk)
	m.guesses[byPolicy] = gleaner(r.peak)
	m.guesses[byKoordinator] = peer(m.use + total.kind.koordinatorMargin*float64(r.capacity))
	m.guesses[byKatalyst] = peer(m.use * total.kind.katalystFactor)
	for i, risk := range curveRisks {
		m.guesses[byRisk+i] = gleaner(r.history.Peak(risk))
	}
	r.scorer.add(&m, total)
}
