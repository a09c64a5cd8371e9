package resting

import (
	"cmp"
	"slices"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// A try is for a tenth of a pool's nodes, as Karpenter's default budget is, and for at least so many.
const fewestAtOnce = 4

// plan is the nodes that might go, and those that would take their services.
type plan struct {
	going, taking []Node
	// moving counts the pods that would need a slot on those.
	moving int
	// spare grows with the number of nodes that might go, also beyond those of one try.
	spare int
}

func (n *Node) fullness() float64 { return placement.Part(n.Allocatable.Sub(n.Free), n.Allocatable) }

// host is a node with what a plan has left of its room.
type host struct {
	Node
	goes, takes bool
}

// choose picks the emptiest nodes whose services would fit on the others, or on a node of half the size.
// Those that have stayed most often come last.
func choose(nodes []Node, failures map[string]int) (p plan) {
	hosts := make([]*host, len(nodes))
	for i, n := range nodes {
		hosts[i] = &host{Node: n}
		p.spare += oneIf(n.fullness() <= 0.5 && !n.Pinned)
	}
	slices.SortFunc(hosts, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.fullness(), b.fullness()), cmp.Compare(a.Name, b.Name))
	})
	atOnce := min(max(len(hosts)/10, fewestAtOnce), len(hosts))
	// The roomiest nodes take most, so that few rest. Those that might go themselves are asked last.
	takers := slices.Concat(hosts[atOnce:], hosts[:atOnce])
	slices.Reverse(takers[len(hosts)-atOnce:])

	candidates := slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h.Pinned })
	slices.SortStableFunc(candidates, func(a, b *host) int { return cmp.Compare(failures[a.Name], failures[b.Name]) })
	// Each miss costs a pass over the pool, and the fuller nodes after it are less likely still.
	const patience = 3
	for i, missed := 0, 0; i < len(candidates) && len(p.going) < atOnce && missed < patience*atOnce; i++ {
		h := candidates[i]
		switch {
		case h.takes:
			continue
		case h.moveTo(takers):
			p.moving += h.Services + h.ReclaimedPods
			p.spare++
		case h.fullness() > 0.5:
			missed++
			continue
		}
		h.goes, p.going = true, append(p.going, h.Node)
	}
	for _, h := range hosts {
		if h.takes {
			p.taking = append(p.taking, h.Node)
		}
	}
	return p
}

// moveTo seats the node's services on the others if they all fit. A report has only their sum, so each counts as their mean.
func (h *host) moveTo(others []*host) bool {
	pods := int64(max(h.Services, 1))
	mean := reclaimed.Resources{CPU: h.Requests.CPU / pods, Memory: h.Requests.Memory / pods}
	seats, left := map[*host]int64{}, int64(h.Services)
	for _, other := range others {
		if left == 0 {
			break
		}
		if other == h || other.goes {
			continue
		}
		fit := min(left, int64(other.FreeSlots), other.Free.CPU/max(mean.CPU, 1), other.Free.Memory/max(mean.Memory, 1))
		if fit > 0 {
			seats[other], left = fit, left-fit
		}
	}
	if left > 0 {
		return false
	}
	for other, count := range seats {
		other.Free, other.takes = other.Free.Sub(reclaimed.Resources{CPU: count * mean.CPU, Memory: count * mean.Memory}), true
	}
	return true
}

// rests has a node vacated only if its reclaimed pods would stand in Karpenter's way or are overdue, since that loses their work.
func (p *plan) rests(overdue bool) map[string]Rest {
	rests, slots := map[string]Rest{}, 0
	for _, n := range p.taking {
		rests[n.Name] = Rest{Why: "Karpenter may move another node's services here, once no pod has started or ended for consolidateAfter", Vacate: overdue}
		slots += max(n.FreeSlots-n.ReclaimedPods, 0)
	}
	for _, n := range p.going {
		rests[n.Name] = Rest{
			Why:    "the node's services would fit elsewhere, so Karpenter may remove it once no pod has started or ended for consolidateAfter",
			Vacate: overdue || n.Tied || p.moving > slots,
		}
	}
	return rests
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
