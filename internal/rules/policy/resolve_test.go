package policy_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestResolveMergesLayers(t *testing.T) {
	var spec v1alpha1.ReclaimPolicySpec
	if err := yaml.UnmarshalStrict([]byte(`
settings:
  enableReclaim: true
  reservedResourceForAllocate: {cpu: "2", memory: 4Gi}
  thresholds: {memoryEvictPercent: 70}
nodePools:
  - name: first
    nodeSelector: {matchLabels: {a: "1"}}
    settings:
      enableReclaim: false
      victimOrder: [Name]
      reservedResourceForAllocate: {cpu: "0"}
      memoryHeadroom: {cacheLendPercent: 0}
      thresholds: {memoryEvictPercent: 80}
  - {name: second, nodeSelector: {matchLabels: {b: "1"}}}
  - {name: higher, priority: 1, nodeSelector: {matchLabels: {c: "1"}}}
  - {name: empty, priority: 9, nodeSelector: {}}
`), &spec); err != nil {
		t.Fatal(err)
	}
	const cluster = "{enableReclaim: true, reservedResourceForAllocate: {cpu: 2, memory: 4Gi}, thresholds: {memoryEvictPercent: 70, memoryEvictLowerPercent: 65}}"
	for name, c := range map[string]struct {
		labels             map[string]string
		nodePool, settings string
	}{
		"no node pool": {settings: cluster},
		"the first of equals wins, and zero and false override": {
			labels: map[string]string{"a": "1", "b": "1"}, nodePool: "first",
			settings: `{victimOrder: [Name], reservedResourceForAllocate: {cpu: 0, memory: 4Gi}, memoryHeadroom: {cacheLendPercent: 0},
  thresholds: {memoryEvictPercent: 80, memoryEvictLowerPercent: 75}}`,
		},
		"the highest priority wins, and takes nothing from the others": {labels: map[string]string{"a": "1", "c": "1"}, nodePool: "higher", settings: cluster},
	} {
		t.Run(name, func(t *testing.T) {
			want := policy.Defaults()
			if err := yaml.UnmarshalStrict([]byte(c.settings), &want); err != nil {
				t.Fatal(err)
			}
			got, nodePool := policy.Resolve(&spec, c.labels)
			if diff := cmp.Diff(want, got); diff != "" || nodePool != c.nodePool {
				t.Errorf("node pool %q, want %q; settings (-want +got):\n%s", nodePool, c.nodePool, diff)
			}
		})
	}
}

func TestBuiltInDefaults(t *testing.T) {
	var want v1alpha1.Settings
	if err := yaml.UnmarshalStrict([]byte(`
enableReclaim: false
dryRun: false
isolationMode: Auto
victimOrder: [Priority, CPURequest, StartTime, Name]
cpuHeadroom: {acceptedSlowdown: "1.1", riskPercent: "1", maxCapacityPercent: 100, oversell: {targetUtilizationPercent: 60, maxRate: "1"}}
memoryHeadroom: {riskPercent: "0.1", maxCapacityPercent: 100, cacheLendPercent: 50}
thresholds: {cpuSuppressPercent: 90, memoryEvictPercent: 90, memoryEvictLowerPercent: 85,
  maxSuppressionToleranceRate: "5", minSuppressionToleranceDuration: 5m, networkSuppressPercent: 85}
protect: {disk: true, pageCache: true, network: true}
`), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, policy.Defaults()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
