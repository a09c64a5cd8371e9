package policy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestOverlapNamesBothNodePoolsAndAnExample(t *testing.T) {
	existing := []corev1.Node{labelledNode("n1", "64Gi", map[string]string{"disk": "ssd", "gpu": "yes"})}
	for _, test := range []struct{ a, b, want string }{
		{"zone=a", "zone=b", ""},
		{"zone=a", "rack=1", ""},
		{"zone=a", "zone=a,rack=1", "a node labelled rack=1,zone=a"},
		{"zone", "zone in (b,c)", "a node labelled zone=b"},
		{"zone notin (a)", "zone notin (a)", "a node with no labels"},
		{"zone notin (a)", "zone=a", ""},
		{"zone,zone notin (any)", "zone", "a node labelled zone=any2"},
		{"!zone", "zone", ""},
		{"!zone", "rack=1", "a node labelled rack=1"},
		// Lists of equal length, which taking the values in step would never combine.
		{"zone in (a,b),rack in (1,2)", "zone in (a,c),rack in (0,2)", "a node labelled rack=2,zone=a"},
		{"disk=ssd", "gpu=yes", `node "n1"`},
	} {
		spec := &v1alpha1.ReclaimPolicySpec{}
		for i, text := range []string{test.a, test.b} {
			selector, err := metav1.ParseToLabelSelector(text)
			if err != nil {
				t.Fatal(err)
			}
			spec.NodePools = append(spec.NodePools, v1alpha1.NodePool{Name: fmt.Sprint("p", i), NodeSelector: *selector})
		}
		nodes := existing[:strings.Count(test.want, `"`)/2]
		_, errs := Review(nil, spec, nodes)
		want := `pools "p0" and "p1" overlap: both have priority 0 and match ` + test.want + ";"
		if (len(errs) == 0) != (test.want == "") || len(errs) > 0 && !strings.Contains(errs[0].Detail, want) {
			t.Errorf("%s and %s: got %v, want %q", test.a, test.b, errs, test.want)
		}
		spec.NodePools[1].Priority++
		if _, errs := Review(nil, spec, nodes); len(errs) > 0 {
			t.Errorf("%s and %s, at different priorities: %v", test.a, test.b, errs)
		}
	}
}

var (
	testKeys   = []string{"a", "b", "c"}
	testValues = []string{"", "any", "x"}
)

func randomSelector(random *rand.Rand) metav1.LabelSelector {
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	selector := metav1.LabelSelector{MatchLabels: map[string]string{}}
	for range 1 + random.IntN(4) {
		expression := metav1.LabelSelectorRequirement{Key: pick(testKeys), Operator: metav1.LabelSelectorOperator(pick([]string{"=", "In", "NotIn", "Exists", "DoesNotExist"}))}
		switch expression.Operator {
		case "=":
			selector.MatchLabels[expression.Key] = pick(testValues)
			continue
		case metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn:
			for range 1 + random.IntN(3) {
				expression.Values = append(expression.Values, pick(testValues))
			}
		}
		selector.MatchExpressions = append(selector.MatchExpressions, expression)
	}
	return selector
}

// everyNode gives each key each value that a selector may name, one that none does, and none.
func everyNode() []labels.Set {
	nodes := []labels.Set{{}}
	for _, key := range testKeys {
		for _, node := range nodes {
			for _, value := range append(testValues, "unnamed") {
				nodes = append(nodes, labels.Merge(node, labels.Set{key: value}))
			}
		}
	}
	return nodes
}

// carriesJustWhatIsAsked reports whether the selector would stop matching without any one of the node's labels.
func carriesJustWhatIsAsked(selector labels.Selector, node labels.Set) bool {
	for key := range node {
		without := maps.Clone(node)
		if delete(without, key); selector.Matches(without) {
			return false
		}
	}
	return true
}

func TestOverlapAgreesWithBruteForce(t *testing.T) {
	random, nodes, outcomes := rand.New(rand.NewPCG(4, 45)), everyNode(), map[[2]bool]int{}
	for range 10_000 {
		nodePools := []v1alpha1.NodePool{{NodeSelector: randomSelector(random)}, {NodeSelector: randomSelector(random)}}
		compiled := NewNodePools(&v1alpha1.ReclaimPolicySpec{NodePools: nodePools})
		a, b := compiled[0].selector, compiled[1].selector
		common := func(node labels.Set) bool { return a.Matches(node) && b.Matches(node) }
		witness := func(node labels.Set) bool {
			return common(node) && (carriesJustWhatIsAsked(a, node) || carriesJustWhatIsAsked(b, node))
		}
		meet, overlap := slices.ContainsFunc(nodes, common), slices.ContainsFunc(nodes, witness)
		outcomes[[2]bool{meet, overlap}]++

		first, second := NewSelector(&nodePools[0].NodeSelector), NewSelector(&nodePools[1].NodeSelector)
		if first.Excludes(second) == meet {
			t.Fatalf("%q and %q: some node matches both is %t, and Excludes says the same", a, b, meet)
		}
		if example, found := first.overlap(second); found != overlap || found && !witness(example) {
			t.Fatalf("%q and %q: got %t with example %q, want %t", a, b, found, example, overlap)
		}
		existing := corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: nodes[random.IntN(len(nodes))]}}
		if got := slices.Collect(Overlaps(nodePools, []corev1.Node{existing})); (len(got) > 0) != (overlap || common(existing.Labels)) {
			t.Fatalf("%q and %q with node %v: got %v", a, b, existing.Labels, got)
		}
	}
	if len(outcomes) != 3 {
		t.Errorf("the selectors did not cover every outcome: %v", outcomes)
	}
}
