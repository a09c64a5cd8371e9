package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func specOf(t testing.TB, text string) *v1alpha1.ReclaimPolicySpec {
	t.Helper()
	var spec v1alpha1.ReclaimPolicySpec
	if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	return &spec
}

func labelledNode(name, memory string, labels map[string]string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status:     corev1.NodeStatus{Capacity: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse(memory)}},
	}
}

func pathsOf(errs field.ErrorList) []string {
	var paths []string
	for _, err := range errs {
		paths = append(paths, err.Field)
	}
	return paths
}

const (
	nodePoolA = `name: a, nodeSelector: {matchLabels: {pool: a}}`
	nodePoolB = `name: b, nodeSelector: {matchLabels: {pool: b}}`
)

func TestValidateNamesEveryFaultyField(t *testing.T) {
	for name, test := range map[string]struct {
		spec string
		want []string
	}{
		"nothing set":             {`{}`, nil},
		"zeros":                   {`settings: {thresholds: {cpuSuppressPercent: 0, memoryEvictLowerPercent: 0}, reservedResourceForReport: {cpu: 0}}`, nil},
		"an upper mark alone":     {`settings: {thresholds: {memoryEvictPercent: 3}}`, nil},
		"an upper mark of zero":   {`settings: {thresholds: {memoryEvictPercent: 0}}`, []string{"spec.settings.thresholds.memoryEvictPercent"}},
		"lower above its default": {`settings: {thresholds: {memoryEvictLowerPercent: 90}}`, []string{"spec.settings.thresholds.memoryEvictLowerPercent"}},
		"several faults": {
			`{admission: Never, settings: {cpuHeadroom: {riskPercent: "0"}, thresholds: {cpuSuppressPercent: 150}, reservedResourceForReport: {gpu: 1, memory: -1Gi}}}`,
			[]string{
				"spec.admission", "spec.settings.cpuHeadroom.riskPercent", "spec.settings.thresholds.cpuSuppressPercent",
				"spec.settings.reservedResourceForReport.gpu", "spec.settings.reservedResourceForReport.memory",
			},
		},
		"an amount that would overflow": {`settings: {minReclaimedResourceForReport: {cpu: 1E}}`, []string{"spec.settings.minReclaimedResourceForReport.cpu"}},
		"a tolerance cap that is no number": {
			`settings: {thresholds: {maxSuppressionToleranceRate: "Inf"}}`, []string{"spec.settings.thresholds.maxSuppressionToleranceRate"},
		},
		"a node pool's upper mark under the inherited lower": {
			`{settings: {thresholds: {memoryEvictLowerPercent: 80}}, nodePools: [{` + nodePoolA + `}, {` + nodePoolB + `, settings: {thresholds: {memoryEvictPercent: 75}}}]}`,
			[]string{"spec.nodePools[1].settings.thresholds.memoryEvictPercent"},
		},
		"a node pool's lower mark over the inherited upper": {
			`{settings: {thresholds: {memoryEvictPercent: 70}}, nodePools: [{` + nodePoolA + `, settings: {thresholds: {memoryEvictLowerPercent: 75}}}]}`,
			[]string{"spec.nodePools[0].settings.thresholds.memoryEvictLowerPercent"},
		},
		"a derived lower mark follows the node pool's upper": {
			`{settings: {thresholds: {memoryEvictPercent: 90}}, nodePools: [{` + nodePoolA + `, settings: {thresholds: {memoryEvictPercent: 60}}}]}`, nil,
		},
		"an inherited fault is reported once": {
			`{settings: {thresholds: {memoryEvictLowerPercent: 95}}, nodePools: [{` + nodePoolA + `}]}`, []string{"spec.settings.thresholds.memoryEvictLowerPercent"},
		},
		"node pools without a name or a selector of their own": {
			`nodePools: [{` + nodePoolA + `}, {name: a, nodeSelector: {}}, {nodeSelector: {matchExpressions: [{key: a, operator: In}]}}]`,
			[]string{"spec.nodePools[1].name", "spec.nodePools[1].nodeSelector", "spec.nodePools[2].name", "spec.nodePools[2].nodeSelector.matchExpressions[0].values"},
		},
		"overlapping node pools, of which the first wins": {`nodePools: [{` + nodePoolA + `}, {name: b, nodeSelector: {matchLabels: {pool: a}}}]`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if errs := Validate(specOf(t, test.spec)); !slices.Equal(pathsOf(errs), test.want) {
				t.Errorf("got %v, want faults at %v", errs, test.want)
			}
		})
	}
}

