package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// neverSetLabel lets a node pool match every node, which an empty selector may not.
const neverSetLabel = v1alpha1.GroupName + "/never-set"

func isKoordinatorConfig(object manifest.Object) bool {
	data, _ := object.Fields["data"].(map[string]any)
	_, thresholds := data[thresholdLayout.key]
	_, colocation := data[colocationLayout.key]
	return object.Kind == "ConfigMap" && (thresholds || colocation)
}

// koordinatorCluster is both keys of the ConfigMap.
type koordinatorCluster struct {
	thresholds, colocation koordinatorConfig
}

func importKoordinator(configMaps []manifest.Object, nodes []corev1.Node) *Translation {
	t := &Translation{}
	var k koordinatorCluster
	for _, object := range configMaps {
		f := findings{t, object}
		data, _ := object.Fields["data"].(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			path, layout, config := field.NewPath("data").Key(key), thresholdLayout, &k.thresholds
			if key == colocationLayout.key {
				layout, config = colocationLayout, &k.colocation
			}
			switch nearest := manifest.Nearest(key, []string{thresholdLayout.key, colocationLayout.key}); {
			case nearest == "":
				f.note(path, "not carried over: Gleaner has no counterpart")
			case nearest != key:
				f.flaw(manifest.Unknown(path, nearest), "the peer ignores it, and it is not carried over")
			case config.present:
				f.fault(field.Forbidden(path, fmt.Sprintf("%s has this key too, and a cluster has only one", config.object)))
			default:
				*config = f.readKoordinator(layout, data[key], nodes)
			}
		}
	}
	if len(t.Faults) > 0 {
		return t
	}
	t.Spec.Settings = k.settings(k.thresholds.cluster, k.colocation.cluster).settings()
	k.addNodePools(t)
	k.noteDifferences(t, nodes)
	t.review(configMaps[0], nodes)
	return t
}

// settings joins the two keys' entries into one layer.
func (k *koordinatorCluster) settings(threshold, colocation koordinatorEntry) carried {
	settings := carried{}
	maps.Copy(settings, threshold.settings)
	maps.Copy(settings, colocation.settings)
	if cmp.Or(threshold.values[koordEnable].path, colocation.values[koordEnable].path) != nil {
		settings["enableReclaim"] = strconv.FormatBool(k.lends(threshold, colocation))
	}
	return settings
}

// lends folds Koordinator's two switches, one for lending and one for protecting, into one. Gleaner never lends unprotected.
func (k *koordinatorCluster) lends(threshold, colocation koordinatorEntry) bool {
	protects, stated := valueOf[bool](threshold.values.over(k.thresholds.cluster.values), koordEnable)
	if !k.colocation.present {
		return protects
	}
	// A node entry can opt out of colocation, but not in.
	clusterLends, _ := valueOf[bool](k.colocation.cluster.values, koordEnable)
	nodeLends, _ := valueOf[bool](colocation.values.over(k.colocation.cluster.values), koordEnable)
	return clusterLends && nodeLends && (protects || !stated)
}

// addNodePools makes a node pool for each pair of entries that can meet on a node, since a node takes its first match
// from each key but has only one node pool. Priorities fall in the order in which Koordinator tries the entries.
func (k *koordinatorCluster) addNodePools(t *Translation) {
	// An entry that changes nothing matters only if it hides a later one.
	colocations := k.colocation.entries
	for n := len(colocations); n > 0 && len(k.settings(koordinatorEntry{}, colocations[n-1])) == 0; n-- {
		colocations = colocations[:n-1]
	}
	noMatch := []koordinatorEntry{{selector: &metav1.LabelSelector{}}}
	thresholds, colocations := slices.Concat(k.thresholds.entries, noMatch), slices.Concat(colocations, noMatch)
	reduced := make([]policy.Selector, len(colocations))
	for i, colocation := range colocations {
		reduced[i] = policy.NewSelector(colocation.selector)
	}

	seen := sets.New[string]()
	for _, threshold := range thresholds {
		own := policy.NewSelector(threshold.selector)
		for i, colocation := range colocations {
			if threshold.path == nil && colocation.path == nil || own.Excludes(reduced[i]) {
				continue
			}
			selector := bothSelectors(threshold.selector, colocation.selector)
			if text := metav1.FormatLabelSelector(&selector); !seen.Has(text) {
				seen.Insert(text)
				t.addNodePool(v1alpha1.NodePool{
					Name: bothNames(threshold.name, colocation.name), NodeSelector: selector, Settings: k.settings(threshold, colocation).settings(),
				})
			}
			if len(t.Spec.NodePools) > policy.MaxNodePools {
				k.colocation.fault(invalid(field.NewPath("data"), fmt.Sprintf(
					"nodeStrategies and nodeConfigs combine into more than the limit of %d node pools; select nodes by the same label in both", policy.MaxNodePools)))
				return
			}
		}
	}
	for i := range t.Spec.NodePools {
		t.Spec.NodePools[i].Priority = int32(10 * (len(t.Spec.NodePools) - i))
	}
}

