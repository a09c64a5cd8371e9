// Package replay runs the agent's Lender over a trace, and scores it beside the peers' formulas.
package replay

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/simulate"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// warmUp is the start of a trace that is not scored.
	warmUp = 24 * time.Hour
	// A longer time between two steps is a gap: the first one's forecast cannot be scored.
	maxStep = forecast.Horizon
)

// Options are all optional.
type Options struct {
	// Policy is the built-in defaults if nil. Reclaim is on unless it says otherwise.
	Policy *v1alpha1.ReclaimPolicySpec
	// Copies is how many times each of the trace's jobs is submitted. Zero means once.
	Copies int
	Prices Prices
	// Compare adds the scores at other risks, and runs the jobs under Koordinator's defaults too.
	Compare bool
	// Predictions receives a CSV row for every node and step.
	Predictions io.Writer
	// Progress is called after each step with the share of the trace's time that is done.
	Progress func(done float64)
}

// Run replays a trace. Its memory grows with the nodes and their pods, not with the steps.
func Run(ctx context.Context, t *trace.Trace, opts Options) (*Result, error) {
	r := newRun(t, &opts)
	predictions := newPredictions(opts.Predictions)
	for step, err := range t.Steps {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		r.advance(step.Time)
		r.sieve.Clean(step)
		r.observeAll(&step)
		for i := range r.nodes {
			r.follow(i, &step)
			predictions.add(step.Time, &r.nodes[i])
		}
		r.batch.report(r.nodes, step.Time)
		if opts.Progress != nil {
			opts.Progress(r.share(step.Time))
		}
	}
	return r.result(), predictions.flush()
}

type run struct {
	trace       *trace.Trace
	spec        v1alpha1.ReclaimPolicySpec
	prices      Prices
	compare     bool
	copies      int
	ledger      ledger
	batch       *batch // nil without jobs
	cpu, memory supply
	sieve       trace.Sieve
	scoredFrom  time.Time
	nodes       []node
	// now is the latest step, and clock the time up to it less the gaps in which no node has data.
	now             time.Time
	clock, lastStep time.Duration
}

type node struct {
	trace.Node
	model       *simulate.Node
	policy      lending.Policy
	pods        []trace.Pod // of its latest step
	first, last time.Time
	gaps        time.Duration
	// to is its last step on the run's clock, and interval is its longest step that is no gap.
	to, interval time.Duration
	// opened and open are its first and last steps on a clock that stands while it is closed.
	opened, open time.Duration
	// present is whether its latest step still stands, and offer is what it gave.
	present     bool
	offer       struct{ cpu, memory float64 }
	cpu, memory scorer
	verdict     verdict
	role        trace.Role
	// closed is the time for which it was known not to lend, unlike that in which its data is merely missing.
	closed time.Duration
	// steps counts its steps, and strangers those whose first pod was not in the step before.
	steps, strangers int
}

func (n *node) lends() bool { return *n.policy.Settings.EnableReclaim }

func newRun(t *trace.Trace, opts *Options) *run {
	opts.Copies = max(opts.Copies, 1)
	r := &run{trace: t, prices: opts.Prices, compare: opts.Compare, copies: opts.Copies, ledger: newLedger(len(t.Nodes)), sieve: trace.Sieve{Nodes: t.Nodes}, scoredFrom: t.Start.Add(warmUp), nodes: make([]node, len(t.Nodes))}
	if span := t.End.Sub(t.Start); span < warmUp+forecast.Horizon {
		r.scoredFrom = t.Start.Add(span / 4)
	}
	if opts.Policy != nil {
		r.spec = *opts.Policy
	}
	if r.spec.Settings.EnableReclaim == nil {
		r.spec.Settings.EnableReclaim = new(true)
	}
	for i, n := range t.Nodes {
		settings, _ := policy.Resolve(&r.spec, labels.Merge(labels.Set{corev1.LabelHostname: n.Name}, n.Labels))
		settings.DryRun = new(false)
		r.nodes[i] = node{Node: n, model: simulate.NewNode(n.Capacity), policy: lending.Policy{Settings: settings}, cpu: scorer{peak: n.Capacity.CPU}, memory: scorer{peak: n.Capacity.Memory}}
	}
	if len(t.Jobs) > 0 {
		r.batch = newBatch(r.nodes, t, opts, r.spec.Sizing)
	}
	return r
}

