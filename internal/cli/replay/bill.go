package replay

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/cli/trace"
)

// ownNodes names the nodes that jobs from a file, and further copies of a job, would need without Gleaner.
const ownNodes = "(nodes for the jobs)"

// Bill is what the nodes cost in a month of 730 hours, without Gleaner and with it.
type Bill struct {
	Before Charge `json:"before"`
	After  Charge `json:"after"`
	Pools  []Pool `json:"pools"`
	// NodesThatGo never had a service, and all their jobs would be moved.
	NodesThatGo []string `json:"nodesThatGo,omitempty"`
	// FreedNodeHours is what the jobs that are moved had reserved on nodes that services keep. It is not in the saving.
	FreedNodeHours float64 `json:"freedNodeHours,omitempty"`
}

// Charge is some nodes' part of the bill.
type Charge struct {
	NodeHours float64 `json:"nodeHours"`
	Cost      float64 `json:"cost,omitempty"`
	// PeakNodes is the most of a pool's at one time.
	PeakNodes int `json:"peakNodes,omitempty"`
}

// Pool is the nodes of one node pool or, where no label names it, of one size.
type Pool struct {
	Name   string `json:"name"`
	Before Charge `json:"before"`
	After  Charge `json:"after"`
}

// amount is in cores and GiB, or in their hours.
type amount struct{ cores, gib float64 }

func amountOf(r trace.Resources) amount {
	return amount{float64(r.CPU) / cpuKind.perUnit, float64(r.Memory) / memoryKind.perUnit}
}

func (a *amount) add(more amount, times float64) {
	a.cores, a.gib = a.cores+times*more.cores, a.gib+times*more.gib
}

// nodes is how many of this size it fills, by its larger resource.
func (a amount) nodes(size amount) float64 {
	return max(a.cores/max(size.cores, 1e-9), a.gib/max(size.gib, 1e-9))
}

// load is what jobs reserved on a pool's nodes without services during one entry, and the part of that which is not moved.
type load struct{ all, left float64 }

// books work out the bill, job by job.
type books struct {
	ledger *ledger
	nodes  []trace.Node
	loads  map[string][]load // by pool
	// used is whether a node has had a job while it had no services, and needed whether one of those is not moved.
	used, needed []bool
	freed        float64
	// These are the hours of the jobs that had no node.
	all, left amount
}

func newBooks(l *ledger, nodes []trace.Node) *books {
	return &books{ledger: l, nodes: nodes, loads: map[string][]load{}, used: make([]bool, len(nodes)), needed: make([]bool, len(nodes))}
}

func poolOf(node *trace.Node) string {
	if node.Pool != "" {
		return node.Pool
	}
	size := amountOf(node.Capacity)
	return fmt.Sprintf("%.0f cores, %.0f GiB", size.cores, size.gib)
}

// add takes a job of which each copy has its first part done on lent capacity.
func (b *books) add(job *trace.Job, copies int, reserved amount, moved time.Duration) {
	rest, restLength := job.Submit.Add(moved), job.Duration-moved
	if node := int(job.Ran) - 1; node >= 0 {
		copies--
		share, hours := reserved.nodes(amountOf(b.nodes[node].Capacity)), b.ledger.hours(job.Submit, moved)
		if len(b.ledger.spare[node]) > 0 {
			pool := poolOf(&b.nodes[node])
			if b.loads[pool] == nil {
				b.loads[pool] = make([]load, len(b.ledger.entries))
			}
			loads := b.loads[pool]
			b.ledger.eachSpare(node, job.Submit, moved, func(i int, spare float64) {
				loads[i].all, b.used[node], hours = loads[i].all+share*spare, true, hours-spare
			})
			b.ledger.eachSpare(node, rest, restLength, func(i int, spare float64) {
				loads[i], b.used[node], b.needed[node] = load{loads[i].all + share*spare, loads[i].left + share*spare}, true, true
			})
		}
		b.freed += share * max(hours, 0)
	}
	b.all.add(reserved, float64(copies)*b.ledger.hours(job.Submit, job.Duration))
	b.left.add(reserved, float64(copies)*b.ledger.hours(rest, restLength))
}

// census is a pool's nodes during one entry.
type census struct {
	nodes, spare    int
	cost, spareCost float64 // for an hour
}

