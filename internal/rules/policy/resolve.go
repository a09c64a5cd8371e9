package policy

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/runtime"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Resolve returns the settings of a node with these labels, with every default filled in, and the name of its node pool, if any.
func Resolve(spec *v1alpha1.ReclaimPolicySpec, nodeLabels map[string]string) (settings v1alpha1.Settings, nodePool string) {
	matches := NewNodePools(spec).Matching(nodeLabels)
	if len(matches) == 0 {
		return Merge(spec.Settings), ""
	}
	return Merge(spec.Settings, matches[0].Settings), matches[0].Name
}

// Merge lays each layer over the defaults in turn: field by field, and resource lists key by key.
func Merge(layers ...v1alpha1.Settings) v1alpha1.Settings {
	merged := baseLayer()
	for _, layer := range layers {
		// Decoding into a filled value is exactly that merge, and holds for fields added later.
		// Settings always survive the round trip.
		encoded, err := json.Marshal(layer)
		runtime.Must(err)
		runtime.Must(json.Unmarshal(encoded, &merged))
	}
	if marks := &merged.Thresholds; marks.MemoryEvictLowerPercent == nil {
		marks.MemoryEvictLowerPercent = new(max(*marks.MemoryEvictPercent-lowerMarkGap, 0))
	}
	return merged
}

// NodePools are a policy's node pools, ready to match many nodes.
type NodePools []selectedNodePool

type selectedNodePool struct {
	nodePool *v1alpha1.NodePool
	selector labels.Selector
}

// NewNodePools compiles the node pools' selectors. An empty or invalid one, which validation refuses, matches nothing.
func NewNodePools(spec *v1alpha1.ReclaimPolicySpec) NodePools {
	var nodePools NodePools
	for i := range spec.NodePools {
		nodePool := &spec.NodePools[i]
		if selector, err := metav1.LabelSelectorAsSelector(&nodePool.NodeSelector); err == nil && !selector.Empty() {
			nodePools = append(nodePools, selectedNodePool{nodePool, selector})
		}
	}
	slices.SortStableFunc(nodePools, func(a, b selectedNodePool) int { return cmp.Compare(b.nodePool.Priority, a.nodePool.Priority) })
	return nodePools
}

// Matching returns the node pools that match a node, the winner first: by priority, then by place in the policy.
func (p NodePools) Matching(nodeLabels map[string]string) []*v1alpha1.NodePool {
	var matches []*v1alpha1.NodePool
	for _, candidate := range p {
		if candidate.selector.Matches(labels.Set(nodeLabels)) {
			matches = append(matches, candidate.nodePool)
		}
	}
	return matches
}
