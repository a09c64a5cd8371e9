package replay

import (
	"slices"
	"sync"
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

// batch runs the jobs under the policy and, for a comparison, under Koordinator's defaults. A nil one runs nothing.
type batch struct {
	own, peer  *simulate.Cluster // peer is nil without a comparison
	peerNodes  []*simulate.Node
	reporters  []*report.Reporter
	statuses   []placement.Report
	peerPolicy lending.Policy
}

func newBatch(nodes []node, t *trace.Trace, opts *Options, mode v1alpha1.SizingMode) *batch {
	b := &batch{statuses: make([]placement.Report, len(nodes))}
	var ownNodes []*simulate.Node
	for i := range nodes {
		ownNodes, b.reporters = append(ownNodes, nodes[i].model), append(b.reporters, report.NewReporter(uint64(i)))
	}
	if b.own = simulate.NewCluster(ownNodes, t, opts.Copies, mode); !opts.Compare {
		return b
	}
	for i := range nodes {
		b.peerNodes = append(b.peerNodes, simulate.NewNode(nodes[i].Capacity))
	}
	b.peer = simulate.NewCluster(b.peerNodes, t, opts.Copies, v1alpha1.SizingAsRequested)
	// Koordinator suppresses and evicts at these marks. By default it evicts nothing for being slow.
	b.peerPolicy.Settings = policy.Merge(v1alpha1.Settings{Thresholds: v1alpha1.Thresholds{
		CPUSuppressPercent: new(v1alpha1.Percent(65)), MemoryEvictPercent: new(v1alpha1.Percent(70)), MemoryEvictLowerPercent: new(v1alpha1.Percent(68)),
	}})
	b.peerPolicy.Settings.Thresholds.MaxSuppressionToleranceRate = ""
	return b
}

// each acts on the clusters side by side, since they share nothing that changes.
func (b *batch) each(act func(*simulate.Cluster)) {
	if b == nil {
		return
	}
	var peer sync.WaitGroup
	if b.peer != nil {
		peer.Go(func() { act(b.peer) })
	}
	act(b.own)
	peer.Wait()
}

func (b *batch) miss(node int, gone bool) {
	if b == nil {
		return
	}
	if b.own.Miss(node, gone); b.peer != nil {
		b.peer.Miss(node, gone)
	}
}

// verdict is what one node has to tell the clusters after a step.
type verdict struct {
	victims, peerVictims []types.UID
	peerOffer            reclaimed.Resources
}

// decide touches only what is the node's own.
func (b *batch) decide(i int, n *node, now time.Time, decision *decide.Decision, peerOffer reclaimed.Resources) {
	if b == nil {
		return
	}
	if status := b.reporters[i].Next(now, &decision.Outlook); status != nil {
		b.statuses[i] = placement.ReportOf(&v1alpha1.NodeHeadroom{Status: *status})
	}
	if n.verdict = (verdict{victims: victims(decision), peerOffer: peerOffer}); b.peer != nil {
		b.peerNodes[i].Services = n.model.Services
		peers := b.peerNodes[i].Decide(now, &b.peerPolicy)
		n.verdict.peerVictims = victims(&peers)
	}
}

// report tells a cluster of the nodes that were measured at this step.
func (b *batch) report(nodes []node, now time.Time) {
	b.each(func(c *simulate.Cluster) {
		for i := range nodes {
			switch n := &nodes[i]; {
			case !n.present || !n.last.Equal(now):
			case c == b.own:
				c.Report(i, b.statuses[i], n.freeSlots(), n.verdict.victims)
			default:
				c.Report(i, placement.Report{Time: now, Lending: true, Offered: n.verdict.peerOffer, MaxRate: reclaimed.AnyRate}, n.freeSlots(), n.verdict.peerVictims)
			}
		}
	})
}

// freeSlots is how many jobs the node may take. Where a trace does not say how many pods it may have, they get the kubelet's default.
func (n *node) freeSlots() int {
	const byDefault = 110
	if n.Slots == 0 {
		return byDefault - placement.ReservedSlots(byDefault, nil)
	}
	return max(n.Slots-placement.ReservedSlots(n.Slots, nil)-len(n.pods), 0)
}

func victims(d *decide.Decision) (pods []types.UID) {
	for _, eviction := range slices.Concat(d.Kills, d.Evictions) {
		pods = append(pods, eviction.Pod.UID)
	}
	return pods
}
