package main

import (
	"context"
	"slices"

	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
)

// scoreUnseen gives the mean over new placements of a trace, played forwards and backwards. Backwards, the bursts
// that break a pod's record are other ones, so that is the nearest thing to new data.
func scoreUnseen(recorded *trace.Trace) (cpu, memory replay.Score, _ error) {
	var steps []trace.Step
	for step, err := range recorded.Steps {
		if err != nil {
			return cpu, memory, err
		}
		steps = append(steps, step.Clone())
	}
	backwards := slices.Clone(steps)
	slices.Reverse(backwards)
	for i := range backwards {
		backwards[i].Time = recorded.Start.Add(recorded.End.Sub(backwards[i].Time))
	}
	const arrangements = 8
	for i := range arrangements {
		held := inMemory(recorded, recorded.Nodes, [][]trace.Step{steps, backwards}[i%2])
		result, err := replay.Run(context.Background(), trace.Derive(held, trace.Upheaval{Seed: uint64(100 + i), Shuffle: true}), replay.Options{})
		if err != nil {
			return cpu, memory, err
		}
		for mean, one := range map[*replay.Score]replay.Score{&cpu: result.CPU.Methods[0], &memory: result.Memory.Methods[0]} {
			mean.Captured += one.Captured / arrangements
			mean.ViolationPercent += one.ViolationPercent / arrangements
		}
	}
	return cpu, memory, nil
}

func inMemory(t *trace.Trace, nodes []trace.Node, steps []trace.Step) *trace.Trace {
	return &trace.Trace{Nodes: nodes, Start: t.Start, End: t.End, Steps: func(yield func(trace.Step, error) bool) {
		for _, step := range steps {
			// Replay may mend a step, and the variants are replayed side by side.
			if !yield(step.Clone(), nil) {
				return
			}
		}
	}}
}
