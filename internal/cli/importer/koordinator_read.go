package importer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// maxConfigMapSize is Kubernetes's own limit.
const maxConfigMapSize = 1 << 20

// koordinatorLayout says where one key of the ConfigMap keeps its fields.
type koordinatorLayout struct {
	key            string
	clusterSection string
	nodeList       string
	fields         []peerField
}

var (
	thresholdLayout  = koordinatorLayout{"resource-threshold-config", "clusterStrategy.", "nodeStrategies", thresholdFields}
	colocationLayout = koordinatorLayout{"colocation-config", "", "nodeConfigs", colocationFields}
)

// koordinatorConfig is the value of one key: the cluster's fields, and entries of which a node takes the first that matches.
type koordinatorConfig struct {
	findings
	present bool
	cluster koordinatorEntry
	entries []koordinatorEntry
}

type koordinatorEntry struct {
	name     string
	path     *field.Path
	selector *metav1.LabelSelector
	values   strategy
	settings carried
}

func (f findings) readKoordinator(layout koordinatorLayout, value any, nodes []corev1.Node) koordinatorConfig {
	config := koordinatorConfig{findings: f}
	path := field.NewPath("data").Key(layout.key)
	text, isString := value.(string)
	switch {
	case !isString && value != nil:
		f.fault(invalid(path, "must be a string of JSON; start the block with |"))
		return config
	case len(text) > maxConfigMapSize:
		f.fault(field.TooLong(path, "", maxConfigMapSize))
		return config
	case text == "":
		f.warn(path, "is empty")
		return config
	}
	if err := manifest.CheckJSON([]byte(text), 0); err != nil {
		f.fault(invalid(path, err.Error()))
		return config
	}

	rootFields := []peerField{{name: layout.nodeList, check: isList}}
	for _, known := range layout.fields {
		known.name = layout.clusterSection + known.name
		rootFields = append(rootFields, known)
	}
	root := f.koordinatorReader(rootFields).read(path, json.RawMessage(text))
	config.present, config.cluster.values = true, strategy{}
	for name, value := range root {
		config.cluster.values[strings.TrimPrefix(name, layout.clusterSection)] = value
	}
	config.cluster.settings = f.carry(layout.fields, config.cluster.values)
	f.checkMarks(config.cluster.values, nil)

	listPath := root[layout.nodeList].path
	items, _ := valueOf[[]json.RawMessage](root, layout.nodeList)
	if len(items) > policy.MaxNodePools {
		f.fault(field.TooMany(listPath, len(items), policy.MaxNodePools))
		return config
	}
	for i, item := range items {
		entry := f.readKoordinatorEntry(layout, listPath.Index(i), item)
		entry.name = cmp.Or(entry.name, fmt.Sprintf("%s-%d", layout.nodeList, i))
		f.checkMarks(entry.values, config.cluster.values)
		if entry.selector != nil {
			config.entries = append(config.entries, entry)
		}
	}
	config.checkOverlaps(listPath, nodes)
	return config
}

func (f findings) koordinatorReader(fields []peerField) reader {
	return reader{findings: f, fields: fields, sameKey: strings.EqualFold, complete: func(string) bool { return true }}
}

// readKoordinatorEntry leaves the selector nil if the entry matches no node in Koordinator.
func (f findings) readKoordinatorEntry(layout koordinatorLayout, path *field.Path, raw json.RawMessage) koordinatorEntry {
	if string(raw) == "null" {
		raw = json.RawMessage("{}")
	}
	values := f.koordinatorReader(slices.Concat(layout.fields, []peerField{
		{name: "name", check: isText},
		{name: "nodeSelector", check: decodesAs[metav1.LabelSelector]("a label selector, with strings for values")},
	})).read(path, raw)
	entry := koordinatorEntry{path: path, values: values, settings: f.carry(layout.fields, values)}
	entry.name, _ = valueOf[string](values, "name")

	path = path.Child("nodeSelector")
	selector, given := valueOf[metav1.LabelSelector](values, "nodeSelector")
	strict := json.NewDecoder(bytes.NewReader(values["nodeSelector"].raw))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(metav1.LabelSelector)); given && err != nil {
		f.flaw(field.Forbidden(path, strings.TrimPrefix(err.Error(), "json: ")), "the peer ignores it, and it is not carried over")
	}
	everyNode := given && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0
	faults := policy.ValidateNodeSelector(path, &selector)
	for _, fault := range faults {
		if everyNode {
			f.flaw(fault, "the peer matches every node with it")
		} else {
			f.flaw(fault, fmt.Sprintf("the peer skips entry %q, and it is not carried over", entry.name))
		}
	}
	if everyNode || len(faults) == 0 {
		entry.selector = &selector
	}
	return entry
}

// checkMarks judges the rules between fields after merging, where own has a part in them.
func (f findings) checkMarks(own, inherited strategy) {
	merged := own.over(inherited)
	for _, pair := range koordinatorPairs {
		upper, hasUpper := valueOf[int64](merged, pair[0])
		lower, hasLower := valueOf[int64](merged, pair[1])
		path := cmp.Or(own[pair[1]].path, own[pair[0]].path)
		switch {
		case path == nil || !hasLower:
		case !hasUpper:
			f.flaw(field.Invalid(path, lower, "needs "+pair[0]), "the peer's own webhook refuses it alone")
		case lower >= upper:
			f.fault(invalid(path, fmt.Sprintf("%s (%d) must be below %s (%d), after merging", pair[1], lower, pair[0], upper)))
		}
	}
	lower, hasLower := valueOf[int64](merged, koordSatisfactionLower)
	upper, _ := valueOf[int64](merged, koordSatisfactionUpper)
	path := cmp.Or(own[koordSatisfactionLower].path, own[koordSatisfactionUpper].path)
	if path != nil && hasLower && (lower == 0 || lower > 60 || upper == 100) {
		f.warn(path, fmt.Sprintf("Koordinator's agent ignores satisfaction marks unless %s is from 1 to 60 and %s is below 100; Gleaner enforces the floor",
			koordSatisfactionLower, koordSatisfactionUpper))
	}
}

func (c *koordinatorConfig) checkOverlaps(path *field.Path, nodes []corev1.Node) {
	nodePools := make([]v1alpha1.NodePool, len(c.entries))
	for i, entry := range c.entries {
		nodePools[i].NodeSelector = *entry.selector
	}
	if faults := policy.ValidateSize(path, nodePools); len(faults) > 0 {
		c.fault(faults...)
		return
	}
	listed := 0
	for overlap := range policy.Overlaps(nodePools, nodes) {
		first, second := c.entries[overlap.First], c.entries[overlap.Second]
		c.flaw(invalid(second.path.Child("nodeSelector"), fmt.Sprintf("%q and %q overlap: both match %s", first.name, second.name, overlap.Example)),
			"the first wins, in the peer and by its node pool's priority")
		if listed++; listed == policy.MaxOverlaps {
			return
		}
	}
}
