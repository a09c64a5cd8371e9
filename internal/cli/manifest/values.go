package manifest

import (
	"maps"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// policyOfValues turns the chart's values into the policy that the chart makes of them. It returns any other document as it is.
func policyOfValues(document any) any {
	values, _ := document.(map[string]any)
	policy, _ := values["policy"].(map[string]any)
	spec, found := policy["spec"].(map[string]any)
	if !found || values["kind"] != nil {
		return document
	}
	if given, isMap := spec["settings"].(map[string]any); isMap || spec["settings"] == nil {
		settings := map[string]any{"enableReclaim": true, "dryRun": true}
		if order := values["victimOrder"]; order != nil {
			settings["victimOrder"] = order
		}
		maps.Copy(settings, given)
		spec["settings"] = settings
	}
	return map[string]any{"apiVersion": v1alpha1.GroupVersion.String(), "kind": "ReclaimPolicy", "metadata": map[string]any{"name": v1alpha1.PolicyName}, "spec": spec}
}
