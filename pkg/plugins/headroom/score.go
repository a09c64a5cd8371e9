package headroom

import (
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
)

// Score rates a reclaimed pod against the node's offer, and an online one against its allocatable.
// The profile can thus do without NodeResourcesFit's score, which knows nothing of lent resources.
func (pl *plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	pod := &attemptIn(state).Tenant
	if !pod.Reclaimed() {
		return pl.scorer.score(native(node.GetRequested()).Add(pod.Online), native(node.GetAllocatable())), nil
	}
	report, occupancy := pl.ledger.lookUp(node)
	return pl.scorer.score(occupancy.Lent.Add(pod.Lent), report.Lendable(&occupancy)), nil
}

func (pl *plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

func native(amounts fwk.Resource) reclaimed.Resources {
	return reclaimed.Resources{CPU: max(amounts.GetMilliCPU(), 0), Memory: max(amounts.GetMemory(), 0)}
}

type scorer struct {
	cpuShare float64 // memory has the rest
	pack     bool
}

func newScorer(strategy *config.ScoringStrategy) scorer {
	cpu, memory := strategy.Weights()
	return scorer{cpuShare: float64(cpu) / float64(cpu+memory), pack: strategy.Type == config.MostAllocated}
}

func (s scorer) score(requested, available reclaimed.Resources) int64 {
	full := placement.Fullness(requested, available, s.cpuShare)
	if !s.pack {
		full = 1 - full
	}
	return int64(math.Round(full * float64(fwk.MaxScore)))
}
