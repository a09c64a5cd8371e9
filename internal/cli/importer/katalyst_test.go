package importer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
)

func adminQoSConfigurations(specs ...string) ([]manifest.Object, error) {
	var text string
	for i, spec := range specs {
		text += fmt.Sprintf("---\napiVersion: config.katalyst.kubewharf.io/v1alpha1\nkind: AdminQoSConfiguration\nmetadata: {name: c%d}\nspec: %s\n", i, spec)
	}
	return manifest.Read("aqc.yaml", strings.NewReader(text))
}

func importSpecs(t *testing.T, specs ...string) *Translation {
	t.Helper()
	objects, err := adminQoSConfigurations(specs...)
	if err != nil {
		t.Fatal(err)
	}
	return Import(objects, nil)
}

func reclaimSpec(fields string) string {
	return `{config: {reclaimedResourceConfig: {` + fields + `}}}`
}

func oversellSpec(fields string) string {
	return reclaimSpec(`cpuHeadroomConfig: {utilBasedConfig: {` + fields + `}}`)
}

func pressureSpec(fields string) string {
	return `{config: {evictionConfig: {cpuPressureEvictionConfig: {` + fields + `}}}}`
}

func TestKatalystsFields(t *testing.T) {
	for name, test := range map[string]struct {
		spec     string
		settings string
		want     verdict
	}{
		"nothing set": {`{config: {}}`, `{}`, verdict{note: "where minReclaimedResourceForReport.memory is unset, Katalyst uses 5Gi"}},
		"amounts, key by key": {
			reclaimSpec(`enableReclaim: false, reservedResourceForAllocate: {cpu: 0.5}, minReclaimedResourceForAllocate: {cpu: 0}`),
			`{"enableReclaim":false,"reservedResourceForAllocate":{"cpu":"500m"},"minReclaimedResourceForAllocate":{"cpu":"0"}}`,
			verdict{note: "where reservedResourceForAllocate.memory is unset"},
		},
		"a memory floor": {
			reclaimSpec(`minReclaimedResourceForAllocate: {memory: 5Gi}`), `{"minReclaimedResourceForAllocate":{"memory":"5Gi"}}`,
			verdict{warning: "a floor is offered even on a full node", note: "Katalyst never reads it"},
		},
		"overselling": {
			oversellSpec(`enable: true, targetReclaimedCoreUtilization: 0.57, maxOversoldRate: 1.2, maxHeadroomCapacityRate: 0, maxReclaimedCoreUtilization: 0.8`),
			`{"cpuHeadroom":{"maxCapacityPercent":100,"oversell":{"targetUtilizationPercent":57,"maxRate":"1.2"}}}`, verdict{note: "maxReclaimedCoreUtilization: not carried over"},
		},
		"overselling that is off": {oversellSpec(`maxOversoldRate: 3`), `{}`, verdict{note: "maxOversoldRate: not carried over: it has no effect"}},
		"memory": {
			reclaimSpec(`memoryHeadroomConfig: {utilBasedConfig: {enable: true, cacheBasedRatio: 0.3, staticBasedCapacity: 21474836480}}`),
			`{"memoryHeadroom":{"cacheLendPercent":30}}`, verdict{note: "staticBasedCapacity: not carried over"},
		},
		"tolerance": {
			pressureSpec(`maxSuppressionToleranceRate: 2.5, minSuppressionToleranceDuration: 90s`),
			`{"thresholds":{"maxSuppressionToleranceRate":"2.5","minSuppressionToleranceDuration":"1m30s"}}`, verdict{},
		},
		"a cap of zero":       {pressureSpec(`maxSuppressionToleranceRate: 0`), `{"thresholds":{"maxSuppressionToleranceRate":"1"}}`, verdict{note: "rates are from 1"}},
		"a negative cap":      {pressureSpec(`maxSuppressionToleranceRate: -1`), `{}`, verdict{fault: "maxSuppressionToleranceRate: Invalid value: -1"}},
		"a cap of NaN":        {pressureSpec(`maxSuppressionToleranceRate: .nan`), `{}`, verdict{fault: "must be a number"}},
		"a ratio in percent":  {oversellSpec(`enable: true, targetReclaimedCoreUtilization: 60`), `{}`, verdict{fault: "from 0 to 1"}},
		"a negative quantity": {reclaimSpec(`reservedResourceForReport: {memory: -1Gi}`), `{}`, verdict{fault: "reservedResourceForReport.memory"}},
		"a misspelt field":    {reclaimSpec(`EnableReclaim: true`), `{}`, verdict{flaw: `did you mean "enableReclaim"?`}},
		"a dead resource name": {
			reclaimSpec(`reservedResourceForReport: {katalyst.kubewharf.io/reclaimed_millicpu: 1}`), `{}`, verdict{flaw: "reclaimed_millicpu: Forbidden: unknown field"},
		},
		"a later release's field": {reclaimSpec(`podRequestLimitAwareConfig: {enable: true}`), `{}`, verdict{warning: "podRequestLimitAwareConfig: not carried over"}},
		"a whole section": {
			`{config: {evictionConfig: {reclaimedResourcesEvictionConfig: {gracePeriod: 60, softEvictionThreshold: {x: 1.5}}}}}`, `{}`,
			verdict{note: "reclaimedResourcesEvictionConfig: not carried over (gracePeriod, softEvictionThreshold: {x})"},
		},
		"a selector that compares": {`{nodeLabelSelector: "cores>8"}`, `{}`, verdict{fault: "cannot compare numbers"}},
		"a malformed selector":     {`{nodeLabelSelector: "a in b"}`, `{}`, verdict{fault: "spec.nodeLabelSelector: Invalid value"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := importSpecs(t, test.spec)
			test.want.require(t, got)
			if settings := mustJSON(t, got.Spec.Settings); settings != test.settings {
				t.Errorf("the settings are %s, want %s", settings, test.settings)
			}
		})
	}
}

