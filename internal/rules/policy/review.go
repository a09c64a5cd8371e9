package policy

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Review judges a policy that is about to be stored; old is nil when it is created. Of the nodes it reads
// the name, the labels and the capacity. An update is judged on what it changes: a fault that old has too
// is only a warning, so it can never stand in the way of an emergency pause.
func Review(old, spec *v1alpha1.ReclaimPolicySpec, nodes []corev1.Node) (warnings []string, errs field.ErrorList) {
	if old == nil {
		old = &v1alpha1.ReclaimPolicySpec{}
	}
	known := map[string]int{}
	for _, fault := range Validate(old) {
		known[identify(fault, old)]++
	}
	faults := Validate(spec)
	for _, fault := range faults {
		if id := identify(fault, spec); known[id] > 0 {
			known[id]--
			warnings = append(warnings, "agents refuse this policy until an older fault is mended: "+fault.Error())
		} else {
			errs = append(errs, fault)
		}
	}
	if len(ValidateSize(nodePoolsPath, spec.NodePools)) > 0 {
		return warnings, errs
	}
	oldOverlaps, newOverlaps := reviewOverlaps(old, spec, nodes)
	warnings, errs = append(warnings, oldOverlaps...), append(errs, newOverlaps...)
	if len(faults) == 0 {
		warnings = append(warnings, unwise(spec, nodes)...)
	}
	return warnings, errs
}

// identify words a fault with its node pool's name in place of the node pool's index, which changes when other node pools come and go.
func identify(fault *field.Error, spec *v1alpha1.ReclaimPolicySpec) string {
	var index int
	if _, err := fmt.Sscanf(fault.Field, nodePoolsPath.String()+"[%d]", &index); err != nil {
		return fault.Error()
	}
	return spec.NodePools[index].Name + strings.TrimPrefix(fault.Error(), nodePoolsPath.Index(index).String())
}

func reviewOverlaps(old, spec *v1alpha1.ReclaimPolicySpec, nodes []corev1.Node) (warnings []string, errs field.ErrorList) {
	unchanged := make([]bool, len(spec.NodePools))
	for i, nodePool := range spec.NodePools {
		unchanged[i] = slices.ContainsFunc(old.NodePools, func(before v1alpha1.NodePool) bool {
			return before.Name == nodePool.Name && before.Priority == nodePool.Priority && equality.Semantic.DeepEqual(before.NodeSelector, nodePool.NodeSelector)
		})
	}
	for overlap := range Overlaps(spec.NodePools, nodes) {
		first, second := spec.NodePools[overlap.First], spec.NodePools[overlap.Second]
		fault := field.Invalid(nodePoolsPath.Index(overlap.Second).Child("nodeSelector"), field.OmitValueType{}, fmt.Sprintf(
			"node pools %q and %q overlap: both have priority %d and match %s; give one a higher priority, or narrow a selector",
			first.Name, second.Name, first.Priority, overlap.Example))
		if !unchanged[overlap.First] || !unchanged[overlap.Second] {
			errs = append(errs, fault)
		} else if len(warnings) < MaxOverlaps {
			warnings = append(warnings, fault.Field+": "+fault.Detail)
		}
		if len(errs) == MaxOverlaps {
			return warnings, append(errs, field.Forbidden(nodePoolsPath, fmt.Sprintf("only the first %d overlaps are listed", MaxOverlaps)))
		}
	}
	return warnings, errs
}
