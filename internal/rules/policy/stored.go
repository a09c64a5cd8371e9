package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// StoredSpec returns as much of a ReclaimPolicy's spec as can be decoded, even with an error, which names the rest.
func StoredSpec(encoded []byte) (*v1alpha1.ReclaimPolicySpec, error) {
	var fields map[string]any
	_ = json.Unmarshal(encoded, &fields) // the schema makes it an object, unless it is left out
	spec := &v1alpha1.ReclaimPolicySpec{}
	errs := dropBadAmounts("spec.settings", fields["settings"])
	nodePools, _ := fields["nodePools"].([]any)
	for i, nodePool := range nodePools {
		nodePool, _ := nodePool.(map[string]any)
		errs = append(errs, dropBadAmounts(fmt.Sprintf("spec.nodePools[%d].settings", i), nodePool["settings"])...)
	}
	// One field at a time, so that a fault in the settings loses neither a switch nor the namespaceSelector.
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{name: fields[name]}, new(v1alpha1.ReclaimPolicySpec)); err != nil {
			delete(fields, name)
			errs = append(errs, fmt.Errorf("spec.%s: %w", name, err))
		}
	}
	return spec, errors.Join(append(errs, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, spec))...)
}

// dropBadAmounts also takes out a quantity that would decode, but only after hours.
func dropBadAmounts(path string, value any) (errs []error) {
	fields, _ := value.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if text, isText := fields[name].(string); isText && (name == "cpu" || name == "memory" || name == "networkBandwidth") {
			if _, err := reclaimed.ParseQuantity(text); err != nil {
				delete(fields, name)
				errs = append(errs, fmt.Errorf("%s.%s: %.50q: %w", path, name, text, err))
			}
		}
		errs = append(errs, dropBadAmounts(path+"."+name, fields[name])...)
	}
	return errs
}
