// Package stored reads Gleaner's resources as the API server holds them. A schema admits values that Go cannot decode,
// and one such object would stop a typed informer for every other.
package stored

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Empty returns an object of one of Gleaner's kinds, to watch or to read into.
func Empty(kind string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
	return object
}

// DecodeReport returns nil with its error.
func DecodeReport(object *unstructured.Unstructured) (*v1alpha1.NodeHeadroom, error) {
	report := &v1alpha1.NodeHeadroom{}
	data, err := object.MarshalJSON()
	if err := cmp.Or(err, reclaimed.DecodeJSON(data, report)); err != nil {
		return nil, err
	}
	return report, nil
}
