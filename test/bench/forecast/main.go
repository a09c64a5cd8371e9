// Command forecast scores the forecast on recorded traces, as they are and with churn and level shifts.
// With -fit it searches for better constants instead.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
)

const day = 24 * time.Hour

var variants = []struct {
	name     string
	upheaval trace.Upheaval
}{
	{"other placement", trace.Upheaval{Seed: 1, Shuffle: true}},
	{"rollouts, daily", trace.Upheaval{Seed: 2, Rollout: day}},
	{"moves, every 3 days", trace.Upheaval{Seed: 3, Move: 3 * day}},
	{"level shifts, weekly", trace.Upheaval{Seed: 4, Shift: 7 * day}},
}

func main() {
	budget := flag.Duration("fit", 0, "search for better constants for this long")
	nodes := flag.Int("nodes", 100, "the most nodes of each trace to fit on")
	flag.Parse()
	var err error
	switch {
	case *budget == 0:
		err = run(flag.Args())
	case *budget < 0 || *nodes < 1:
		err = errors.New("-fit and -nodes must be positive")
	case len(constants) == 0:
		err = runLoosened(os.Args[1:])
	default:
		err = fitTo(flag.Args(), *nodes, *budget)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func generated() *trace.Trace {
	return trace.Generate(trace.Synthetic{Seed: 1, Nodes: 12, Step: 5 * time.Minute, Duration: 21 * day})
}

func fitTo(dirs []string, nodes int, budget time.Duration) error {
	traces := []*trace.Trace{generated()}
	for _, dir := range dirs {
		recorded, err := trace.Open(dir)
		if err != nil {
			return err
		}
		traces = append(traces, recorded)
	}
	defer credit(dirs)
	return fit(traces, nodes, budget)
}

func run(dirs []string) error {
	if len(dirs) == 0 {
		fmt.Println("No recorded traces, so only a generated one follows. Set TRACES to a folder of trace directories: see docs/internals/forecast.md.")
		return score("generated", func() (*trace.Trace, error) { return generated(), nil })
	}
	for _, dir := range dirs {
		if err := score(filepath.Base(dir), func() (*trace.Trace, error) { return trace.Open(dir) }); err != nil {
			return err
		}
	}
	credit(dirs)
	return nil
}

func credit(dirs []string) {
	if slices.ContainsFunc(dirs, func(dir string) bool { return filepath.Base(dir) == "bitbrains" }) {
		fmt.Println("\nbitbrains: Bitbrains IT Services Inc., through the Grid Workloads Archive. docs/internals/forecast.md has the full credits.")
	}
}

func score(name string, open func() (*trace.Trace, error)) error {
	started := time.Now()
	recorded, err := open()
	if err != nil {
		return err
	}
	result, err := replay.Run(context.Background(), recorded, replay.Options{Compare: true})
	if err != nil {
		return err
	}
	fmt.Printf("\n%s: %s Replayed in %.1f s.\n", name, result.Summary(), time.Since(started).Seconds())

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "captured / violations\tCPU\tMemory")
	row := func(name string, cpu, memory replay.Score) {
		fmt.Fprintf(table, "%s\t%.3f / %.2f%%\t%.3f / %.3f%%\n", name, cpu.Captured, cpu.ViolationPercent, memory.Captured, memory.ViolationPercent)
	}
	for i, cpu := range result.CPU.Methods {
		row(cpu.Method, cpu, result.Memory.Methods[i])
	}
	for i, cpu := range result.CPU.ByRisk {
		if cpu.RiskPercent == 0.5 || cpu.RiskPercent == 5 {
			row(cpu.Method, cpu, result.Memory.ByRisk[i])
		}
	}
	for _, v := range variants {
		result, err := replay.Run(context.Background(), trace.Derive(recorded, v.upheaval), replay.Options{})
		if err != nil {
			return err
		}
		row("Gleaner with "+v.name, result.CPU.Methods[0], result.Memory.Methods[0])
	}
	cpu, memory, err := scoreUnseen(recorded)
	if err != nil {
		return err
	}
	row("Gleaner on arrangements that no fit saw", cpu, memory)
	return table.Flush()
}
