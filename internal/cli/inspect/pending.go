package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const nearestNodes = 3

// Candidate is a node, and how far it is from admitting a pod.
type Candidate struct {
	Node      string              `json:"node"`
	Reason    string              `json:"reason"`
	Shortfall corev1.ResourceList `json:"shortfall,omitempty"`
}

// attempt is the scheduler's verdict on one node.
type attempt struct {
	placement.Verdict
	node *Node
	// distance orders attempts: the share of the pod's request that is missing, or more for a node that is closed.
	distance float64
}

func (s *Snapshot) explainPending(e *PodExplanation, pod *corev1.Pod) {
	if s.reportsHidden {
		e.conclude("Pending", "is Pending, and waits for a node that can lend it %s.", amountText(reclaimed.Requests(pod)))
		explainScheduler(e, pod)
		e.advise(askForView)
		return
	}
	tenant, selector := placement.TenantOf(pod), placement.SelectorOf(pod)
	var attempts []attempt
	counts := map[string]int{}
	for _, node := range s.Nodes {
		reason := selector.RulesOut(&node.Node)
		if reason == "" || s.nodesHidden {
			attempts = append(attempts, s.try(&tenant, node))
			reason = attempts[len(attempts)-1].Refusal.String()
		}
		counts[reason]++
	}
	slices.SortStableFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.distance, b.distance) })

	fits := counts[placement.Admitted.String()]
	if fits > 0 {
		e.conclude("Pending", "is Pending, although the %s that it requests would fit on %s.", amountText(tenant.Lent), Count(fits, "node"))
	} else {
		e.conclude("Pending", "is Pending: no node can lend it %s.", amountText(tenant.Lent))
	}
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		e.detail("%d of %d: %s", counts[reason], len(s.Nodes), reason)
	}
	if s.nodesHidden {
		e.detail("You may not read the Nodes, so their labels and taints are left out of this.")
	}
	explainScheduler(e, pod)
	if !slices.Contains(s.Scheduler.Names, pod.Spec.SchedulerName) {
		e.advise(fmt.Sprintf("set schedulerName: %s; scheduler %q may not know lent resources", v1alpha1.SchedulerName, pod.Spec.SchedulerName))
	}
	if len(attempts) == 0 {
		e.advise("add a node that the pod may run on, or loosen its node selector, affinity or tolerations")
	}
	for _, a := range attempts[:min(len(attempts), nearestNodes)] {
		reason, advice := s.describe(&tenant, a)
		candidate := Candidate{Node: a.node.Name, Reason: reason}
		if a.Shortfall != (reclaimed.Resources{}) {
			candidate.Shortfall = a.Shortfall.List()
		}
		e.Nearest = append(e.Nearest, candidate)
		// Advice on a further node for the same refusal would only ask for more.
		if i := slices.IndexFunc(attempts, func(b attempt) bool { return b.Refusal == a.Refusal && b.node.State == a.node.State }); fits == 0 && attempts[i].node == a.node {
			for _, line := range advice {
				e.advise(line)
			}
		}
	}
}

func (s *Snapshot) try(tenant *placement.Tenant, node *Node) attempt {
	a := attempt{Verdict: placement.Fit(tenant, &node.Report, &node.Occupancy, s.freshSince()), node: node}
	switch a.Refusal {
	case placement.NoReport, placement.UnreadableReport:
		a.distance = math.Inf(1)
	case placement.OutdatedReport, placement.NotLending, placement.EarlierAgent:
		a.distance = math.MaxFloat64
	case placement.ShortOfSlots:
		a.distance = 1
	default:
		a.distance = max(RateOf(a.Shortfall.CPU, max(tenant.Lent.CPU, 1)), RateOf(a.Shortfall.Memory, max(tenant.Lent.Memory, 1)))
	}
	return a
}

