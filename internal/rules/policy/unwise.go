package policy

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// unwise warns of the values of a valid policy that are unlikely to do what their author wants.
func unwise(spec *v1alpha1.ReclaimPolicySpec, nodes []corev1.Node) []string {
	members := map[string][]*corev1.Node{} // by node pool; "" holds the nodes of none
	nodePools := NewNodePools(spec)
	for i := range nodes {
		var name string
		if matches := nodePools.Matching(nodes[i].Labels); len(matches) > 0 {
			name = matches[0].Name
		}
		members[name] = append(members[name], &nodes[i])
	}

	cluster := layer{path: settingsPath, own: spec.Settings, merged: Merge(spec.Settings), nodes: members[""]}
	warnings := cluster.warnings(len(nodes) > 0)
	for i, nodePool := range spec.NodePools {
		path := nodePoolsPath.Index(i)
		if NewSelector(&nodePool.NodeSelector).Excludes(nil) {
			warnings = append(warnings, fmt.Sprintf("%s: contradicts itself, so node pool %q can match no node", path.Child("nodeSelector"), nodePool.Name))
		}
		l := layer{path: path.Child("settings"), own: nodePool.Settings, merged: Merge(spec.Settings, nodePool.Settings), nodes: members[nodePool.Name]}
		warnings = append(warnings, l.warnings(len(nodes) > 0)...)
	}
	return warnings
}

// layer is spec.settings or one node pool's, with the nodes that end up with it.
type layer struct {
	path        *field.Path
	own, merged v1alpha1.Settings
	nodes       []*corev1.Node
}

func (l layer) warnings(nodesKnown bool) []string {
	var warnings []string
	warnIf := func(condition bool, setting, text string) {
		if condition {
			warnings = append(warnings, fmt.Sprintf("%s.%s: %s", l.path, setting, text))
		}
	}
	cpu, memory, marks := l.own.CPUHeadroom, l.own.MemoryHeadroom, l.own.Thresholds
	warnIf(cpu.RiskPercent.Float() > 20, "cpuHeadroom.riskPercent",
		"above 20, online pods will often need CPU that was offered, and reclaimed pods will crawl")
	warnIf(memory.RiskPercent.Float() > 5, "memoryHeadroom.riskPercent",
		"above 5, online pods will often need memory that was offered, and reclaimed pods will be evicted")
	warnIf(marks.MemoryEvictPercent != nil && *marks.MemoryEvictPercent > 95, "thresholds.memoryEvictPercent",
		"above 95, little time is left to evict before the node runs out of memory")
	warnIf(marks.CPUSuppressPercent != nil && *marks.CPUSuppressPercent == 0, "thresholds.cpuSuppressPercent",
		"0 does not turn suppression off: it leaves reclaimed pods no CPU")
	warnIf(marks.MinSuppressionToleranceDuration != nil && marks.MinSuppressionToleranceDuration.Duration < 10*time.Second,
		"thresholds.minSuppressionToleranceDuration", "below 10s, a brief spike of online use evicts reclaimed pods")
	warnIf((cpu.Oversell.MaxRate != "" || marks.MaxSuppressionToleranceRate != "") &&
		l.merged.CPUHeadroom.Oversell.MaxRate.Float() > l.merged.Thresholds.MaxSuppressionToleranceRate.Float(),
		"cpuHeadroom.oversell.maxRate", "is above maxSuppressionToleranceRate, so the scheduler cannot use all that is offered")
	warnIf((cpu.AcceptedSlowdown != "" || marks.MaxSuppressionToleranceRate != "") &&
		l.merged.CPUHeadroom.AcceptedSlowdown.Float() > l.merged.Thresholds.MaxSuppressionToleranceRate.Float(),
		"cpuHeadroom.acceptedSlowdown", "is above maxSuppressionToleranceRate, so the scheduler cannot use all that is offered")

	for _, list := range amountLists(l.own) {
		bytes := amountOf(list.amounts, corev1.ResourceMemory)
		warnIf(bytes > 0 && bytes < 1<<20, list.name+".memory", "is less than 1Mi; is the unit missing?")
		warnIf(bytes >= 1<<20 && list.floor && !nodesKnown, list.name+".memory",
			"a floor is offered even on a full node, and memory cannot be squeezed; keep it well below what the smallest node has")
		warnIf(amountOf(list.amounts, corev1.ResourceCPU) >= 1000*1000, list.name+".cpu", "is counted in cores; write millicores with an m")
	}
	return slices.Concat(warnings,
		l.oversized(corev1.ResourceCPU, *l.merged.Thresholds.CPUSuppressPercent),
		l.oversized(corev1.ResourceMemory, *l.merged.Thresholds.MemoryEvictLowerPercent))
}

// oversized compares the floors and reservations of one resource with the smallest node that they apply to.
func (l layer) oversized(name corev1.ResourceName, ceiling v1alpha1.Percent) []string {
	var smallest *corev1.Node
	capacity := int64(reclaimed.Saturated)
	for _, node := range l.nodes {
		if has := amountOf(v1alpha1.Amounts(node.Status.Capacity), name); has > 0 && has < capacity {
			smallest, capacity = node, has
		}
	}
	if smallest == nil {
		return nil
	}
	var warnings []string
	own := amountLists(l.own)
	for i, list := range amountLists(l.merged) {
		if amountOf(list.amounts, name) <= reclaimed.Scale(capacity, float64(ceiling)/100) {
			continue
		}
		path, effect := l.path, "so it lends none"
		if _, set := own[i].amounts[name]; !set {
			path = settingsPath
		}
		if list.floor {
			effect = "so this floor offers what is not there"
		}
		amount, has := list.amounts[name], smallest.Status.Capacity[name]
		warnings = append(warnings, fmt.Sprintf("%s: %s is more than node %q has to lend (%d%% of %s), %s",
			path.Child(list.name, string(name)), &amount, smallest.Name, ceiling, &has, effect))
	}
	return warnings
}
