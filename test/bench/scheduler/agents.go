package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	agents        = 1000
	podsPerAgent  = 10
	measuredSpan  = 10 * time.Minute
	historySpan   = 26 * time.Hour
	historyStep   = 5 * time.Minute
	observeEvery  = 10 * time.Second
	agentInterval = time.Second
)

func printAgentWrites() {
	for _, noise := range []float64{0.01, 0.05, 0.2} {
		fmt.Printf("%5d agents, use ±%2.0f%% each second: %.1f writes/s, and %.1f with reclaimed pods that last a minute\n",
			agents, 100*noise, writesPerSecond(agents, noise, false), writesPerSecond(agents, noise, true))
	}
}

// agent runs the real agent's decisions on a 32-core node whose services use half of it, give or take the noise.
type agent struct {
	lender   *decide.Lender
	reporter *report.Reporter
	policy   lending.Policy
	random   *rand.Rand
	noise    float64
	pods     []lending.OnlinePod
	// turnover adds reclaimed pods that last a minute.
	turnover bool
}

func newAgent(seed uint64, noise float64) *agent {
	a := &agent{
		lender:   decide.NewLender(),
		reporter: report.NewReporter(seed),
		policy:   lending.Policy{Settings: policy.Merge(policy.Defaults(), v1alpha1.Settings{EnableReclaim: new(true)})},
		random:   rand.New(rand.NewPCG(seed, 1)),
		noise:    noise,
	}
	for i := range podsPerAgent {
		a.pods = append(a.pods, lending.OnlinePod{UID: fmt.Sprint(i), Requests: reclaimed.Resources{CPU: 3000, Memory: 12 << 30}})
	}
	return a
}

// sample moves all pods together, so that their noise does not cancel out.
func (a *agent) sample(now time.Time, observe bool) *lending.Sample {
	capacity := reclaimed.Resources{CPU: 32_000, Memory: 128 << 30}
	share := func(amount int64) int64 { return reclaimed.Scale(amount, (1+a.noise*(2*a.random.Float64()-1))/2) }
	s := &lending.Sample{Capacity: capacity, Allocatable: capacity, OnlinePodsUse: reclaimed.Resources{CPU: share(capacity.CPU), Memory: share(capacity.Memory)}}
	if observe {
		for i := range a.pods {
			a.pods[i].Use = reclaimed.Resources{CPU: s.OnlinePodsUse.CPU / podsPerAgent, Memory: s.OnlinePodsUse.Memory / podsPerAgent}
		}
		a.lender.Observe(now, s, a.pods)
	}
	return s
}

func (a *agent) step(now time.Time, observe bool) *v1alpha1.NodeHeadroomStatus {
	sample := a.sample(now, observe)
	for i := int64(0); a.turnover && i < podsPerAgent; i++ {
		// One ends every six seconds. A run is written with the next report, and costs one of its own only if the pod was evicted for its size.
		size := reclaimed.Resources{CPU: 1000, Memory: 2 << 30}
		uid := types.UID(fmt.Sprint(i, "-", (now.Unix()+6*i)/60))
		sample.Reclaimed = append(sample.Reclaimed, lending.ReclaimedPod{
			Pod: reclaimed.Pod{UID: uid, Requests: size}, Written: size.Add(size), Use: size, Tolerance: reclaimed.AnyRate,
		})
	}
	decision := a.lender.Decide(now, sample, &a.policy)
	return a.reporter.Next(now, &decision.Outlook)
}

// writesPerSecond counts the reports of agents that have a day of history, and that started at different times.
func writesPerSecond(count int, noise float64, turnover bool) float64 {
	writes, start := 0, time.Unix(1_700_000_000, 0)
	for seed := range uint64(count) {
		a := newAgent(seed, noise)
		a.turnover = turnover
		lead := time.Duration(60+a.random.IntN(60)) * time.Second
		for ago := historySpan; ago > lead; ago -= historyStep {
			a.sample(start.Add(-ago), true)
		}
		for at := -lead; at < measuredSpan; at += agentInterval {
			if a.step(start.Add(at), at == -lead || at%observeEvery == 0) != nil && at >= 0 {
				writes++
			}
		}
	}
	return float64(writes) / measuredSpan.Seconds()
}

// sampleReport returns a report with every field that an agent fills.
func sampleReport() v1alpha1.NodeHeadroomStatus {
	return *newAgent(0, 0).step(time.Unix(1_700_000_000, 0), true)
}