// bothSelectors matches the nodes that both match. The two must not exclude each other.
func bothSelectors(a, b *metav1.LabelSelector) metav1.LabelSelector {
	both := metav1.LabelSelector{MatchLabels: labels.Merge(a.MatchLabels, b.MatchLabels), MatchExpressions: a.MatchExpressions}
	if !equality.Semantic.DeepEqual(a.MatchExpressions, b.MatchExpressions) {
		both.MatchExpressions = slices.Concat(a.MatchExpressions, b.MatchExpressions)
	}
	if len(both.MatchLabels)+len(both.MatchExpressions) == 0 {
		both.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: neverSetLabel, Operator: metav1.LabelSelectorOpDoesNotExist}}
	}
	return both
}

func bothNames(a, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	return a + "-and-" + b
}

func (k *koordinatorCluster) noteDifferences(t *Translation, nodes []corev1.Node) {
	thresholds, colocation := k.thresholds.cluster.values, k.colocation.cluster.values
	if lends, _ := valueOf[bool](colocation, koordEnable); lends {
		for _, entry := range slices.Concat([]koordinatorEntry{k.thresholds.cluster}, k.thresholds.entries) {
			if protects, stated := valueOf[bool](entry.values, koordEnable); stated && !protects {
				k.thresholds.note(entry.values[koordEnable].path, "becomes enableReclaim: false, as Gleaner never lends without suppression and eviction")
			}
		}
		if _, stated := thresholds[koordEnable]; !stated {
			t.Notes = append(t.Notes, "default differs: where resource-threshold-config's enable is unset, Koordinator neither suppresses nor evicts; Gleaner always does")
		}
	} else if k.colocation.present {
		k.colocation.note(field.NewPath("data").Key(colocationLayout.key), "enable is not true for the cluster, so no node lends")
	}

	upper, hasUpper := valueOf[int64](thresholds, koordMemoryUpper)
	if supply, hasSupply := valueOf[int64](colocation, koordMemoryReclaim); hasSupply && hasUpper && supply >= upper {
		k.colocation.warn(colocation[koordMemoryReclaim].path, fmt.Sprintf(
			"%d is not below %s (%d), so Koordinator fills nodes to where it evicts; Gleaner's offer stops at the lower mark", supply, koordMemoryUpper, upper))
	}
	t.noteDefaults("Koordinator", thresholdFields, func(f peerField) bool { return thresholds[f.name].path == nil })
	t.noteDefaults("Koordinator", colocationFields, func(f peerField) bool { return colocation[f.name].path == nil })

	for _, node := range nodes {
		for _, key := range koordinatorNodeOverrides {
			if node.Labels[key]+node.Annotations[key] != "" {
				t.Notes = append(t.Notes, fmt.Sprintf("node %q: %s: not carried over: put it in a node pool of its own", node.Name, key))
			}
		}
	}
}

// koordinatorNodeOverrides are the labels and annotations by which a Node departs from the ConfigMap.
var koordinatorNodeOverrides = []string{
	"node.koordinator.sh/colocation-strategy", "node.koordinator.sh/reservation",
	"node.koordinator.sh/cpu-reclaim-ratio", "node.koordinator.sh/memory-reclaim-ratio",
}
