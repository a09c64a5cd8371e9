package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
)

const (
	// violationPenalty is the lost share of capacity that is as bad as violations at e times the stated risk.
	violationPenalty = 0.1
	// A search tries each constant this many times larger and smaller, and takes finer steps when none helps.
	firstFactor, lastFactor = 1.5, 1.01
)

// fit searches from the shipped constants, on every other node. It judges the result on the nodes in between too.
//
// It only prints the values, with times in seconds. Copy them in only if the loss on those other nodes falls, and then run
// `make bench-forecast`. The shipped values come from a loss of the same kind but another search, so this one does not reproduce them.
func fit(recorded []*trace.Trace, nodes int, budget time.Duration) error {
	var seen, unseen []*trace.Trace
	for _, t := range recorded {
		even, odd, err := split(t, nodes)
		if err != nil {
			return err
		}
		seen, unseen = append(seen, withVariants(even)...), append(unseen, withVariants(odd)...)
	}
	shipped := make([]float64, len(constants))
	for i, c := range constants {
		shipped[i] = *c.value
	}
	unseenBefore, err := meanLoss(unseen)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(budget)
	before, after, err := search(constants, func() (float64, error) { return meanLoss(seen) }, func() bool { return time.Now().After(deadline) })
	if err != nil {
		return err
	}
	unseenAfter, err := meanLoss(unseen)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\n\tshipped\tfitted\nloss on the fitted nodes\t%.4f\t%.4f\nloss on the others\t%.4f\t%.4f\n", before, after, unseenBefore, unseenAfter)
	for i, c := range constants {
		fmt.Fprintf(table, "%s\t%.4g\t%.4g\n", c.name, shipped[i], *c.value)
	}
	return table.Flush()
}

// search changes one constant at a time, and keeps each change that lowers the loss. It needs no gradient, which a count of violations lacks.
func search(constants []constant, loss func() (float64, error), spent func() bool) (first, least float64, err error) {
	if first, err = loss(); err != nil {
		return 0, 0, err
	}
	least = first
	random := rand.New(rand.NewPCG(1, 1))
	for factor := firstFactor; factor > lastFactor; {
		start := least
		for _, i := range random.Perm(2 * len(constants)) {
			if spent() {
				return first, least, nil
			}
			c, change := constants[i/2], []float64{factor, 1 / factor}[i%2]
			kept := *c.value
			if *c.value *= change; c.name == "inheritedTrust" {
				*c.value = min(*c.value, 1) // a history with more is refused as damaged
			}
			switch tried, err := loss(); {
			case err != nil:
				return 0, 0, err
			case tried < least:
				least = tried
				fmt.Printf("loss %.4f with %s = %.4g\n", least, c.name, *c.value)
			default:
				*c.value = kept
			}
		}
		if least == start {
			factor = math.Sqrt(factor)
		}
	}
	return first, least, nil
}

// meanLoss is the share of lendable capacity that the forecast holds back, plus a penalty where it breaks its risk.
// It is the mean over the traces, both resources and all of replay's risks.
func meanLoss(traces []*trace.Trace) (float64, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	results := make([]*replay.Result, len(traces))
	for i, t := range traces {
		group.Go(func() (err error) {
			if results[i], err = replay.Run(context.Background(), t, replay.Options{Compare: true}); err == nil && results[i].ScoredSteps == 0 {
				return errors.New("a trace is too short to score")
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	var sum, count float64
	for _, result := range results {
		for _, s := range slices.Concat(result.CPU.ByRisk, result.Memory.ByRisk) {
			sum += 1 - s.Captured + violationPenalty*math.Log(max(s.ViolationPercent/s.RiskPercent, 1))
			count++
		}
	}
	return sum / count, nil
}

// split reads a trace's even and odd nodes into memory, at most so many of each.
func split(t *trace.Trace, most int) (even, odd *trace.Trace, _ error) {
	if len(t.Nodes) < 2 {
		return nil, nil, errors.New("a trace needs two nodes: one to fit on, and one to judge the fit")
	}
	used := min(len(t.Nodes), 2*most)
	var steps [2][]trace.Step
	for step, err := range t.Steps {
		if err != nil {
			return nil, nil, err
		}
		for half := range steps {
			part := trace.Step{Time: step.Time, Pods: everyOther(step.Pods[half:used])}
			steps[half] = append(steps[half], part.Clone())
		}
	}
	return inMemory(t, everyOther(t.Nodes[:used]), steps[0]), inMemory(t, everyOther(t.Nodes[1:used]), steps[1]), nil
}

func everyOther[T any](all []T) (some []T) {
	for pair := range slices.Chunk(all, 2) {
		some = append(some, pair[0])
	}
	return some
}

func withVariants(t *trace.Trace) []*trace.Trace {
	all := []*trace.Trace{t}
	for _, v := range variants {
		all = append(all, trace.Derive(t, v.upheaval))
	}
	return all
}
