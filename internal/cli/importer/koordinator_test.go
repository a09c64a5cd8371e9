package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
)

// configMap leaves out a key whose value is "".
func configMap(thresholds, colocation string) []manifest.Object {
	data := map[string]any{thresholdLayout.key: thresholds, colocationLayout.key: colocation}
	maps.DeleteFunc(data, func(_ string, value any) bool { return value == "" })
	return []manifest.Object{{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), File: "cm.yaml", Name: "any-name", Fields: map[string]any{"data": data},
	}}
}

// verdict holds a phrase that one finding of each kind must have. An empty fault or flaw means that there must be none.
type verdict struct{ fault, flaw, warning, note string }

func (want verdict) require(t *testing.T, got *Translation) {
	t.Helper()
	for _, kind := range []struct {
		want     string
		got      []string
		optional bool
	}{{want.fault, got.Faults, false}, {want.flaw, got.Flaws, false}, {want.warning, got.Warnings, true}, {want.note, got.Notes, true}} {
		if text := strings.Join(kind.got, "\n"); !strings.Contains(text, kind.want) || kind.want == "" && text != "" && !kind.optional {
			t.Errorf("got %q, want %q", kind.got, kind.want)
		}
	}
}

func TestKoordinatorsMistakesAreFound(t *testing.T) {
	cluster := func(fields string) string { return `{"clusterStrategy": {` + fields + `}}` }
	entries := func(a, b string) string {
		return `{"nodeStrategies": [{"name": "a", "nodeSelector": ` + a + `}, {"name": "b", "nodeSelector": ` + b + `}]}`
	}
	const notIn = `{"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["x"]}]}`
	const zoneX = `{"matchLabels": {"zone": "x"}}`
	for name, test := range map[string]struct {
		thresholds, colocation string
		want                   verdict
	}{
		"the manual's upper mark alone": {cluster(`"enable": true, "memoryEvictThresholdPercent": 70`), `{"enable": true}`, verdict{note: "2 below the upper mark"}},
		"the manual's capitals":         {`{"ClusterStrategy": {"CPUEvictTimeWindowSeconds": 60, "cpuSuppressPolicy": "", "enable": null}}`, "", verdict{}},
		"a lower mark alone":            {cluster(`"memoryEvictLowerPercent": 60`), "", verdict{flaw: "needs memoryEvictThresholdPercent"}},
		"150 percent":                   {cluster(`"cpuSuppressThresholdPercent": 150`), "", verdict{fault: "data[resource-threshold-config].clusterStrategy.cpuSuppressThresholdPercent: Invalid value: 150"}},
		"a fraction in a whole number":  {cluster(`"cpuSuppressThresholdPercent": 65.0`), "", verdict{fault: "must be a whole number"}},
		"a string in a whole number":    {"", `{"degradeTimeMinutes": "15"}`, verdict{fault: "data[colocation-config].degradeTimeMinutes"}},
		"a misspelt field":              {cluster(`"cpuSupressThresholdPercent": 60`), "", verdict{flaw: `did you mean "cpuSuppressThresholdPercent"?`}},
		"a misspelt policy":             {cluster(`"cpuSuppressPolicy": "cfsquota"`), "", verdict{flaw: `Unsupported value: "cfsquota"`}},
		"a misspelt selector":           {entries(zoneX, `{"matchLabel": {"zone": "y"}}`), "", verdict{flaw: `unknown field "matchLabel"`}},
		"equal marks":                   {cluster(`"cpuEvictThresholdPercent": 60, "cpuEvictLowerPercent": 60`), "", verdict{fault: "must be below cpuEvictThresholdPercent"}},
		"marks that cross after merging": {
			`{"clusterStrategy": {"memoryEvictThresholdPercent": 70, "memoryEvictLowerPercent": 65}, "nodeStrategies": [{"nodeSelector": ` + zoneX + `, "memoryEvictThresholdPercent": 60}]}`,
			"", verdict{fault: "nodeStrategies[0].memoryEvictThresholdPercent: Invalid value: memoryEvictLowerPercent (65) must be below"},
		},
		"satisfaction that the agent ignores": {
			cluster(`"cpuEvictBESatisfactionLowerPercent": 70, "cpuEvictBESatisfactionUpperPercent": 90`), "", verdict{warning: "agent ignores satisfaction marks"},
		},
		"a satisfaction floor of zero": {
			cluster(`"cpuEvictBESatisfactionLowerPercent": 0, "cpuEvictBESatisfactionUpperPercent": 90`), "", verdict{note: "a floor of 0 is no floor"},
		},
		"supply above the eviction mark": {cluster(`"memoryEvictThresholdPercent": 65`), `{"memoryReclaimThresholdPercent": 95}`, verdict{warning: "fills nodes to where it evicts"}},
		"two like NotIn selectors":       {entries(notIn, notIn), "", verdict{flaw: `"a" and "b" overlap: both match a node with no labels`}},
		"an existing node in two":        {entries(zoneX, `{"matchLabels": {"disk": "ssd"}}`), "", verdict{flaw: `both match node "n1"`}},
		"no selector":                    {entries(zoneX, `null`), "", verdict{flaw: `the peer skips entry "b"`}},
		"the string null":                {"null", "null", verdict{fault: "must be an object"}},
		"a trailing comma":               {"{\n  \"clusterStrategy\": {},\n}", "", verdict{fault: "data[resource-threshold-config]: Invalid value: invalid JSON at line 3, column 1"}},
		"too many entries":               {`{"nodeStrategies": [` + strings.Repeat("{},", policy.MaxNodePools) + `{}]}`, "", verdict{fault: "must have at most 256 items"}},
		"a node's own strategy":          {cluster(""), "", verdict{note: `node "n1": node.koordinator.sh/cpu-reclaim-ratio: not carried over`}},
	} {
		t.Run(name, func(t *testing.T) {
			node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: labels.Set{"zone": "x", "disk": "ssd", "node.koordinator.sh/cpu-reclaim-ratio": "0.5"}}}
			test.want.require(t, Import(configMap(test.thresholds, test.colocation), []corev1.Node{node}))
		})
	}
}