func TestKatalystsObjectsMustNotTie(t *testing.T) {
	verdict{fault: `overlaps aqc.yaml: AdminQoSConfiguration "c0"`}.require(t, importSpecs(t, `{}`, `{}`))
	verdict{fault: `"c1": spec.nodeLabelSelector: Invalid value: it overlaps "c0": both have the same priority and match a node labelled a=x`}.require(t,
		importSpecs(t, `{nodeLabelSelector: a=x}`, `{nodeLabelSelector: a!=y}`))
}

func TestImportKeepsEachNodesKatalystObject(t *testing.T) {
	type object struct {
		selector, host string
		priority       int
		enable         *bool
		cpu, rate      *int
	}
	random := rand.New(rand.NewPCG(5, 3))
	for range 150 {
		var objects []object
		var specs []string
		for i, priority := range random.Perm(1 + random.IntN(5)) {
			o := object{priority: priority - 2, enable: sometimes(random, true), cpu: sometimes(random, random.IntN(8)), rate: sometimes(random, 1+random.IntN(9))}
			switch kind := random.IntN(6); {
			case kind == 0:
				o.host = "special"
			case kind == 1:
				o.selector = "a!=x," + randomRequirement(random)
			case i > 0:
				o.selector = randomRequirement(random) + ", " + randomRequirement(random)
			}
			objects = append(objects, o)
			specs = append(specs, fmt.Sprintf(`{nodeLabelSelector: %q, ephemeralSelector: {nodeNames: [%s]}, priority: %d, config: {
  reclaimedResourceConfig: {enableReclaim: %s, reservedResourceForAllocate: {cpu: %s}}, evictionConfig: {cpuPressureEvictionConfig: {maxSuppressionToleranceRate: %s}}}}`,
				o.selector, o.host, o.priority, mustJSON(t, o.enable), mustJSON(t, o.cpu), mustJSON(t, o.rate)))
		}
		got := importSpecs(t, specs...)
		if len(got.Faults) > 0 {
			t.Fatalf("%v\n%v", specs, got.Faults)
		}
		requireValid(t, got.Spec)

		slices.SortFunc(objects, func(a, b object) int { return b.priority - a.priority })
		for _, node := range append(testNodes(), labels.Set{corev1.LabelHostname: "special", "a": "x"}) {
			var had object
			for _, takes := range []func(object) bool{
				func(o object) bool { return o.host != "" && o.host == node[corev1.LabelHostname] },
				func(o object) bool {
					selector, err := labels.Parse(o.selector)
					return err == nil && o.selector != "" && selector.Matches(node)
				},
				func(o object) bool { return o.selector+o.host == "" },
			} {
				if i := slices.IndexFunc(objects, takes); i >= 0 {
					had = objects[i]
					break
				}
			}
			s, _ := policy.Resolve(&got.Spec, node)
			reserved := s.ReservedResourceForAllocate[corev1.ResourceCPU]
			has := fmt.Sprint(*s.EnableReclaim, reserved.Value(), s.Thresholds.MaxSuppressionToleranceRate.Float())
			if want := fmt.Sprint(ptr.Deref(had.enable, false), ptr.Deref(had.cpu, 0), ptr.Deref(had.rate, 5)); has != want {
				t.Fatalf("%v\nnode %v has %s, want %s", specs, node, has, want)
			}
		}
	}
}

// FuzzKatalyst requires that an import passes check.
func FuzzKatalyst(f *testing.F) {
	f.Add(reclaimSpec(`enableReclaim: true, reservedResourceForAllocate: {cpu: 0.5, memory: 5Gi}`), `{nodeLabelSelector: "a=b,c!=d,e in (f,g),!h", priority: 2}`)
	f.Add(oversellSpec(`enable: true, maxOversoldRate: 1e300, maxHeadroomCapacityRate: 0.333`), `{ephemeralSelector: {nodeNames: [n1], lastDuration: 1h}}`)
	f.Add(pressureSpec(`maxSuppressionToleranceRate: 2.5, minSuppressionToleranceDuration: 90s`), `{nodeLabelSelector: "a="}`)
	f.Fuzz(func(t *testing.T, first, second string) {
		if objects, err := adminQoSConfigurations(first, second); err == nil {
			if got := Import(objects, nil); len(got.Faults) == 0 {
				requireValid(t, got.Spec)
			}
		}
	})
}
