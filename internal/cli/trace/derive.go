package trace

import (
	"math"
	"math/rand/v2"
	"strconv"
	"time"
)

// Upheaval is what Derive does to a trace. Each duration is the mean time between events for one pod; zero is never.
type Upheaval struct {
	Seed uint64
	// Shuffle starts the pods on other nodes.
	Shuffle bool
	// Rollout replaces a pod with one of the same workload, on the same node.
	Rollout time.Duration
	// Move has two pods with the same CPU request trade nodes, and arrive as strangers.
	Move time.Duration
	// Shift sets a pod's use to between half and twice what was recorded, up to its request.
	Shift time.Duration
}

// Derive adds churn and level shifts to a trace.
func Derive(t *Trace, u Upheaval) *Trace {
	derived := *t
	derived.Steps = func(yield func(Step, error) bool) {
		d := derivation{Upheaval: u, random: rand.New(rand.NewPCG(u.Seed, 1)), byName: map[string]*fate{}, bySize: map[int64][]*fate{}}
		out := Step{Time: t.Start, Pods: make([][]Pod, len(t.Nodes))}
		for in, err := range t.Steps {
			if err == nil {
				d.next(&in, &out)
			}
			if !yield(out, err) {
				return
			}
		}
	}
	return &derived
}

type derivation struct {
	Upheaval
	random *rand.Rand
	byName map[string]*fate
	bySize map[int64][]*fate
}

// fate is what has become of a recorded pod.
type fate struct {
	node, generation int
	size             int64
	level            float64
}

func (d *derivation) next(in, out *Step) {
	elapsed := in.Time.Sub(out.Time)
	happens := func(every time.Duration) bool {
		return every > 0 && d.random.Float64() < float64(elapsed)/float64(every)
	}
	for node, pods := range in.Pods {
		for _, pod := range pods {
			f := d.fateOf(pod, node)
			if happens(d.Rollout) {
				f.generation++
			}
			if happens(2 * d.Move) { // a trade moves two
				d.trade(f)
			}
			if happens(d.Shift) {
				f.level = math.Exp2(2*d.random.Float64() - 1)
			}
		}
	}
	out.Time = in.Time
	out.Clear()
	for _, pods := range in.Pods {
		for _, pod := range pods {
			f := d.byName[pod.Name]
			shifted := func(use, request int64) int64 { return min(int64(float64(use)*f.level), max(use, request)) }
			out.Pods[f.node] = append(out.Pods[f.node], Pod{
				Name: pod.Name + "-" + strconv.Itoa(f.generation), Workload: pod.Name, Request: pod.Request,
				Use: Resources{shifted(pod.Use.CPU, pod.Request.CPU), shifted(pod.Use.Memory, pod.Request.Memory)},
			})
		}
	}
}

func (d *derivation) fateOf(pod Pod, node int) *fate {
	f := d.byName[pod.Name]
	if f == nil {
		f = &fate{node: node, size: pod.Request.CPU, level: 1}
		d.byName[pod.Name], d.bySize[f.size] = f, append(d.bySize[f.size], f)
		if d.Shuffle {
			d.trade(f)
		}
	}
	return f
}

func (d *derivation) trade(f *fate) {
	other := d.bySize[f.size][d.random.IntN(len(d.bySize[f.size]))]
	f.node, other.node = other.node, f.node
	f.generation++
	other.generation++
}
