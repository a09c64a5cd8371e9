package policy

import (
	"fmt"
	"iter"
	"math/big"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// MaxOverlaps is the most overlaps that are listed at once. Many like pools make thousands of pairs.
const MaxOverlaps = 100

// Overlap is two pools of equal priority that claim one node.
type Overlap struct {
	First, Second int    // places in the list of pools
	Example       string // the node, in words
}

// Overlaps yields each pair of pools of equal priority that one of the nodes matches, or that a node would match
// which carries just the labels that one of the two asks for. Pools whose selector is invalid take no part.
func Overlaps(pools []v1alpha1.NodePool, nodes []corev1.Node) iter.Seq[Overlap] {
	claims := claimsOf(pools, nodes)
	return func(yield func(Overlap) bool) {
		for second := range pools {
			for first := range second {
				a, b := claims[&pools[first]], claims[&pools[second]]
				if a == nil || b == nil || pools[first].Priority != pools[second].Priority {
					continue
				}
				if example := a.shared(b, nodes); example != "" && !yield(Overlap{first, second, example}) {
					return
				}
			}
		}
	}
}

// claim holds the possible and the existing nodes that a pool matches.
type claim struct {
	selector Selector
	nodes    big.Int // a bit for each node
}

func claimsOf(pools []v1alpha1.NodePool, nodes []corev1.Node) map[*v1alpha1.NodePool]*claim {
	valid := NewPools(&v1alpha1.ReclaimPolicySpec{NodePools: pools})
	claims := map[*v1alpha1.NodePool]*claim{}
	for _, selected := range valid {
		claims[selected.pool] = &claim{selector: NewSelector(&selected.pool.NodeSelector)}
	}
	for i := range nodes {
		for _, pool := range valid.Matching(nodes[i].Labels) {
			claims[pool].nodes.SetBit(&claims[pool].nodes, i, 1)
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