func TestEveryFieldIsCarriedOrNamed(t *testing.T) {
	for _, f := range slices.Concat(thresholdFields, colocationFields, katalystFields) {
		if (f.becomes+f.how == "") == (f.dropped == "") {
			t.Errorf("%s needs either a setting or a reason", f.name)
		}
	}
	got := Import(configMap(`{"clusterStrategy": {"cpuSuppressMinPercent": 10}}`, `{"extensions": {"a": {"b": 1}}}`), nil)
	verdict{note: "cpuSuppressMinPercent: not carried over"}.require(t, got)
	verdict{note: "extensions: not carried over (a: {b})"}.require(t, got)
	verdict{note: "where cpuSuppressThresholdPercent is unset, Koordinator uses 65 and Gleaner uses thresholds.cpuSuppressPercent: 90"}.require(t, got)
}

func TestStrategiesThatCombineIntoTooManyNodePoolsAreRefused(t *testing.T) {
	list := func(name, key, fields string) string {
		var entries []string
		for i := range 20 {
			entries = append(entries, fmt.Sprintf(`{"nodeSelector": {"matchLabels": {%q: "%d"}}, %s}`, key, i, fields))
		}
		return fmt.Sprintf(`{%q: [%s]}`, name, strings.Join(entries, ","))
	}
	thresholds := list("nodeStrategies", "zone", `"cpuSuppressThresholdPercent": 50`)
	verdict{fault: "more than the limit of 256 node pools"}.require(t, Import(configMap(thresholds, list("nodeConfigs", "rack", `"enable": false`)), nil))
	if got := Import(configMap(thresholds, list("nodeConfigs", "zone", `"enable": false`)), nil); len(got.Spec.NodePools) != 20 {
		t.Errorf("entries for the same nodes make %d node pools, want 20", len(got.Spec.NodePools))
	}
}
