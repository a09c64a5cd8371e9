// This benchmark runs Gleaner's scheduler and stock kube-scheduler in turn against one real API server.
// docs/internals/benchmarks.md has the method and the figures.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/pflag"

	"gleaner.dev/gleaner/test/sandbox"
)

type options struct {
	nodes      []int
	pods       int
	rounds     int
	backlog    int
	samples    int
	parts      []string
	schedulers []string
	openb      string
	profiles   string
}

func main() {
	var o options
	pflag.IntSliceVar(&o.nodes, "nodes", []int{500, 5000}, "cluster sizes")
	pflag.IntVar(&o.pods, "pods", 2000, "pods in a burst")
	pflag.IntVar(&o.rounds, "rounds", 3, "bursts for each figure")
	pflag.IntVar(&o.backlog, "backlog", 10000, "Pending pods in the backlog and selectors parts")
	pflag.IntVar(&o.samples, "samples", 200, "samples for each latency")
	pflag.StringSliceVar(&o.parts, "parts", []string{"identical", "mixed", "preemption", "teams", "backlog", "selectors", "join", "shares", "agents"}, "what to measure")
	pflag.StringSliceVar(&o.schedulers, "schedulers", []string{gleaner, stock, stockTuned}, "who takes part; "+stockTuned+" is stock with the settings that Gleaner ships for speed")
	pflag.StringVar(&o.openb, "openb", "", "folder of Alibaba's openb trace, for the mixed shapes (default: generated ones)")
	pflag.StringVar(&o.profiles, "profiles", "", "folder for CPU and heap profiles of the start of each run, which slows it")
	pflag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, &o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o *options) error {
	if o.pods < 1 || o.rounds < 1 || o.samples < 1 || o.backlog <= o.samples || len(o.nodes) == 0 || slices.Min(o.nodes) <= o.samples {
		return errors.New("--pods, --rounds and --samples must be at least 1, and --backlog and --nodes above --samples")
	}
	parts := map[string]func(*bench, context.Context) error{
		"identical":  (*bench).identical,
		"mixed":      (*bench).mixed,
		"preemption": (*bench).preemption,
		"backlog":    (*bench).withBacklog,
		"teams":      (*bench).manyTeams,
	}
	// These change their cluster, so each has its own.
	apart := map[string]struct {
		nodes int
		run   func(*bench, context.Context) error
	}{
		"selectors": {slices.Max(o.nodes), (*bench).withSelectors},
		"join":      {slices.Max(o.nodes), (*bench).join},
		"shares":    {teamNodes, (*bench).shares},
	}
	var chosen []func(*bench, context.Context) error
	for _, name := range o.parts {
		switch part := parts[name]; {
		case name == "agents":
			printAgentWrites()
		case apart[name].run != nil:
			if err := runOn(ctx, o, apart[name].nodes, apart[name].run); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		case part == nil:
			return fmt.Errorf("--parts has an unknown part, %q", name)
		default:
			chosen = append(chosen, part)
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	for _, nodes := range o.nodes {
		if err := runOn(ctx, o, nodes, chosen...); err != nil {
			return fmt.Errorf("with %d nodes: %w", nodes, err)
		}
	}
	return nil
}

func runOn(ctx context.Context, o *options, nodes int, parts ...func(*bench, context.Context) error) (err error) {
	cluster, err := sandbox.Start(ctx, sandbox.Options{APIServerArgs: []string{"--disable-admission-plugins=TaintNodesByCondition"}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		err = errors.Join(err, cluster.Close())
	}()
	b, err := newBench(ctx, cluster, o, nodes)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if err := part(b, ctx); err != nil {
			return err
		}
	}
	return nil
}