// advance plays the time since the last step, unless it is a gap.
func (r *run) advance(now time.Time) {
	if elapsed := now.Sub(r.now); elapsed <= maxStep {
		scored := !r.now.Before(r.scoredFrom)
		var cpu, memory float64
		for i := range r.nodes {
			n := &r.nodes[i]
			if n.present {
				cpu, memory = cpu+n.offer.cpu, memory+n.offer.memory
			}
			if n.role == trace.Closed || n.role == trace.Spare {
				n.closed += elapsed
			}
		}
		if r.clock += elapsed; scored {
			r.cpu.add(r.now, elapsed, cpu/cpuKind.perUnit)
			r.memory.add(r.now, elapsed, memory/memoryKind.perUnit)
			r.ledger.add(r.now, elapsed, r.nodes)
		}
		r.batch.each(func(c *simulate.Cluster) { c.Advance(now, elapsed, scored) })
	}
	r.now, r.lastStep = now, now.Sub(r.now)
}

// observeAll spreads the nodes that are measured over the machine's cores.
func (r *run) observeAll(step *trace.Step) {
	const nodesToAWorker = 32
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < len(r.nodes); i = int(next.Add(1)) - 1 {
			if len(step.Pods[i]) > 0 {
				r.observe(i, step.Time, step.Pods[i])
			}
		}
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(r.nodes)/nodesToAWorker) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
}

// follow notes what a node is there for. Where a trace does not say, nodes need not be measured at the same times.
func (r *run) follow(i int, step *trace.Step) {
	n, role := &r.nodes[i], step.Role(i)
	silent := r.clock - n.to
	if role != trace.Lender && step.Roles == nil && n.present && silent < n.interval {
		return
	}
	if n.role = role; role != trace.Lender {
		n.present = false
		r.batch.miss(i, role == trace.Spare || silent > maxStep)
	}
}

// share is how far through the trace a time is.
func (r *run) share(at time.Time) float64 {
	return at.Sub(r.trace.Start).Seconds() / max(r.trace.End.Sub(r.trace.Start).Seconds(), 1)
}

func (r *run) observe(i int, now time.Time, pods []trace.Pod) {
	n := &r.nodes[i]
	n.steps++
	if len(n.pods) > 0 && !slices.ContainsFunc(n.pods, func(p trace.Pod) bool { return p.Name == pods[0].Name }) {
		n.strangers++
	}
	if len(n.pods) == 0 {
		n.first, n.opened = now, r.clock-n.closed
	} else if elapsed := now.Sub(n.last); n.role != trace.Lender && n.role != trace.Absent {
		n.interval = max(n.interval, min(elapsed, r.lastStep))
	} else if elapsed > maxStep {
		n.gaps += elapsed
	} else {
		n.interval = max(n.interval, elapsed)
	}
	n.pods, n.last, n.to, n.present = append(n.pods[:0], pods...), now, r.clock, true
	n.open = r.clock - n.closed
	cpu := moment{at: now, clock: r.clock, open: n.open, scored: !now.Before(r.scoredFrom), column: min(int(r.share(now)*columns), columns-1)}
	memory := cpu
	for _, p := range pods {
		cpu.requests, cpu.use = cpu.requests+float64(p.Request.CPU), cpu.use+float64(p.Use.CPU)
		memory.requests, memory.use = memory.requests+float64(p.Request.Memory), memory.use+float64(p.Use.Memory)
	}
	n.model.Observe(now, pods)
	decision := n.model.Decide(now, &n.policy)
	outlook := &decision.Outlook
	n.cpu.peak, n.memory.peak = outlook.CPU.OnlineForecast, outlook.Memory.OnlineForecast
	cpu.guesses[byPolicy], memory.guesses[byPolicy] = n.guess(outlook.CPU), n.guess(outlook.Memory)
	if r.compare {
		n.model.Lender.AtRisks(&outlook.Policy.Settings, *outlook.CPU, *outlook.Memory, curveRisks[:], func(i int, cpuTerms, memoryTerms *offer.Terms) {
			cpu.guesses[byRisk+i], memory.guesses[byRisk+i] = n.guess(cpuTerms), n.guess(memoryTerms)
		})
	}
	cpuKind.guessAsPeers(&cpu, float64(n.Capacity.CPU))
	memoryKind.guessAsPeers(&memory, float64(n.Capacity.Memory))
	n.offer.cpu, n.offer.memory = cpu.guesses[byPolicy].offer, memory.guesses[byPolicy].offer
	r.batch.decide(i, n, now, &decision, reclaimed.Resources{CPU: int64(cpu.guesses[byKoordinator].offer), Memory: int64(memory.guesses[byKoordinator].offer)})
	n.cpu.add(&cpu)
	n.memory.add(&memory)
}

func (n *node) guess(terms *offer.Terms) guess {
	if !n.lends() {
		return guess{peak: float64(terms.OnlineForecast)}
	}
	return guess{float64(terms.OnlineForecast), float64(terms.Offer)}
}
