package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func isKatalystConfig(object manifest.Object) bool {
	return object.Kind == "AdminQoSConfiguration"
}

// katalystConfig is one AdminQoSConfiguration.
type katalystConfig struct {
	findings
	values   strategy
	settings carried
	selector *metav1.LabelSelector // nil for the cluster's
	byName   bool
	priority int32
}

// importKatalyst keeps Katalyst's choice: a node takes one object, and only that one. Node names come first,
// then the selector of highest priority, then the object that has neither.
func importKatalyst(objects []manifest.Object, nodes []corev1.Node) *Translation {
	t := &Translation{}
	if len(objects) > policy.MaxNodePools+1 {
		t.Faults = []string{fmt.Sprintf("%s: %d AdminQoSConfigurations make more than the limit of %d node pools", objects[0].File, len(objects), policy.MaxNodePools)}
		return t
	}
	var cluster katalystConfig
	var targeted []katalystConfig
	for _, object := range objects {
		faults := len(t.Faults)
		switch config := (findings{t, object}).readKatalyst(); {
		case config.selector != nil:
			targeted = append(targeted, config)
		case len(t.Faults) > faults: // its selector may be among them
		case cluster.values != nil:
			config.fault(field.Required(field.NewPath("spec", katalystSelector), fmt.Sprintf("it overlaps %s, which is for every node too", cluster.object)))
		default:
			cluster = config
		}
	}
	t.Spec.Settings = cluster.settings.settings()
	rankByNameFirst(targeted)
	for _, config := range targeted {
		t.addNodePool(v1alpha1.NodePool{
			Name: cmp.Or(config.object.Name, "unnamed"), NodeSelector: *config.selector, Priority: config.priority,
			Settings: config.notInheriting(cluster.settings).settings(),
		})
	}
	checkKatalystOverlaps(t, targeted, nodes)
	t.noteDefaults("Katalyst", katalystFields, func(f peerField) bool {
		return slices.ContainsFunc(append(targeted, cluster), func(config katalystConfig) bool {
			return config.settings[f.becomes] == "" && (f.becomes != "" || config.values[f.name].path == nil)
		})
	})
	t.review(objects[0], nodes)
	return t
}

func (f findings) readKatalyst() katalystConfig {
	path := field.NewPath("spec")
	spec, err := json.Marshal(f.object.Fields["spec"])
	runtime.Must(err) // an Object holds only JSON's values
	values := reader{
		findings: f, fields: katalystFields,
		sameKey: func(a, b string) bool { return a == b },
		// Katalyst and its vendors keep adding fields, so only the resource lists are known in full.
		complete: func(section string) bool { return strings.Contains(section, "ResourceFor") },
	}.read(path, spec)
	config := katalystConfig{findings: f, values: values, settings: f.carry(katalystFields, values)}
	config.priority, _ = valueOf[int32](values, katalystPriority)
	if floor := config.settings.settings().MinReclaimedResourceForAllocate[corev1.ResourceMemory]; !floor.IsZero() {
		f.note(values[katalystMemoryFloor].path, "Katalyst never reads it, and Gleaner does; remove it to keep things as they were")
	}

	text, _ := valueOf[string](values, katalystSelector)
	names, _ := valueOf[[]string](values, katalystNodeNames)
	switch text = strings.TrimSpace(text); {
	case text != "" && len(names) > 0:
		f.fault(field.Forbidden(values[katalystNodeNames].path, "must not be given beside "+katalystSelector))
	case text != "":
		if config.selector, err = parseSelector(text); err != nil {
			f.fault(manifest.Invalid(values[katalystSelector].path, text, err.Error()))
		}
	case len(names) > 0:
		config.byName = true
		config.selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: metav1.LabelSelectorOpIn, Values: names},
		}}
		f.note(values[katalystNodeNames].path, "becomes a lasting node pool that selects by "+corev1.LabelHostname+"; see that the label equals each node's name")
	}
	return config
}

// parseSelector reads the string form. Unlike metav1.ParseToLabelSelector it takes != and a repeated key.
func parseSelector(text string) (*metav1.LabelSelector, error) {
	if len(text) > maxConfigMapSize {
		return nil, fmt.Errorf("is longer than %d bytes", maxConfigMapSize)
	}
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, err
	}
	operators := map[selection.Operator]metav1.LabelSelectorOperator{
		selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
		selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
		selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
	}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	for _, requirement := range requirements {
		operator, supported := operators[requirement.Operator()]
		key, values := requirement.Key(), requirement.Values().List()
		_, repeated := selector.MatchLabels[key]
		switch {
		case !supported:
			return nil, fmt.Errorf("a node pool's selector cannot compare numbers, as %q does; list the values with in", requirement.String())
		case operator == metav1.LabelSelectorOpIn && len(values) == 1 && !repeated:
			selector.MatchLabels[key] = values[0]
		default:
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: values})
		}
	}
	return selector, nil
}

// rankByNameFirst renumbers the priorities if some objects select by name, to put those above all others.
func rankByNameFirst(configs []katalystConfig) {
	if !slices.ContainsFunc(configs, func(config katalystConfig) bool { return config.byName }) {
		return
	}
	ranks := make([]int64, len(configs))
	for i, config := range configs {
		if ranks[i] = int64(config.priority); config.byName {
			ranks[i] += 1 << 32
		}
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(ranks)))
	for i := range configs {
		configs[i].priority = int32(10 * (1 + slices.Index(distinct, ranks[i])))
	}
}

// notInheriting restates the default of each setting that a node pool would otherwise take from spec.settings.
func (c katalystConfig) notInheriting(cluster carried) carried {
	settings := maps.Clone(c.settings)
	var restated []string
	for _, name := range slices.Sorted(maps.Keys(cluster)) {
		if settings[name] == "" {
			settings[name] = defaultOf(name)
			restated = append(restated, name)
		}
	}
	if len(restated) > 0 {
		c.note(field.NewPath("spec"), "in Katalyst it inherits nothing from the cluster's object, so its node pool restates the default of "+strings.Join(restated, ", "))
	}
	return settings
}

func checkKatalystOverlaps(t *Translation, configs []katalystConfig, nodes []corev1.Node) {
	if len(policy.ValidateSize(nil, t.Spec.NodePools)) > 0 {
		return // review says so
	}
	for overlap := range policy.Overlaps(t.Spec.NodePools, nodes) {
		second := configs[overlap.Second]
		second.fault(invalid(cmp.Or(second.values[katalystSelector].path, second.values[katalystNodeNames].path), fmt.Sprintf(
			"it overlaps %q: both have the same priority and match %s; give one a higher priority", configs[overlap.First].object.Name, overlap.Example)))
		if len(t.Faults) >= policy.MaxOverlaps {
			return
		}
	}
}