// describe gives an attempt's figures, and what would change its outcome.
func (s *Snapshot) describe(tenant *placement.Tenant, a attempt) (reason string, advice []string) {
	node := a.node
	lendable := node.Report.Lendable(&node.Occupancy)
	rate := RateOf(reclaimed.Sum(node.Occupancy.Lent.CPU, tenant.Lent.CPU), node.Report.CPUBudget)
	rateText := fmt.Sprintf("the suppression rate would be %s on a budget of %s CPU", RateText(rate), Cores(node.Report.CPUBudget))
	wait := "wait for online use on " + node.Name + " to fall"
	if budget, risen := node.budgetNow(); risen {
		wait = fmt.Sprintf("wait up to %s: the budget on %s is back at %s CPU, and counts once that has lasted", riseDelay, node.Name, Cores(budget))
	}
	const removeTolerance = "remove " + v1alpha1.AnnotationSuppressionTolerance + ", if the pod can bear being slowed for a while"
	switch a.Refusal {
	case placement.Admitted:
		return "has room, so what stands in the way is not Gleaner's offer", nil
	case placement.ShortOfCPU, placement.ShortOfMemory:
		reason = fmt.Sprintf("short of %s: it can lend %s, and has lent %s", amountText(a.Shortfall), bothText(lendable), amountText(node.Occupancy.Lent))
		if capacity := reclaimed.FromList(node.Node.Status.Capacity); !s.nodesHidden &&
			(a.Shortfall.CPU > 0 && tenant.Lent.CPU > capacity.CPU || tenant.Lent.Memory > capacity.Memory) {
			return reason + "; the pod is larger than the whole node", append(makeRoom(tenant, a), "add a larger node: waiting for "+node.Name+" is unlikely to help")
		}
		return reason, append(makeRoom(tenant, a), "raise the offer; kubectl gleaner explain node/"+node.Name+" shows what holds it down")
	case placement.EarlierAgent:
		return "its report has no podFormat, so its agent would not limit this pod", []string{"upgrade the node's agent, and apply the NodeHeadroom definition of the same release"}
	case placement.ShortOfSlots:
		return fmt.Sprintf("its free pod slots are among the %d kept for online pods",
				placement.ReservedSlots(int(node.Node.Status.Allocatable.Pods().Value()), s.Scheduler.Args.ReservedPodSlots)),
			[]string{"wait for a pod on " + node.Name + " to end, or lower the scheduler's reservedPodSlots"}
	case placement.PastOwnTolerance:
		limit, name := tenant.Tolerance, "the pod's "+v1alpha1.AnnotationSuppressionTolerance
		if node.Report.MaxRate < limit {
			limit, name = node.Report.MaxRate, "the policy's maxSuppressionToleranceRate"
		}
		if advice = makeRoom(tenant, a); !math.IsInf(rate, 1) && !node.Occupancy.Tolerance.Exceeded(node.Occupancy.Lent.CPU+tenant.Lent.CPU, node.Report.CPUBudget) {
			advice = append(advice, fmt.Sprintf("allow a rate of %s in %s", RateText(math.Ceil(rate*100)/100), name))
		}
		lenient := *tenant
		if lenient.Tolerance = reclaimed.AnyRate; s.try(&lenient, node).Refusal == placement.Admitted {
			advice = append(advice, removeTolerance)
		}
		return fmt.Sprintf("%s, and %s is %s", rateText, name, RateText(float64(limit))), append(advice, wait)
	case placement.ShortOfFirmCPU:
		if advice = makeRoom(tenant, a); tenant.Tolerance != reclaimed.AnyRate {
			advice = append(advice, removeTolerance)
		}
		return fmt.Sprintf("pods that state a suppression tolerance get only firm CPU, the %s that its forecast peak leaves, and take as much again off the rest of its offer; it has lent %s, and %s of that to such pods",
			Cores(node.Report.Firm(&node.Occupancy)), Cores(node.Occupancy.Lent.CPU), Cores(node.Occupancy.StrictCPU)), advice
	case placement.PastResidentTolerance:
		return fmt.Sprintf("%s, and a pod there tolerates %s", rateText, RateText(float64(node.Occupancy.Tolerance))),
			append(makeRoom(tenant, a), wait)
	default:
		return s.WhyClosed(node), []string{s.remedyByName(node)}
	}
}

// makeRoom advises the ways to make up a shortfall that are open.
func makeRoom(tenant *placement.Tenant, a attempt) []string {
	var advice []string
	left, lent := tenant.Lent.Sub(a.Shortfall), a.node.Occupancy.Lent
	if (a.Shortfall.CPU == 0 || left.CPU > 0) && (a.Shortfall.Memory == 0 || left.Memory > 0) {
		advice = append(advice, fmt.Sprintf("request at most %s, which %s has free", amountText(roundedDown(left)), a.node.Name))
	}
	if a.Shortfall.Sub(lent) == (reclaimed.Resources{}) {
		advice = append(advice, fmt.Sprintf("wait for reclaimed pods on %s to give back %s", a.node.Name, amountText(a.Shortfall)))
		// The lowest priority is not known to a caller who may not list the node's pods.
		if lowest := a.node.Occupancy.LowestPriority; lowest >= tenant.Priority && lowest < math.MaxInt32 {
			advice = append(advice, fmt.Sprintf("give the pod a priority above %d, so that it can preempt there", lowest))
		}
	}
	return advice
}

// roundedDown keeps amountText from rounding a bound up.
func roundedDown(amount reclaimed.Resources) reclaimed.Resources {
	if amount.CPU > 1000 {
		amount.CPU -= amount.CPU % 10
	}
	unit := int64(1)
	for amount.Memory/unit >= 1024 {
		unit *= 1024
	}
	tenths := math.Floor(float64(amount.Memory) / float64(unit) * 10)
	amount.Memory = int64(tenths / 10 * float64(unit))
	return amount
}

// explainScheduler quotes the scheduler, which also knows of volumes, affinity between pods and preemption.
func explainScheduler(e *PodExplanation, pod *corev1.Pod) {
	i := slices.IndexFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool { return condition.Type == corev1.PodScheduled })
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		e.detail("It is held back by scheduling gate %s.", pod.Spec.SchedulingGates[0].Name)
		e.advise("wait for the gate's owner, such as a queue, to lift it")
	case i < 0:
		e.detail("Scheduler %q has said nothing of it yet.", pod.Spec.SchedulerName)
		e.advise("if that lasts, see that the scheduler runs; kubectl gleaner doctor checks Gleaner's")
	default:
		e.detail("The scheduler last said: %s", pod.Status.Conditions[i].Message)
	}
	if node := pod.Status.NominatedNodeName; node != "" {
		e.detail("It is nominated for node %s, and waits there for its victims to end or its gang to be placed.", node)
	}
}
