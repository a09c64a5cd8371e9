// Package stored reads Gleaner's resources as the API server holds them. A schema admits values that Go cannot decode,
// and one such object would stop a typed informer for every other.
package stored

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Empty returns an object of one of Gleaner's kinds, to watch or to read into.
func Empty(kind string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
	return object
}