func TestAnUpdateIsJudgedOnWhatItChanges(t *testing.T) {
	const (
		faulty  = `{` + nodePoolA + `, settings: {thresholds: {cpuSuppressPercent: 150}}}`
		byZone  = `{name: zone, nodeSelector: {matchLabels: {zone: x}}}`
		another = `{` + nodePoolB + `, priority: 1}`
	)
	nodes := []corev1.Node{labelledNode("both", "64Gi", map[string]string{"pool": "a", "zone": "x"})}
	for name, test := range map[string]struct {
		old, updated string
		want         []string
	}{
		"pausing a faulty policy":               {`{nodePools: [` + faulty + `]}`, `{paused: true, nodePools: [` + faulty + `]}`, nil},
		"a new node pool before the faulty one": {`{nodePools: [` + faulty + `]}`, `{nodePools: [` + another + `,` + faulty + `]}`, nil},
		"another bad value in the same field": {
			`{nodePools: [` + faulty + `]}`, `{nodePools: [` + strings.Replace(faulty, "150", "140", 1) + `]}`,
			[]string{"spec.nodePools[0].settings.thresholds.cpuSuppressPercent"},
		},
		"the same fault in a new node pool": {
			`{nodePools: [` + faulty + `]}`, `{nodePools: [{` + nodePoolB + `, settings: {thresholds: {cpuSuppressPercent: 150}}},` + faulty + `]}`,
			[]string{"spec.nodePools[0].settings.thresholds.cpuSuppressPercent"},
		},
		"a cluster setting that breaks an untouched node pool": {
			`{nodePools: [{` + nodePoolA + `, settings: {thresholds: {memoryEvictLowerPercent: 80}}}]}`,
			`{settings: {thresholds: {memoryEvictPercent: 75}}, nodePools: [{` + nodePoolA + `, settings: {thresholds: {memoryEvictLowerPercent: 80}}}]}`,
			[]string{"spec.nodePools[0].settings.thresholds.memoryEvictLowerPercent"},
		},
		"settings of node pools that a node has come to match": {
			`{nodePools: [{` + nodePoolA + `},` + byZone + `]}`, `{nodePools: [` + byZone + `, {` + nodePoolA + `, settings: {dryRun: true}}]}`, nil,
		},
		"a priority that makes node pools overlap": {
			`{nodePools: [{` + nodePoolA + `, priority: 1},` + byZone + `]}`, `{nodePools: [{` + nodePoolA + `},` + byZone + `]}`, []string{"spec.nodePools[1].nodeSelector"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			warnings, errs := Review(specOf(t, test.old), specOf(t, test.updated), nodes)
			if !slices.Equal(pathsOf(errs), test.want) {
				t.Errorf("got %v, want faults at %v", errs, test.want)
			}
			if len(errs)+len(warnings) == 0 {
				t.Error("the old fault is not even a warning")
			}
		})
	}
}

