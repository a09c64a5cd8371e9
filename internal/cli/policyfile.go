package cli

import (
	"maps"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const policyKind = "ReclaimPolicy"

// unreadable holds the faults of a policy file that only the API server would otherwise find:
// unknown fields, wrong types and bad metadata.
type unreadable field.ErrorList

// decodePolicy reads a policy from a file's object. It leaves out what it cannot read, so that the rest can be judged too.
func decodePolicy(object manifest.Object) (*v1alpha1.ReclaimPolicy, unreadable) {
	decoded := &v1alpha1.ReclaimPolicy{}
	if spec, _ := object.Fields["spec"].(map[string]any); spec != nil {
		if nodePools, _ := spec["nodePools"].([]any); len(nodePools) > policy.MaxNodePools {
			return decoded, unreadable{field.TooMany(field.NewPath("spec", "nodePools"), len(nodePools), policy.MaxNodePools)}
		}
	}
	fields := maps.Clone(object.Fields)
	delete(fields, "status") // the server's, and ignored when the file is applied
	errs := manifest.Decode(nil, fields, decoded)
	if object.GroupVersion() != v1alpha1.GroupVersion {
		errs = append(errs, field.NotSupported(field.NewPath("apiVersion"), object.GroupVersion().String(), []string{v1alpha1.GroupVersion.String()}))
	}
	decoded.Namespace = "" // dropped by the server
	errs = append(errs, apivalidation.ValidateObjectMeta(&decoded.ObjectMeta, false, func(name string, _ bool) []string {
		if name != v1alpha1.PolicyName {
			return []string{"the one ReclaimPolicy must be named " + v1alpha1.PolicyName}
		}
		return nil
	}, field.NewPath("metadata"))...)
	return decoded, unreadable(errs)
}

// with adds the faults found in the decoded policy, less those that merely follow from a field that was left out.
func (u unreadable) with(faults field.ErrorList) field.ErrorList {
	unread := map[string]bool{}
	for _, fault := range u {
		unread[fault.Field] = true
	}
	return slices.Concat(field.ErrorList(u), slices.DeleteFunc(faults, func(fault *field.Error) bool {
		path := fault.Field
		for path != "" && !unread[path] {
			path = path[:max(strings.LastIndexAny(path, ".["), 0)]
		}
		return path != ""
	}))
}
