package policy_test

import (
	"encoding/json"
	"flag"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const upperMark, lowerMark = "thresholds.memoryEvictPercent", "thresholds.memoryEvictLowerPercent"

// flat holds settings as JSON, by their names with dots between levels. The model merges these, and knows nothing of Go's types.
type flat map[string]string

func flatten(t rapid.TB, settings v1alpha1.Settings) flat {
	encoded, err := json.Marshal(settings)
	if err != nil {
		t.Fatal(err)
	}
	leaves := flat{}
	var walk func(name string, value json.RawMessage)
	walk = func(name string, value json.RawMessage) {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil {
			leaves[name[1:]] = string(value)
		}
		for key, member := range members {
			walk(name+"."+key, member)
		}
	}
	walk("", encoded)
	return leaves
}

// drawLayer sets some of the settings that have a default, and of the amounts. Zero and false are among the values.
func drawLayer(t *rapid.T, label string) (v1alpha1.Settings, flat) {
	choices := map[string][]string{
		"isolationMode": {`"Auto"`, `"Pool"`, `"InPlace"`},
		"victimOrder":   {`["Name"]`, `["StartTime","Priority"]`, `["Name","MemoryRequest","CPURequest","StartTime","Priority"]`},
		"thresholds.minSuppressionToleranceDuration": {`"0s"`, `"1m30s"`},
	}
	for _, list := range []string{"reservedResourceForAllocate", "minReclaimedResourceForAllocate", "reservedResourceForReport", "minReclaimedResourceForReport"} {
		choices[list+".cpu"], choices[list+".memory"] = []string{`"0"`, `"500m"`, `"2"`}, []string{`"0"`, `"4Gi"`}
	}
	for name, value := range flatten(t, policy.Defaults()) {
		switch {
		case choices[name] != nil:
		case value == "true" || value == "false":
			choices[name] = []string{"true", "false"}
		case value[0] == '"':
			choices[name] = []string{`"1"`, `"2.5"`}
		default:
			choices[name] = []string{"0", "3", "70", "100"}
		}
	}
	set, nested := flat{}, map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		if rapid.Bool().Draw(t, label+" sets "+name) {
			set[name] = rapid.SampledFrom(choices[name]).Draw(t, name)
			var value any
			must(t, json.Unmarshal([]byte(set[name]), &value))
			must(t, unstructured.SetNestedField(nested, value, strings.Split(name, ".")...))
		}
	}
	var settings v1alpha1.Settings
	encoded, err := json.Marshal(nested)
	must(t, err)
	must(t, json.Unmarshal(encoded, &settings))
	return settings, set
}

func must(t rapid.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func TestEachSettingComesFromTheTopmostLayerThatGivesIt(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" { // another seed may be given
		must(t, seed.Set("1"))
		defer func() { must(t, seed.Set("0")) }()
	}
	rapid.Check(t, func(t *rapid.T) {
		want, nodeLabels := flatten(t, policy.Defaults()), map[string]string{}
		delete(want, lowerMark)
		cluster, set := drawLayer(t, "spec.settings")
		maps.Copy(want, set)
		spec := &v1alpha1.ReclaimPolicySpec{Settings: cluster}

		var winner v1alpha1.NodePool
		var winning flat
		for i := range rapid.IntRange(0, 4).Draw(t, "node pools") {
			name := "p" + strconv.Itoa(i)
			nodePool := v1alpha1.NodePool{
				Name: name, Priority: rapid.Int32Range(-1, 1).Draw(t, "priority"), NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{name: "yes"}},
			}
			nodePool.Settings, set = drawLayer(t, name)
			spec.NodePools = append(spec.NodePools, nodePool)
			if rapid.Bool().Draw(t, "the node is in "+name) {
				if nodeLabels[name] = "yes"; winner.Name == "" || nodePool.Priority > winner.Priority {
					winner, winning = nodePool, set
				}
			}
		}
		if maps.Copy(want, winning); want[lowerMark] == "" {
			upper, err := strconv.Atoi(want[upperMark])
			must(t, err)
			want[lowerMark] = strconv.Itoa(max(upper-5, 0))
		}

		before := spec.DeepCopy()
		got, name := policy.Resolve(spec, nodeLabels)
		if diff := cmp.Diff(want, flatten(t, got)); diff != "" || name != winner.Name {
			t.Fatalf("node pool %q, want %q; settings (-want +got):\n%s", name, winner.Name, diff)
		}
		if diff := cmp.Diff(want, flatten(t, policy.Merge(got))); diff != "" {
			t.Fatalf("merged settings change when they are merged again:\n%s", diff)
		}
		// The policy belongs to an informer's cache.
		*got.EnableReclaim, got.VictimOrder[0], *got.Thresholds.MemoryEvictPercent = !*got.EnableReclaim, "Changed", 1
		clear(got.ReservedResourceForAllocate)
		if diff := cmp.Diff(before, spec); diff != "" {
			t.Fatalf("the policy shares memory with its result, or was changed:\n%s", diff)
		}
	})
}
