package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// profileSpec is that of Koordinator's ClusterColocationProfile.
type profileSpec struct {
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	Selector          *metav1.LabelSelector `json:"selector"`
	Probability       *intstr.IntOrString   `json:"probability"`
	QoSClass          string                `json:"qosClass"`
	PriorityClassName string                `json:"priorityClassName"`
	Labels            map[string]string     `json:"labels"`
}

func isProfile(object manifest.Object) bool { return object.Kind == "ClusterColocationProfile" }

// addRules turns profiles into rules. Koordinator applies them by name and the last wins, and here the first does.
func (t *Translation) addRules(objects []manifest.Object) {
	profiles := slices.DeleteFunc(slices.Clone(objects), func(object manifest.Object) bool { return !isProfile(object) })
	slices.SortStableFunc(profiles, func(a, b manifest.Object) int { return cmp.Compare(a.Name, b.Name) })
	for _, object := range profiles {
		f, path := findings{t, object}, field.NewPath("spec")
		spec := f.readProfile(path)
		qos := cmp.Or(spec.QoSClass, spec.Labels["koordinator.sh/qosClass"])
		class := cmp.Or(spec.Labels["koordinator.sh/priority-class"], spec.PriorityClassName)
		rule := v1alpha1.AdoptionRule{
			Name: t.ruleName(object.Name), NamespaceSelector: cmp.Or(spec.NamespaceSelector, &metav1.LabelSelector{}), PodSelector: spec.Selector,
			OwnerKinds: []string{"Job", "ReplicaSet", "StatefulSet", "Pod", "Workflow", "TaskRun", v1alpha1.OwnerNone},
		}
		switch {
		case qos == "BE" || qos == "" && class == "koord-batch":
			rule.Percent = f.percentOf(path.Child("probability"), spec.Probability)
			f.note(path, fmt.Sprintf("becomes rule %q, which leaves ordinary the pods that an eviction would break: see kubectl gleaner preview, and add any other owner's kind", rule.Name))
		case qos != "" && len(t.Spec.Adopt) > 0:
			rule.Percent = new(v1alpha1.Percent(0))
			f.note(path, fmt.Sprintf("becomes rule %q, which adopts nothing, since it overrides the profiles before it", rule.Name))
		default:
			f.note(path, "not carried over: it makes no pod batch or BE")
			continue
		}
		f.fault(policy.ValidateRule(field.NewPath("rule"), &rule)...)
		if t.Spec.Adopt = slices.Insert(t.Spec.Adopt, 0, rule); len(t.Spec.Adopt) > policy.MaxAdoptionRules {
			f.fault(field.TooMany(field.NewPath("spec", "adopt"), len(profiles), policy.MaxAdoptionRules))
			return
		}
	}
}

// readProfile takes a misspelt field for a fault, since a selector that is left out would adopt every pod.
func (f findings) readProfile(path *field.Path) (spec profileSpec) {
	fields, isObject := f.object.Fields["spec"].(map[string]any)
	if !isObject {
		f.fault(field.Required(path, "must be an object"))
	}
	fields = maps.Clone(fields)
	for _, name := range []string{"annotationKeysMapping", "annotations", "koordinatorPriority", "labelKeysMapping", "labelSuffixes", "labels", "patch", "schedulerName"} {
		if fields[name] != nil {
			f.note(path.Child(name), "not carried over: a rule changes a pod only as opting in does")
		}
		if name != "labels" {
			delete(fields, name)
		}
	}
	f.fault(manifest.Decode(path, fields, &spec)...)
	return spec
}

func (f findings) percentOf(path *field.Path, probability *intstr.IntOrString) *v1alpha1.Percent {
	if probability == nil {
		return nil
	}
	percent, err := intstr.GetScaledValueFromIntOrPercent(probability, 100, false)
	if err != nil || percent < 0 || percent > 100 {
		f.fault(field.Invalid(path, probability.String(), `must be from 0 to 100, or such as "25%"`))
		return nil
	}
	f.note(path, "becomes a percent of workloads, not of pods")
	return new(v1alpha1.Percent(percent))
}

func (t *Translation) ruleName(profile string) string {
	const longest = 59 // which leaves room for a number
	base := strings.Trim(strings.ReplaceAll(profile[:min(len(profile), longest)], ".", "-"), "-")
	name := base
	for n := 2; slices.ContainsFunc(t.Spec.Adopt, func(other v1alpha1.AdoptionRule) bool { return other.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}
