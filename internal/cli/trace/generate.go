package trace

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Synthetic describes a generated trace.
type Synthetic struct {
	Seed           uint64
	Nodes          int
	Step, Duration time.Duration
}

// Generate fills 32-core, 128 GiB nodes with services that have daily cycles, noise and bursts.
// The trace starts at the Unix epoch, and the same description always gives the same trace.
func Generate(s Synthetic) *Trace {
	t := &Trace{Start: time.Unix(0, 0), End: time.Unix(0, 0).Add(s.Duration.Truncate(s.Step))}
	for i := range s.Nodes {
		t.Nodes = append(t.Nodes, Node{Name: fmt.Sprintf("node-%02d", i), Capacity: Resources{32000, 128 << 30}})
	}
	t.Steps = func(yield func(Step, error) bool) {
		random := rand.New(rand.NewPCG(s.Seed, 0))
		services := make([][]*service, len(t.Nodes))
		for i, node := range t.Nodes {
			services[i] = fill(node, random)
		}
		step := Step{Pods: make([][]Pod, len(t.Nodes))}
		for step.Time = t.Start; !step.Time.After(t.End); step.Time = step.Time.Add(s.Step) {
			step.Clear()
			for i := range services {
				for _, svc := range services[i] {
					step.Pods[i] = append(step.Pods[i], svc.advance(step.Time.Sub(t.Start), s.Step, random))
				}
			}
			if !yield(step, nil) {
				return
			}
		}
	}
	return t
}

// service is a generated pod. Its levels are shares of its requests.
type service struct {
	pod                Pod
	cpu, memory        float64 // mean levels
	swing, busiestHour float64 // the daily cycle
	burstsPerDay       float64
	noise, burst       float64
	burstEnd           time.Duration
}

// fill adds services until nine tenths of the node's CPU are requested.
func fill(node Node, random *rand.Rand) []*service {
	kinds := []string{"web", "api", "search", "cache", "checkout", "db"}
	var services []*service
	for free := node.Capacity.CPU * 9 / 10 / 1000; free > 0; {
		cores := min(int64(1)<<random.IntN(3), free)
		free -= cores
		name := fmt.Sprintf("%s-%s-%d", kinds[random.IntN(len(kinds))], node.Name, len(services))
		services = append(services, &service{
			pod:          Pod{Name: name, Request: Resources{cores * 1000, cores * 4 << 30}},
			cpu:          0.08 + 0.25*random.Float64(),
			memory:       0.2 + 0.3*random.Float64(),
			swing:        0.2 + 0.5*random.Float64(),
			busiestHour:  14 + 2*random.NormFloat64(),
			burstsPerDay: 3 * random.Float64() * random.Float64(),
		})
	}
	return services
}

func (s *service) advance(now, step time.Duration, random *rand.Rand) Pod {
	kept := math.Exp(-step.Minutes() / 20)
	s.noise = kept*s.noise + math.Sqrt(1-kept*kept)*random.NormFloat64()
	if now >= s.burstEnd {
		s.burst = 0
		if random.Float64() < s.burstsPerDay*step.Hours()/24 {
			s.burst = 0.2 + 0.4*random.Float64()
			s.burstEnd = now + time.Duration(5+random.IntN(25))*time.Minute
		}
	}
	cycle := s.swing * math.Cos(2*math.Pi*(now.Hours()-s.busiestHour)/24)
	cpu := s.cpu*(1+cycle)*math.Exp(0.15*s.noise) + s.burst
	memory := s.memory*(1+0.2*cycle+0.02*s.noise) + 0.15*s.burst
	s.pod.Use = Resources{
		CPU:    int64(min(cpu, 1) * float64(s.pod.Request.CPU)),
		Memory: int64(min(memory, 1)*float64(s.pod.Request.Memory)) / MiB * MiB,
	}
	return s.pod
}
