package inspect

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// NodeExplanation leads from a node's capacity down to its offer.
type NodeExplanation struct {
	Node    string   `json:"node"`
	State   string   `json:"state"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Terms   []Term   `json:"terms,omitempty"`
	Advice  []string `json:"advice,omitempty"`
}

// Term is one step. An amount is absent where it is not measured or does not apply.
type Term struct {
	Name   string             `json:"name"`
	CPU    *resource.Quantity `json:"cpu,omitempty"`
	Memory *resource.Quantity `json:"memory,omitempty"`
	// From gives the settings behind it, or how it follows from the terms before.
	From string `json:"from,omitempty"`
}

// ExplainNode explains a node's last report. The policy is nil if there is none.
func (s *Snapshot) ExplainNode(n *Node, stored *v1alpha1.ReclaimPolicy) NodeExplanation {
	e := NodeExplanation{Node: n.Name, State: n.State, Summary: fmt.Sprintf("Node %s offers %s.", n.Name, bothText(n.Report.Offered))}
	if !n.Lends() {
		e.Summary = fmt.Sprintf("Node %s takes no new reclaimed pods: %s.", n.Name, s.WhyClosed(n))
		e.Advice = []string{s.remedyByName(n)}
	} else {
		e.Advice = n.waysToOfferMore()
	}
	if !n.HasReport() {
		return e
	}
	e.Details = append(e.Details, fmt.Sprintf("Reported %s ago%s.", Age(s.Now, n.Report.Time), n.setup()))
	for _, condition := range n.Status.Conditions {
		if condition.Type != v1alpha1.ConditionLending && condition.Status != metav1.ConditionTrue {
			e.Details = append(e.Details, fmt.Sprintf("%s is %s: %s", condition.Type, condition.Status, condition.Message))
		}
	}
	if stored == nil {
		stored = &v1alpha1.ReclaimPolicy{}
	}
	if generation := n.Status.PolicyGeneration; generation != 0 && generation != stored.Generation {
		e.Details = append(e.Details, fmt.Sprintf("The figures follow generation %d of the policy, but the settings shown are of generation %d.", generation, stored.Generation))
	}
	e.Terms = n.terms(newSources(&stored.Spec, n.Labels))
	return e
}

// riseDelay is the longest that an agent waits before it reports a rise.
const riseDelay = "4 minutes"

// budgetNow returns the CPU budget of the last report's moment, and whether that is well above the recent low that counts.
func (n *Node) budgetNow() (budget int64, risen bool) {
	if n.Status.CPU == nil {
		return 0, false
	}
	budget = reclaimed.MilliValue(n.Status.CPU.Budget)
	return budget, hasRisen(n.Report.CPUBudget, budget)
}

func hasRisen(low, now int64) bool { return now-low > now/4 }

// waysToOfferMore says first what time will bring by itself.
func (n *Node) waysToOfferMore() (advice []string) {
	cpu, memory := n.Status.CPU, n.Status.Memory
	if cpu == nil || memory == nil {
		return nil
	}
	offer := reclaimed.Resources{CPU: reclaimed.MilliValue(cpu.Offer), Memory: reclaimed.Value(memory.Offer)}
	if hasRisen(n.Report.Offered.CPU, offer.CPU) || hasRisen(n.Report.Offered.Memory, offer.Memory) {
		advice = append(advice, fmt.Sprintf("wait up to %s: the node could offer %s now, and does once that has lasted", riseDelay, bothText(offer)))
	}
	if held := (reclaimed.Resources{CPU: reclaimed.MilliValue(cpu.NewPods), Memory: reclaimed.Value(memory.NewPods)}); held != (reclaimed.Resources{}) {
		advice = append(advice, fmt.Sprintf("wait: %s is held for online pods that the agent has not watched for long, and shrinks over the first hours", amountText(held)))
	}
	return append(advice, "to lend more, change the settings behind the ceiling, the online forecast or the cap, or run fewer services here")
}

func (n *Node) setup() string {
	var text string
	if n.Status.IsolationMode != "" {
		text += fmt.Sprintf(", in %s mode", n.Status.IsolationMode)
	}
	if n.Status.CgroupVersion != 0 {
		text += fmt.Sprintf(", on cgroup v%d with the %s driver", n.Status.CgroupVersion, n.Status.CgroupDriver)
	}
	if n.Status.NodePool != "" {
		text += fmt.Sprintf(", for node pool %q", n.Status.NodePool)
	}
	return text
}

func (n *Node) terms(from sources) []Term {
	type pick = func(*v1alpha1.Terms) *resource.Quantity
	reported := func(name string, pick pick, from string) Term {
		term := Term{Name: name, From: from}
		if n.Status.CPU != nil {
			term.CPU = pick(n.Status.CPU)
		}
		if n.Status.Memory != nil {
			term.Memory = pick(n.Status.Memory)
		}
		return term
	}
	given := func(name string, amount reclaimed.Resources, from string) Term {
		return Term{Name: name, CPU: new(reclaimed.CPUQuantity(amount.CPU)), Memory: new(reclaimed.MemoryQuantity(amount.Memory)), From: from}
	}
	setting := func(name, list string, amounts v1alpha1.Amounts) Term {
		return given(name, reclaimed.FromList(amounts), from.list(list))
	}

	capacity := reclaimed.FromList(n.Node.Status.Capacity)
	cpuRule, memoryRule := offer.Rules(&from.merged, capacity)
	ceilingFrom := from.text("thresholds.cpuSuppressPercent", "thresholds.memoryEvictLowerPercent")
	// The report is rounded down to mebibytes.
	if n.Status.Memory != nil && reclaimed.Value(n.Status.Memory.Ceiling) < memoryRule.Ceiling-1<<20 {
		ceilingFrom += "; memory is lowered to act before the kubelet"
	}
	lendable := n.Report.Lendable(&n.Occupancy)
	if !n.Lends() {
		lendable = reclaimed.Resources{}
	}
	var stretched, firm []Term
	offerFrom := "min(oversold, cap) - unreported, or the offer floor"
	if cpu := n.Status.CPU; cpu != nil && cpu.Stretched != nil {
		stretched = []Term{
			{Name: "online expected", CPU: cpu.OnlineExpected, From: "the mean use to plan for over the coming hours"},
			{Name: "stretched", CPU: cpu.Stretched, From: "(ceiling - reserved - online expected), oversold, × " + from.text("cpuHeadroom.acceptedSlowdown")},
		}
		firm = []Term{{Name: "  firm", CPU: new(reclaimed.CPUQuantity(n.Report.Offered.CPU - n.Report.StretchedCPU)), From: "by the forecast peak; all that is lent where a pod states a suppression tolerance"}}
		offerFrom += "; for CPU, stretched takes the place of oversold"
	}
	return slices.Concat([]Term{
		given("capacity", capacity, ""),
		reported("ceiling", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Ceiling }, ceilingFrom),
		setting("reserved", "reservedResourceForAllocate", from.merged.ReservedResourceForAllocate),
		setting("floor", "minReclaimedResourceForAllocate", from.merged.MinReclaimedResourceForAllocate),
		reported("online use", func(t *v1alpha1.Terms) *resource.Quantity { return &t.OnlineUse }, "measured, with CPU waited for or pinned; online pods request "+amountText(n.Occupancy.Online)),
		reported("  system", func(t *v1alpha1.Terms) *resource.Quantity { return &t.SystemUse }, "its use, or capacity - allocatable if that is more"),
		reported("budget", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Budget }, "ceiling - reserved - online use, or the floor; for CPU, the quota as enforced, averaged over a few seconds"),
		{Name: "  recent low", CPU: new(reclaimed.CPUQuantity(n.Report.CPUBudget)), From: "the budget that the scheduler goes by; a rise counts once it has lasted for up to " + riseDelay},
		reported("online forecast", func(t *v1alpha1.Terms) *resource.Quantity { return &t.OnlineForecast }, from.text("cpuHeadroom.riskPercent", "memoryHeadroom.riskPercent")),
		reported("  new pods", func(t *v1alpha1.Terms) *resource.Quantity { return &t.NewPods }, "held until they have been watched for longer"),
		reported("  boosted pods", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Boosted }, "held until their startup boosts end"),
		reported("  page cache", func(t *v1alpha1.Terms) *resource.Quantity { return &t.KeptCache }, from.text("memoryHeadroom.cacheLendPercent")),
		reported("headroom", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Headroom }, "ceiling - reserved - online forecast, or the floor"),
		reported("oversold", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Oversold }, from.text("cpuHeadroom.oversell.maxRate", "cpuHeadroom.oversell.targetUtilizationPercent")),
	}, stretched, []Term{
		given("cap", reclaimed.Resources{CPU: cpuRule.MaxOffer, Memory: memoryRule.MaxOffer}, from.text("cpuHeadroom.maxCapacityPercent", "memoryHeadroom.maxCapacityPercent")),
		setting("unreported", "reservedResourceForReport", from.merged.ReservedResourceForReport),
		setting("offer floor", "minReclaimedResourceForReport", from.merged.MinReclaimedResourceForReport),
		reported("offer", func(t *v1alpha1.Terms) *resource.Quantity { return &t.Offer }, offerFrom),
		given("offered", n.Report.Offered, "the offer's recent low, while Lending; "+from.text("enableReclaim", "dryRun")),
	}, firm, []Term{
		given("arrived", n.Occupancy.Online.Sub(n.Report.OnlineRequests), "requests of online pods that came after the report"),
		given("lent", n.Occupancy.Lent, "reclaimed pods' requests; suppression rate "+RateText(n.Rate())+", "+from.text("thresholds.maxSuppressionToleranceRate")),
		reported("  in use", func(t *v1alpha1.Terms) *resource.Quantity { return &t.ReclaimedUse }, "measured, as of the report"),
		given("free", lendable.Sub(n.Occupancy.Lent), "offered - arrived - lent; an offer that falls below what is lent evicts nothing by itself"),
	})
}

// sources tells which layer of the policy gives each of a node's settings.
type sources struct {
	merged v1alpha1.Settings
	layers []layer // the topmost first
}

type layer struct {
	name   string
	fields map[string]any
}

func newSources(spec *v1alpha1.ReclaimPolicySpec, nodeLabels map[string]string) sources {
	var s sources
	s.merged, _ = policy.Resolve(spec, nodeLabels)
	add := func(name string, settings *v1alpha1.Settings) {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(settings)
		utilruntime.Must(err)
		s.layers = append(s.layers, layer{name, fields})
	}
	if matches := policy.NewNodePools(spec).Matching(nodeLabels); len(matches) > 0 {
		add("node pool "+matches[0].Name, &matches[0].Settings)
	}
	add("spec.settings", &spec.Settings)
	add("", &s.merged)
	return s
}

// lookup returns a setting's value, and the layer that sets it, which is "" for a default.
func (s sources) lookup(setting string) (value any, layer string) {
	for _, l := range s.layers {
		if value, found, _ := unstructured.NestedFieldNoCopy(l.fields, strings.Split(setting, ".")...); found {
			return value, l.name
		}
	}
	return nil, ""
}

// text gives each setting with its value and any layer that sets it.
func (s sources) text(settings ...string) string {
	parts := make([]string, len(settings))
	for i, setting := range settings {
		value, layer := s.lookup(setting)
		if parts[i] = fmt.Sprintf("%s %v", strings.TrimPrefix(setting, "thresholds."), value); layer != "" {
			parts[i] += " (" + layer + ")"
		}
	}
	return strings.Join(parts, ", ")
}

// list names a resource list, and any layer that sets each key.
func (s sources) list(setting string) string {
	var set []string
	for _, key := range []string{"cpu", "memory"} {
		if _, layer := s.lookup(setting + "." + key); layer != "" {
			set = append(set, key+": "+layer)
		}
	}
	if len(set) == 0 {
		return setting
	}
	return setting + " (" + strings.Join(set, ", ") + ")"
}