func TestUnwiseValuesAreWarnedOf(t *testing.T) {
	nodes := []corev1.Node{labelledNode("large", "256Gi", nil), labelledNode("small", "16Gi", map[string]string{"pool": "a"})}
	for name, test := range map[string]struct {
		spec  string
		nodes []corev1.Node
		want  string
	}{
		"the defaults":                {`{}`, nodes, ""},
		"a floor that every node has": {`settings: {minReclaimedResourceForReport: {memory: 4Gi}}`, nodes, ""},
		"an inherited floor that a node pool's node lacks": {
			`{settings: {minReclaimedResourceForReport: {memory: 32Gi}}, nodePools: [{` + nodePoolA + `}]}`, nodes,
			`spec.settings.minReclaimedResourceForReport.memory: 32Gi is more than node "small" has to lend (85% of 16Gi)`,
		},
		"a floor that a node pool overrides for the small node": {
			`{settings: {minReclaimedResourceForReport: {memory: 32Gi}}, nodePools: [{` + nodePoolA + `, settings: {minReclaimedResourceForReport: {memory: 0}}}]}`, nodes, "",
		},
		"a memory floor without nodes": {`settings: {minReclaimedResourceForAllocate: {memory: 1Ti}}`, nil, "a floor is offered even on a full node"},
		"a reservation of everything":  {`settings: {reservedResourceForAllocate: {cpu: 8}}`, nodes, "so it lends none"},
		"memory without a unit":        {`settings: {reservedResourceForAllocate: {memory: 512m}}`, nil, "is the unit missing?"},
		"millicores without a unit":    {`settings: {reservedResourceForAllocate: {cpu: 4000}}`, nil, "is counted in cores"},
		"eviction at the very end":     {`settings: {thresholds: {memoryEvictPercent: 99}}`, nil, "little time is left"},
		"overselling past the cap":     {`settings: {cpuHeadroom: {oversell: {maxRate: "6"}}}`, nil, "is above maxSuppressionToleranceRate"},
		"a selector that nothing matches": {
			`nodePools: [{name: a, nodeSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: DoesNotExist}]}}]`, nil, "can match no node",
		},
	} {
		t.Run(name, func(t *testing.T) {
			warnings, errs := Review(nil, specOf(t, test.spec), test.nodes)
			if text := strings.Join(warnings, "\n"); len(errs) > 0 || !strings.Contains(text, test.want) || (text == "") != (test.want == "") {
				t.Errorf("got warnings %q and faults %v, want just a warning of %q", warnings, errs, test.want)
			}
		})
	}
}

// wideNodePools returns node pools that list their own values of one label, so that every pair must be compared to the end.
func wideNodePools(nodePools, values int) *v1alpha1.ReclaimPolicySpec {
	spec := &v1alpha1.ReclaimPolicySpec{}
	for i := range nodePools {
		expression := metav1.LabelSelectorRequirement{Key: "host", Operator: metav1.LabelSelectorOpIn}
		for j := range values {
			expression.Values = append(expression.Values, fmt.Sprint("h", i*values+j))
		}
		spec.NodePools = append(spec.NodePools, v1alpha1.NodePool{
			Name: fmt.Sprint(i), NodeSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{expression}},
		})
	}
	return spec
}

func TestLimits(t *testing.T) {
	for _, test := range []struct{ nodePools, values, faults int }{
		{MaxNodePools, 1, 0}, {MaxNodePools + 1, 1, 1}, {1, MaxSelectorTerms - 1, 0}, {1, MaxSelectorTerms, 1},
	} {
		if _, errs := Review(nil, wideNodePools(test.nodePools, test.values), nil); len(errs) != test.faults {
			t.Errorf("%d node pools of %d values have faults %v", test.nodePools, test.values, errs)
		}
	}
	alike := wideNodePools(MaxNodePools, 1)
	for i := range alike.NodePools {
		alike.NodePools[i].NodeSelector = alike.NodePools[0].NodeSelector
	}
	if _, errs := Review(nil, alike, nil); len(errs) != MaxOverlaps+1 {
		t.Errorf("like node pools have %d faults", len(errs))
	}
}

func BenchmarkReviewAtTheLimits(b *testing.B) {
	spec, nodes := wideNodePools(MaxNodePools, MaxSelectorTerms/MaxNodePools-1), make([]corev1.Node, 5000)
	for i := range nodes {
		nodes[i] = labelledNode(fmt.Sprint(i), "64Gi", map[string]string{"host": fmt.Sprint("h", i)})
	}
	for b.Loop() {
		if _, errs := Review(nil, spec, nodes); len(errs) > 0 {
			b.Fatal(errs)
		}
	}
}
