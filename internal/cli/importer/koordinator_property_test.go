package importer

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// peerEntry is a Koordinator entry of either key, as its own controller would decode it.
type peerEntry struct {
	Name         string                `json:"name,omitempty"`
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`
	Enable       *bool                 `json:"enable,omitempty"`
	Suppress     *int64                `json:"cpuSuppressThresholdPercent,omitempty"`
	Upper        *int64                `json:"memoryEvictThresholdPercent,omitempty"`
	Lower        *int64                `json:"memoryEvictLowerPercent,omitempty"`
	Satisfaction *int64                `json:"cpuEvictBESatisfactionLowerPercent,omitempty"`
	Window       *int64                `json:"cpuEvictTimeWindowSeconds,omitempty"`
	BatchCPU     *int64                `json:"batchCPUThresholdPercent,omitempty"`
}

func mustJSON(t testing.TB, value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

// firstMatch lays the first entry that matches over the cluster's fields.
func firstMatch(t *testing.T, cluster peerEntry, entries []peerEntry, node labels.Set) (merged peerEntry) {
	layers := []peerEntry{cluster}
	for _, entry := range entries {
		if selector, err := metav1.LabelSelectorAsSelector(entry.NodeSelector); err == nil && selector.Matches(node) {
			layers = append(layers, entry)
			break
		}
	}
	for _, layer := range layers {
		if err := json.Unmarshal([]byte(mustJSON(t, layer)), &merged); err != nil {
			t.Fatal(err)
		}
	}
	return merged
}

func sometimes[T any](random *rand.Rand, value T) *T {
	if random.IntN(2) == 0 {
		return nil
	}
	return &value
}

// testNodes have every combination of the labels that randomRequirement names.
func testNodes() []labels.Set {
	nodes := []labels.Set{{}}
	for _, key := range []string{"a", "b"} {
		for _, node := range nodes {
			for _, value := range []string{"x", "y", "z"} {
				nodes = append(nodes, labels.Merge(node, labels.Set{key: value}))
			}
		}
	}
	return nodes
}

func randomRequirement(random *rand.Rand) string {
	forms := []string{"K=x", "K==y", "K in (x,y)", "K notin (x)", "K", "!K"}
	return strings.Replace(forms[random.IntN(len(forms))], "K", []string{"a", "b"}[random.IntN(2)], 1)
}

func randomEntries(t *testing.T, random *rand.Rand, fields func() peerEntry) []peerEntry {
	entries := make([]peerEntry, random.IntN(4))
	for i := range entries {
		entries[i] = fields()
		entries[i].Name = []string{"", "same", "other"}[random.IntN(3)]
		text := []string{"", randomRequirement(random), randomRequirement(random) + "," + randomRequirement(random)}[min(random.IntN(8), 2)]
		var err error
		if entries[i].NodeSelector, err = metav1.ParseToLabelSelector(text); err != nil {
			t.Fatal(err)
		}
		switch random.IntN(12) {
		case 0:
			entries[i].NodeSelector = nil
		case 1:
			entries[i].NodeSelector.MatchLabels["not a key"] = "x"
		}
	}
	return entries
}

func TestImportKeepsEachNodesKoordinatorStrategy(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1204))
	threshold := func() peerEntry {
		return peerEntry{
			Enable: sometimes(random, random.IntN(4) > 0), Suppress: sometimes(random, random.Int64N(101)),
			Upper: sometimes(random, 60+random.Int64N(40)), Lower: sometimes(random, random.Int64N(60)),
			Satisfaction: sometimes(random, 1+random.Int64N(60)), Window: sometimes(random, 1+random.Int64N(600)),
		}
	}
	colocation := func() peerEntry {
		return peerEntry{Enable: sometimes(random, random.IntN(4) > 0), BatchCPU: sometimes(random, random.Int64N(101))}
	}
	for range 300 {
		thresholdCluster, thresholdEntries := threshold(), randomEntries(t, random, threshold)
		colocationCluster, colocationEntries := colocation(), randomEntries(t, random, colocation)
		thresholds := mustJSON(t, map[string]any{"clusterStrategy": thresholdCluster, "nodeStrategies": thresholdEntries})
		colocations := mustJSON(t, struct {
			peerEntry
			NodeConfigs []peerEntry
		}{colocationCluster, colocationEntries})
		if random.IntN(3) == 0 {
			colocations, colocationCluster, colocationEntries = "", peerEntry{}, nil
		}
		got := Import(configMap(thresholds, colocations), nil)
		if len(got.Faults) > 0 {
			t.Fatalf("%s\n%s\n%v", thresholds, colocations, got.Faults)
		}
		for _, node := range testNodes() {
			had, lent := firstMatch(t, thresholdCluster, thresholdEntries, node), firstMatch(t, colocationCluster, colocationEntries, node)
			lends := ptr.Deref(had.Enable, false)
			if colocations != "" {
				lends = ptr.Deref(had.Enable, true) && ptr.Deref(colocationCluster.Enable, false) && *lent.Enable
			}
			upper := ptr.Deref(had.Upper, 90)
			want := fmt.Sprint(lends, ptr.Deref(had.Suppress, 90), upper, ptr.Deref(had.Lower, upper-5), ptr.Deref(had.Satisfaction, 20),
				time.Duration(ptr.Deref(had.Window, 300))*time.Second, ptr.Deref(lent.BatchCPU, 100))
			s, _ := policy.Resolve(&got.Spec, node)
			has := fmt.Sprint(*s.EnableReclaim, *s.Thresholds.CPUSuppressPercent, *s.Thresholds.MemoryEvictPercent, *s.Thresholds.MemoryEvictLowerPercent,
				math.Round(1e5/s.Thresholds.MaxSuppressionToleranceRate.Float())/1e3, s.Thresholds.MinSuppressionToleranceDuration.Duration, *s.CPUHeadroom.MaxCapacityPercent)
			if has != want {
				t.Fatalf("%s\n%s\nnode %v has %s, want %s", thresholds, colocations, node, has, want)
			}
		}
	}
}

// requireValid reads the policy back as check would.
func requireValid(t *testing.T, spec v1alpha1.ReclaimPolicySpec) {
	objects, err := manifest.Read("imported", strings.NewReader(
		`{"apiVersion": "gleaner.dev/v1alpha1", "kind": "ReclaimPolicy", "metadata": {"name": "default"}, "spec": `+mustJSON(t, spec)+`}`))
	if err != nil {
		t.Fatal(err)
	}
	var decoded v1alpha1.ReclaimPolicy
	unreadable := manifest.Decode(nil, objects[0].Fields, &decoded)
	if _, errs := policy.Review(nil, &decoded.Spec, nil); len(unreadable)+len(errs) > 0 {
		t.Fatalf("the imported policy fails check: %v", append(unreadable, errs...))
	}
}

// FuzzKoordinator requires that an import passes check, and reads the cluster's strategy as Koordinator's decoder does.
func FuzzKoordinator(f *testing.F) {
	f.Add(`{"clusterStrategy": {"cpuSuppressThresholdPercent": 1}, "CLUSTERSTRATEGY": {"CpuSuppressThresholdPercent": null, "enable": true}}`, `{"enable": true}`)
	f.Add(`{"clusterStrategy": {"cpuSuppressThresholdPercent": 1}, "clusterStrategy": null, "nodeStrategies": [null, {"nodeSelector": {}}]}`, "")
	f.Add(`{"nodeStrategies": [{"name": "a", "nodeSelector": {"matchLabels": {"a": "b"}}, "cpuEvictBESatisfactionLowerPercent": 7, "cpuEvictTimeWindowSeconds": 9}]}`,
		`{"batchCPUThresholdPercent": 120, "nodeConfigs": [{"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}, "enable": false}]}`)
	f.Fuzz(func(t *testing.T, thresholds, colocation string) {
		if thresholds == "" {
			return
		}
		got := Import(configMap(thresholds, colocation), nil)
		if len(got.Faults) > 0 {
			return
		}
		requireValid(t, got.Spec)
		var peer struct {
			ClusterStrategy *struct{ CPUSuppressThresholdPercent *v1alpha1.Percent }
		}
		if err := json.Unmarshal([]byte(thresholds), &peer); err != nil {
			t.Fatalf("imported what Koordinator cannot parse: %v", err)
		}
		var want *v1alpha1.Percent
		if peer.ClusterStrategy != nil {
			want = peer.ClusterStrategy.CPUSuppressThresholdPercent
		}
		if !ptr.Equal(got.Spec.Settings.Thresholds.CPUSuppressPercent, want) {
			t.Fatalf("imported %s", mustJSON(t, got.Spec))
		}
	})
}