func (b *books) bill(prices Prices) Bill {
	perMonth := hoursInAMonth / max(b.ledger.length, time.Second).Hours()
	bill, members := Bill{FreedNodeHours: perMonth * b.freed}, map[string][]int{}
	for i := range b.nodes {
		if len(b.ledger.present[i]) > 0 {
			members[poolOf(&b.nodes[i])] = append(members[poolOf(&b.nodes[i])], i)
		}
		if b.used[i] && !b.needed[i] && slices.Equal(b.ledger.present[i], b.ledger.spare[i]) {
			bill.NodesThatGo = append(bill.NodesThatGo, b.nodes[i].Name)
		}
	}
	var capacity amount
	var nodeHours float64
	for _, name := range slices.Sorted(maps.Keys(members)) {
		bill.Pools = append(bill.Pools, b.pool(name, b.count(members[name], prices), perMonth))
		for _, i := range members[name] {
			for _, s := range b.ledger.present[i] {
				last := &b.ledger.entries[s.end-1]
				hours := (last.from + last.length - b.ledger.entries[s.first].from).Hours()
				capacity.add(amountOf(b.nodes[i].Capacity), hours)
				nodeHours += hours
			}
		}
	}
	if b.all != (amount{}) && nodeHours > 0 {
		size := amount{capacity.cores / nodeHours, capacity.gib / nodeHours}
		charge := func(work amount) Charge {
			hours := perMonth * work.nodes(size)
			return Charge{NodeHours: hours, Cost: hours * prices.Of(size.cores, size.gib)}
		}
		bill.Pools = append(bill.Pools, Pool{Name: ownNodes, Before: charge(b.all), After: charge(b.left)})
	}
	slices.SortStableFunc(bill.Pools, func(a, b Pool) int { return cmp.Compare(b.saved(), a.saved()) })
	for _, pool := range bill.Pools {
		bill.Before.NodeHours, bill.Before.Cost = bill.Before.NodeHours+pool.Before.NodeHours, bill.Before.Cost+pool.Before.Cost
		bill.After.NodeHours, bill.After.Cost = bill.After.NodeHours+pool.After.NodeHours, bill.After.Cost+pool.After.Cost
	}
	return bill
}

func (p *Pool) saved() float64 { return p.Before.NodeHours - p.After.NodeHours }

// count takes a node for spare only if it has had a job. That an empty one could go is not Gleaner's doing.
func (b *books) count(nodes []int, prices Prices) []census {
	counts := make([]census, len(b.ledger.entries))
	for _, node := range nodes {
		size := amountOf(b.nodes[node].Capacity)
		cost := prices.Of(size.cores, size.gib)
		for _, s := range b.ledger.present[node] {
			for i := s.first; i < s.end; i++ {
				counts[i].nodes, counts[i].cost = counts[i].nodes+1, counts[i].cost+cost
			}
		}
		for _, s := range b.ledger.spare[node] {
			for i := s.first; i < s.end && b.used[node]; i++ {
				counts[i].spare, counts[i].spareCost = counts[i].spare+1, counts[i].spareCost+cost
			}
		}
	}
	return counts
}

// pool keeps as many whole nodes as the work that is not moved would fill, packed as it was. Idle ones go by the jobs before them, or else after.
func (b *books) pool(name string, counts []census, perMonth float64) Pool {
	pool, loads, needed := Pool{Name: name}, b.loads[name], 1.0
	if first := slices.IndexFunc(loads, func(l load) bool { return l.all > 0 }); first >= 0 {
		needed = loads[first].left / loads[first].all
	}
	for i, c := range counts {
		if loads != nil && loads[i].all > 0 {
			needed = loads[i].left / loads[i].all
		}
		going := c.spare - int(math.Ceil(needed*float64(c.spare)-1e-9))
		hours := perMonth * b.ledger.entries[i].length.Hours()
		pool.Before.add(c.nodes, c.cost, hours)
		pool.After.add(c.nodes-going, c.cost-c.spareCost*float64(going)/float64(max(c.spare, 1)), hours)
	}
	return pool
}

func (c *Charge) add(nodes int, cost, hours float64) {
	c.NodeHours, c.Cost, c.PeakNodes = c.NodeHours+float64(nodes)*hours, c.Cost+max(cost, 0)*hours, max(c.PeakNodes, nodes)
}
