// Package simulate runs batch work beside recorded services, under the agent's and the scheduler's own rules.
package simulate

import (
	"errors"
	"time"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

var errNotMeasured = errors.New("the trace has no usage for this node at this time")

// Pod is a reclaimed pod that has no processes.
type Pod struct {
	lending.ReclaimedPod

	// Demand is what it uses unless it is held back.
	Demand reclaimed.Resources
}

// Node stands in for a node's cgroups and for the agent's sensing. The decisions are the agent's own.
type Node struct {
	Capacity reclaimed.Resources
	Lender   *decide.Lender
	// Services is the latest step of the trace.
	Services lending.Sample
	Pods     []*Pod

	budget    int64
	reclaimed []lending.ReclaimedPod // kept for its memory
}

// NewNode returns a node that has never been observed.
func NewNode(capacity trace.Resources) *Node {
	return &Node{Capacity: reclaimed.Resources(capacity), Lender: decide.NewLender()}
}

// Observe takes one step of the trace.
func (n *Node) Observe(now time.Time, services []trace.Pod) {
	n.Services = lending.Sample{Capacity: n.Capacity, Allocatable: n.Capacity}
	if len(services) == 0 {
		n.Services.CPUError, n.Services.MemoryError = errNotMeasured, errNotMeasured
	}
	online := make([]lending.OnlinePod, 0, len(services))
	for _, pod := range services {
		if use := reclaimed.Resources(pod.Use); pod.Name == forecast.SystemID {
			n.Services.SystemUse = use
		} else {
			n.Services.OnlinePodsUse = n.Services.OnlinePodsUse.Add(use)
			online = append(online, lending.OnlinePod{UID: pod.Name, Workload: pod.Workload, Requests: reclaimed.Resources(pod.Request), Use: use})
		}
	}
	n.Lender.Observe(now, &n.Services, online)
}

// Decide is one round of the agent's loop. The caller removes the victims, and then calls ShareCPU.
func (n *Node) Decide(now time.Time, policy *lending.Policy) decide.Decision {
	n.reclaimed = n.reclaimed[:0]
	for _, pod := range n.Pods {
		pod.Use.Memory, pod.Throttled = pod.Demand.Memory, pod.Use.CPU > 0 && pod.Use.CPU < pod.Demand.CPU
		n.reclaimed = append(n.reclaimed, pod.ReclaimedPod)
	}
	sample := n.Services
	sample.Reclaimed = n.reclaimed
	decision := n.Lender.Decide(now, &sample, policy)
	n.budget = decision.CPUBudget
	return decision
}

// ShareCPU sets each pod's use to its part of the last budget.
func (n *Node) ShareCPU() {
	claims := make([]cuts.Claim, len(n.Pods))
	for i, pod := range n.Pods {
		claims[i] = cuts.Claim{Request: pod.Requests.CPU, Limit: pod.Demand.CPU}
	}
	for i, quota := range cuts.Quotas(n.budget, claims) {
		n.Pods[i].Use.CPU = quota
	}
}

// IdleCPU is what the services leave.
func (n *Node) IdleCPU() int64 {
	return n.Capacity.Sub(n.Services.SystemUse).Sub(n.Services.OnlinePodsUse).CPU
}
