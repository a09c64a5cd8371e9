package policy

import (
	"regexp"
	"strings"
	"time"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Limits of spec.adopt.
const (
	MaxAdoptionRules = 64
	maxRuleList      = 32
)

var kindPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,62}$`)

func validateAdoption(path *field.Path, rules []v1alpha1.AdoptionRule) (errs field.ErrorList) {
	if len(rules) > MaxAdoptionRules {
		return field.ErrorList{field.TooMany(path, len(rules), MaxAdoptionRules)}
	}
	names := sets.New[string]()
	for i := range rules {
		if names.Has(rules[i].Name) {
			errs = append(errs, field.Duplicate(path.Index(i).Child("name"), rules[i].Name))
		}
		names.Insert(rules[i].Name)
		errs = append(errs, ValidateRule(path.Index(i), &rules[i])...)
	}
	return errs
}

// ValidateRule returns the faults of one adoption rule.
func ValidateRule(path *field.Path, rule *v1alpha1.AdoptionRule) (errs field.ErrorList) {
	for _, fault := range validation.IsDNS1123Label(rule.Name) {
		errs = append(errs, field.Invalid(path.Child("name"), rule.Name, fault))
	}
	if rule.NamespaceSelector == nil {
		errs = append(errs, field.Required(path.Child("namespaceSelector"), "give matchLabels or matchExpressions, or {} for every namespace"))
	}
	errs = append(errs, validateSelector(path.Child("namespaceSelector"), rule.NamespaceSelector)...)
	errs = append(errs, validateSelector(path.Child("podSelector"), rule.PodSelector)...)
	errs = append(errs, validatePercent(path.Child("percent"), rule.Percent)...)
	if after := rule.FallbackAfter; after != nil && after.Duration < time.Second {
		errs = append(errs, field.Invalid(path.Child("fallbackAfter"), after.Duration.String(), "must be at least 1s"))
	}
	if rule.OwnerKinds != nil && len(rule.OwnerKinds) == 0 {
		errs = append(errs, field.Required(path.Child("ownerKinds"), "list at least one kind, or leave the field out"))
	}
	errs = append(errs, validateSet(path.Child("ownerKinds"), rule.OwnerKinds, validateKind)...)
	return append(errs, validateSet(path.Child("ignoreNodeLabels"), rule.IgnoreNodeLabels, metavalidation.ValidateLabelName)...)
}

func validateSet(path *field.Path, items []string, validate func(string, *field.Path) field.ErrorList) (errs field.ErrorList) {
	if len(items) > maxRuleList {
		return field.ErrorList{field.TooMany(path, len(items), maxRuleList)}
	}
	seen := sets.New[string]()
	for i, item := range items {
		if seen.Has(item) {
			errs = append(errs, field.Duplicate(path.Index(i), item))
		}
		seen.Insert(item)
		errs = append(errs, validate(item, path.Index(i))...)
	}
	return errs
}

// validateKind also refuses a near miss of a common kind, which would match nothing without a word.
func validateKind(kind string, path *field.Path) field.ErrorList {
	for _, known := range []string{"Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "Pod", "Workflow", "TaskRun", v1alpha1.OwnerNone} {
		if kind != known && strings.EqualFold(strings.TrimSuffix(kind, "s"), known) {
			return field.ErrorList{field.Invalid(path, kind, "did you mean "+known+"?")}
		}
	}
	switch {
	case kind == "DaemonSet":
		return field.ErrorList{field.Invalid(path, kind, "its pods must run on every node, and are never adopted")}
	case !kindPattern.MatchString(kind):
		return field.ErrorList{field.Invalid(path, kind, "must be a kind such as Job, or "+v1alpha1.OwnerNone)}
	default:
		return nil
	}
}
