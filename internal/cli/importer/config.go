// Package importer turns Koordinator's and Katalyst's configuration into a policy.
package importer

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Translation is a peer's configuration as a policy, with all that was noticed on the way.
type Translation struct {
	// Spec must not be used if there are Faults.
	Spec v1alpha1.ReclaimPolicySpec
	// Faults stand in the way of an equivalent policy.
	Faults []string
	// Flaws are mistakes that the peer lives with, such as a misspelt key. Spec does what the peer does with them.
	Flaws []string
	// Warnings are about values that are legal but unwise.
	Warnings []string
	// Notes name what was not carried over, and each default that differs.
	Notes []string
}

// IsConfig reports whether the object is Koordinator's or Katalyst's configuration.
func IsConfig(object manifest.Object) bool {
	return isKoordinatorConfig(object) || isKatalystConfig(object) || isProfile(object)
}

// Import translates one cluster's configuration, which may be spread over several objects.
// At least one of them must pass IsConfig.
func Import(objects []manifest.Object, nodes []corev1.Node) *Translation {
	configMaps, configurations := byPeer(objects)
	t := &Translation{}
	switch {
	case len(configMaps)+len(configurations) == 0:
		t.Notes = []string{"the policy has only rules, and lends nothing: import Koordinator's ConfigMap with them, or copy spec.adopt into your policy"}
	case len(configurations) == 0:
		t = importKoordinator(configMaps, nodes)
	case len(configMaps) == 0:
		t = importKatalyst(configurations, nodes)
	default:
		return &Translation{Faults: []string{
			fmt.Sprintf("%s is Koordinator's and %s is Katalyst's; import one peer at a time", configMaps[0], configurations[0]),
		}}
	}
	t.addRules(objects)
	return t
}

// Check translates each of Koordinator's ConfigMaps alone, and Katalyst's objects together.
func Check(objects []manifest.Object, nodes []corev1.Node) []*Translation {
	configMaps, configurations := byPeer(objects)
	var translations []*Translation
	for one := range slices.Chunk(configMaps, 1) {
		translations = append(translations, importKoordinator(one, nodes))
	}
	if len(configurations) > 0 {
		translations = append(translations, importKatalyst(configurations, nodes))
	}
	if slices.ContainsFunc(objects, isProfile) {
		rules := &Translation{}
		rules.addRules(objects)
		translations = append(translations, rules)
	}
	return translations
}

func byPeer(objects []manifest.Object) (koordinator, katalyst []manifest.Object) {
	for _, object := range objects {
		if isKoordinatorConfig(object) {
			koordinator = append(koordinator, object)
		} else if isKatalystConfig(object) {
			katalyst = append(katalyst, object)
		}
	}
	return koordinator, katalyst
}

// review holds the finished policy to the rules of any other.
func (t *Translation) review(first manifest.Object, nodes []corev1.Node) {
	if len(t.Faults) > 0 {
		return
	}
	warnings, faults := policy.Review(nil, &t.Spec, nodes)
	for _, warning := range warnings {
		t.Warnings = append(t.Warnings, fmt.Sprintf("%s: in the imported policy, %s", first.File, warning))
	}
	for _, fault := range faults {
		t.Faults = append(t.Faults, fmt.Sprintf("%s: in the imported policy, %s", first.File, fault))
	}
}

// addNodePool appends a node pool, under a name that no other has.
func (t *Translation) addNodePool(nodePool v1alpha1.NodePool) {
	const suffixRoom = 8
	base := strings.ToValidUTF8(nodePool.Name[:min(len(nodePool.Name), policy.MaxNodePoolNameLength-suffixRoom)], "")
	nodePool.Name = base
	for n := 2; slices.ContainsFunc(t.Spec.NodePools, func(other v1alpha1.NodePool) bool { return other.Name == nodePool.Name }); n++ {
		nodePool.Name = fmt.Sprintf("%s-%d", base, n)
	}
	t.Spec.NodePools = append(t.Spec.NodePools, nodePool)
}

// findings words what is noticed in one object.
type findings struct {
	*Translation
	object manifest.Object
}

func (f findings) fault(errs ...*field.Error) {
	for _, err := range errs {
		f.Faults = append(f.Faults, fmt.Sprintf("%s: %s", f.object, err))
	}
}

func (f findings) flaw(err *field.Error, outcome string) {
	f.Flaws = append(f.Flaws, fmt.Sprintf("%s: %s (%s)", f.object, err, outcome))
}

func (f findings) warn(path *field.Path, text string) {
	f.Warnings = append(f.Warnings, fmt.Sprintf("%s: %s: %s", f.object, path, text))
}

func (f findings) note(path *field.Path, text string) {
	f.Notes = append(f.Notes, fmt.Sprintf("%s: %s: %s", f.object, path, text))
}

func invalid(path *field.Path, detail string) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, detail)
}
