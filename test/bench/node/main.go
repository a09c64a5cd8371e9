//go:build linux

// Command node benchmarks the real agent on real cgroups of this machine. It needs the right to create them.
//
//	node latency   what each way of running batch work does to a service's tail latency
//	node neighbours   the same for each kind of neighbour
//	node agent     what the agent costs with many pods, and how soon it reacts
//	node trial     whether kubectl gleaner trial finds harm, with a lever off and on
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"
)

type options struct {
	rounds        int
	networkRounds int
	duration      time.Duration
	arms          string
	out           string

	// These are for the service and the neighbour, which are this program too.
	warmUp    time.Duration
	seed      uint64
	bursty    bool
	steps     int
	namespace string
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() (err error) {
	var o options
	flag.IntVar(&o.rounds, "rounds", 11, "how often to measure each arm")
	flag.IntVar(&o.networkRounds, "network-rounds", 3, "the same for the neighbours that use the network")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long one measurement lasts; each network neighbour has a length of its own")
	flag.DurationVar(&o.warmUp, "warm-up", warmUp, "how long a service or a neighbour runs before it is measured")
	flag.StringVar(&o.arms, "arms", "", "a regular expression that picks the arms, or the neighbours, to run")
	flag.StringVar(&o.out, "out", "out", "where to write the results")
	flag.Uint64Var(&o.seed, "seed", 0, "seeds the service's arrivals")
	flag.BoolVar(&o.bursty, "bursty", false, "makes the service's arrivals come in bursts")
	flag.IntVar(&o.steps, "steps", 0, "makes each request so many steps of a pointer chase")
	flag.StringVar(&o.namespace, "namespace", "", "makes each request an echo from this network namespace")
	flag.Parse()
	if flag.Arg(0) == serviceCommand {
		return serve(&o)
	}
	for _, n := range neighbours() {
		if flag.Arg(0) == neighbourCommand && flag.Arg(1) == n.key {
			return n.run(&o)
		}
	}
	benchmark, known := map[string]func(context.Context, *rig, options) error{"latency": benchLatency, "neighbours": benchNeighbours, "agent": benchAgent, "trial": benchTrial}[flag.Arg(0)]
	if !known || o.rounds < 1 || o.networkRounds < 1 {
		return errors.New("usage: node [flags] latency|neighbours|agent|trial")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	r, err := newRig(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	return benchmark(ctx, r, o)
}

// quantile takes the nearest rank.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(q*float64(len(sorted)-1)+0.5)]
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
