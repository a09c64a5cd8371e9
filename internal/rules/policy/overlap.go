package policy

import (
	"fmt"
	"iter"
	"math/big"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// MaxOverlaps is the most overlaps that are listed at once. Many like node pools make thousands of pairs.
const MaxOverlaps = 100

// Overlap is two node pools of equal priority that claim one node.
type Overlap struct {
	First, Second int    // places in the list of node pools
	Example       string // the node, in words
}

// Overlaps yields each pair of node pools of equal priority that one of the nodes matches, or that a node would match
// which carries just the labels that one of the two asks for. Node pools whose selector is invalid take no part.
func Overlaps(nodePools []v1alpha1.NodePool, nodes []corev1.Node) iter.Seq[Overlap] {
	claims := claimsOf(nodePools, nodes)
	return func(yield func(Overlap) bool) {
		for second := range nodePools {
			for first := range second {
				a, b := claims[&nodePools[first]], claims[&nodePools[second]]
				if a == nil || b == nil || nodePools[first].Priority != nodePools[second].Priority {
					continue
				}
				if example := a.shared(b, nodes); example != "" && !yield(Overlap{first, second, example}) {
					return
				}
			}
		}
	}
}

// claim holds the possible and the existing nodes that a node pool matches.
type claim struct {
	selector Selector
	nodes    big.Int // a bit for each node
}

func claimsOf(nodePools []v1alpha1.NodePool, nodes []corev1.Node) map[*v1alpha1.NodePool]*claim {
	valid := NewNodePools(&v1alpha1.ReclaimPolicySpec{NodePools: nodePools})
	claims := map[*v1alpha1.NodePool]*claim{}
	for _, selected := range valid {
		claims[selected.nodePool] = &claim{selector: NewSelector(&selected.nodePool.NodeSelector)}
	}
	for i := range nodes {
		for _, nodePool := range valid.Matching(nodes[i].Labels) {
			claims[nodePool].nodes.SetBit(&claims[nodePool].nodes, i, 1)
		}
	}
	return claims
}

// shared describes a node that both claims hold, or returns "".
func (c *claim) shared(other *claim, nodes []corev1.Node) string {
	var existing string
	if both := new(big.Int).And(&c.nodes, &other.nodes); both.Sign() != 0 {
		existing = fmt.Sprintf("node %q", nodes[both.TrailingZeroBits()].Name)
	}
	example, found := c.selector.overlap(other.selector)
	possible := "a node labelled " + example.String()
	if len(example) == 0 {
		possible = "a node with no labels"
	}
	switch {
	case !found:
		return existing
	case existing == "":
		return possible
	default:
		return existing + " and " + possible
	}
}
