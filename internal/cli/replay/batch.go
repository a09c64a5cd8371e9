package replay

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/cli/simulate"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// batch runs the same jobs twice: under the policy, and under Koordinator's defaults. A nil one runs nothing.
type batch struct {
	own, peer           *simulate.Cluster
	ownNodes, peerNodes []*simulate.Node
	reporters           []*report.Reporter
	statuses            []placement.Report
	peerPolicy          lending.Policy
}

func newBatch(nodes []node, jobs []trace.Job, copies int, mode v1alpha1.SizingMode) *batch {
	b := &batch{statuses: make([]placement.Report, len(nodes))}
	for i := range nodes {
		b.ownNodes, b.peerNodes = append(b.ownNodes, nodes[i].model), append(b.peerNodes, simulate.NewNode(nodes[i].Capacity))
		b.reporters = append(b.reporters, report.NewReporter(uint64(i)))
	}
	b.own, b.peer = simulate.NewCluster(b.ownNodes, jobs, copies, mode), simulate.NewCluster(b.peerNodes, jobs, copies, v1alpha1.SizingAsRequested)
	// Koordinator suppresses and evicts at these marks. By default it evicts nothing for being slow.
	b.peerPolicy.Settings = policy.Merge(v1alpha1.Settings{Thresholds: v1alpha1.Thresholds{
		CPUSuppressPercent: new(v1alpha1.Percent(65)), MemoryEvictPercent: new(v1alpha1.Percent(70)), MemoryEvictLowerPercent: new(v1alpha1.Percent(68)),
	}})
	b.peerPolicy.Settings.Thresholds.MaxSuppressionToleranceRate = ""
	return b
}

func (b *batch) advance(now time.Time, elapsed time.Duration, scored bool) {
	if b != nil {
		b.own.Advance(now, elapsed, scored)
		b.peer.Advance(now, elapsed, scored)
	}
}

func (b *batch) miss(node int, gone bool) {
	if b != nil {
		b.own.Miss(node, gone)
		b.peer.Miss(node, gone)
	}
}

func (b *batch) report(node int, now time.Time, decision *decide.Decision, peerOffer reclaimed.Resources) {
	if b == nil {
		return
	}
	if status := b.reporters[node].Next(now, &decision.Outlook); status != nil {
		b.statuses[node] = placement.ReportOf(&v1alpha1.NodeHeadroom{Status: *status})
	}
	b.own.Report(node, b.statuses[node], victims(decision))

	b.peerNodes[node].Services = b.ownNodes[node].Services
	peers := b.peerNodes[node].Decide(now, &b.peerPolicy)
	b.peer.Report(node, placement.Report{Time: now, Lending: true, Offered: peerOffer, MaxRate: reclaimed.AnyRate}, victims(&peers))
}

func victims(d *decide.Decision) (pods []types.UID) {
	for _, eviction := range slices.Concat(d.Kills, d.Evictions) {
		pods = append(pods, eviction.Pod.UID)
	}
	return pods
}
