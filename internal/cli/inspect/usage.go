package inspect

import (
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Usage is what each node uses, offers and has lent.
type Usage struct {
	Nodes []NodeUsage `json:"nodes"`
	Total NodeUsage   `json:"total"`
}

// NodeUsage is one node's figures, or their sum.
type NodeUsage struct {
	Name       string  `json:"name,omitempty"`
	State      string  `json:"state"`
	Unreadable string  `json:"unreadable,omitempty"` // why its report cannot be decoded
	CPU        Figures `json:"millicpu"`
	Memory     Figures `json:"memoryBytes"`
	// SuppressionRate is absent where the budget is unknown, or zero under reclaimed pods.
	SuppressionRate *float64               `json:"suppressionRate,omitempty"`
	Mode            v1alpha1.IsolationMode `json:"isolationMode,omitempty"`
	Reported        time.Time              `json:"reported,omitzero"`
	NodePool        string                 `json:"nodePool,omitempty"`
	Cgroup          string                 `json:"cgroup,omitempty"`
	AgentVersion    string                 `json:"agentVersion,omitempty"`
	Protections     []v1alpha1.Protection  `json:"protections,omitempty"`
}

// Figures are amounts of one resource. Those that only an agent knows are absent if it has not said.
type Figures struct {
	Capacity  int64  `json:"capacity"`
	Requested int64  `json:"requested"`
	Used      *int64 `json:"used,omitempty"`
	Offered   int64  `json:"offered"`
	// WouldOffer is the offer of a node that is not lending, as in a dry run.
	WouldOffer int64  `json:"wouldOffer,omitempty"`
	Lent       int64  `json:"lent"`
	LentUsed   *int64 `json:"lentUsed,omitempty"`
	Budget     *int64 `json:"budget,omitempty"`
}

// Usage sums up the snapshot.
func (s *Snapshot) Usage() Usage {
	usage, lending := Usage{Nodes: []NodeUsage{}}, 0
	for _, n := range s.Nodes {
		node := n.usage()
		usage.Nodes = append(usage.Nodes, node)
		usage.Total.CPU.add(node.CPU)
		usage.Total.Memory.add(node.Memory)
		if n.Lends() {
			lending++
		}
	}
	usage.Total.State = fmt.Sprintf("%d/%d lending", lending, len(s.Nodes))
	usage.Total.SuppressionRate = usage.Total.CPU.rate()
	return usage
}

func (n *Node) usage() NodeUsage {
	capacity := reclaimed.FromList(n.Node.Status.Capacity)
	usage := NodeUsage{
		Name: n.Name, State: n.State, Unreadable: n.Unreadable, Mode: n.Status.IsolationMode, Reported: n.Report.Time, NodePool: n.Status.NodePool, AgentVersion: n.Status.AgentVersion,
		Protections: n.Status.Protections,
		CPU:         Figures{Capacity: capacity.CPU, Requested: n.Occupancy.Online.CPU, Offered: n.Report.Offered.CPU, Lent: n.Occupancy.Lent.CPU},
		Memory:      Figures{Capacity: capacity.Memory, Requested: n.Occupancy.Online.Memory, Offered: n.Report.Offered.Memory, Lent: n.Occupancy.Lent.Memory},
	}
	usage.CPU.fill(n.Status.CPU, n.Lends(), reclaimed.MilliValue)
	usage.Memory.fill(n.Status.Memory, n.Lends(), reclaimed.Value)
	if n.Status.CPUBudget != nil {
		usage.CPU.Budget = &n.Report.CPUBudget
	}
	if n.Status.CgroupVersion != 0 {
		usage.Cgroup = fmt.Sprintf("v%d/%s", n.Status.CgroupVersion, n.Status.CgroupDriver)
	}
	usage.SuppressionRate = usage.CPU.rate()
	return usage
}

func (f *Figures) fill(terms *v1alpha1.Terms, lends bool, value func(resource.Quantity) int64) {
	offer := f.Offered
	if terms != nil {
		f.Used, f.LentUsed, f.Budget, offer = new(value(terms.OnlineUse)), new(value(terms.ReclaimedUse)), new(value(terms.Budget)), value(terms.Offer)
	}
	if !lends {
		f.Offered, f.WouldOffer = 0, offer
	}
}

func (f *Figures) add(other Figures) {
	sum := func(a, b *int64) *int64 {
		if b == nil {
			return a
		}
		return new(reclaimed.Sum(ptr.Deref(a, 0), *b))
	}
	*f = Figures{
		Capacity: reclaimed.Sum(f.Capacity, other.Capacity), Requested: reclaimed.Sum(f.Requested, other.Requested), Used: sum(f.Used, other.Used),
		Offered: reclaimed.Sum(f.Offered, other.Offered), WouldOffer: reclaimed.Sum(f.WouldOffer, other.WouldOffer),
		Lent: reclaimed.Sum(f.Lent, other.Lent), LentUsed: sum(f.LentUsed, other.LentUsed), Budget: sum(f.Budget, other.Budget),
	}
}

func (f *Figures) rate() *float64 {
	if f.Budget == nil || math.IsInf(RateOf(f.Lent, *f.Budget), 1) {
		return nil
	}
	return new(RateOf(f.Lent, *f.Budget))
}
