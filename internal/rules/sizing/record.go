// Package sizing works out what to lend a pod from what its workload has used. It does no I/O and reads no clock.
package sizing

import (
	"math"
	"math/bits"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// EnoughRuns is how many whole runs it takes before a pod is lent less than it requests.
	EnoughRuns = 5
	// The mean CPU is that of about so many runs. The largest memory is that of one or two windows.
	cpuRuns, window = 50, 25
	// memoryMargin is the least room above the largest run, and raise what a pod that was ended for its memory gets above what it held.
	memoryMargin, raise = 1.15, 1.5
	// spreads above the mean CPU are lent too, since the runs up there are the ones that a full node slows.
	spreads = 1.5

	leastCPU, leastMemory = 10, 32 << 20
)

// Record is what is known of a workload, in shares of its pods' requests. Its fields are stored.
type Record struct {
	Runs     uint16
	InWindow uint8
	// CPU is the mean, and Spread the mean distance from it.
	CPU, Spread float32
	// Memory is the largest of this window and of the last. Growth is the most by which a run has passed all before it.
	Memory, Growth [2]float32
	// Seen is when it last had a run, in minutes since 1970.
	Seen uint32
}

// Learn takes in a run. One that is not whole may have stopped short of its peak, so it can only raise the size.
func (r *Record) Learn(run *v1alpha1.Run) {
	memory, largest := float32(max(run.Memory, 0))/1000, r.largest()
	if run.Ending == v1alpha1.RunOutgrown {
		r.Memory[0] = max(r.Memory[0], 1, raise*memory/memoryMargin)
		return
	}
	// The first few runs pass each other by chance.
	if r.Runs >= EnoughRuns-1 && largest > 0 {
		r.Growth[0] = max(r.Growth[0], memory/largest)
	}
	r.Memory[0] = max(r.Memory[0], memory)
	if run.Ending != v1alpha1.RunWhole {
		return
	}
	r.Runs = min(r.Runs, math.MaxUint16-1) + 1
	cpu, among := float32(max(run.CPU, 0))/1000, float32(min(r.Runs, cpuRuns))
	r.CPU += (cpu - r.CPU) / among
	r.Spread += (max(cpu-r.CPU, r.CPU-cpu) - r.Spread) / among
	if r.InWindow++; r.InWindow >= window {
		r.InWindow, r.Memory, r.Growth = 0, [2]float32{0, r.Memory[0]}, [2]float32{0, r.Growth[0]}
	}
}

func (r *Record) largest() float32 { return max(r.Memory[0], r.Memory[1]) }

// Ask is what a pod's size depends on, besides its workload's record.
type Ask struct {
	Requested reclaimed.Resources
	// Unstated means that some of the CPU in Requested is only a default.
	Unstated bool
	// Limits are the pod's own, and LargestOffer the most that any node offers.
	Limits, LargestOffer reclaimed.Resources
}

// Size returns what to lend. The zero Record gives the request.
func (r *Record) Size(ask *Ask) reclaimed.Resources {
	size, largest := ask.Requested, float64(r.largest())
	if r.Runs >= EnoughRuns {
		size.CPU = coarse(max(reclaimed.Scale(size.CPU, float64(r.CPU+spreads*r.Spread)), leastCPU), leastCPU, false)
		margin := max(memoryMargin, float64(max(r.Growth[0], r.Growth[1])))
		size.Memory = coarse(max(reclaimed.Scale(size.Memory, margin*largest), leastMemory), 1<<20, true)
	}
	// A pod is lent more than it requests only for memory that its workload has really held, or for CPU that it does not state.
	most := ask.Requested
	if largest > 1 {
		most.Memory = coarse(reclaimed.Scale(most.Memory, memoryMargin*largest), 1<<20, true)
		size.Memory = most.Memory
	}
	if ask.Unstated {
		most.CPU = reclaimed.Saturated
	}
	// And never so much that it would find no node.
	fits := reclaimed.Resources{CPU: ask.LargestOffer.CPU / 2, Memory: ask.LargestOffer.Memory / 10 * 9}
	above := most.Least(fits).Least(ask.Limits).Sub(ask.Requested)
	return size.Least(ask.Requested.Add(above))
}

// coarse keeps four bits of a number of units, so that a workload's pods have few sizes. The scheduler's cost goes by those.
func coarse(amount, unit int64, up bool) int64 {
	step := unit << max(bits.Len64(uint64(amount/unit))-4, 0)
	extra := step / 2
	if up {
		extra = step - 1
	}
	return reclaimed.Sum(amount, extra) / step * step
}
