// Package stored lists and watches custom resources as the API server holds them. A schema admits values that Go cannot
// decode, and one such object would fail a typed list or watch for every other. So each is decoded by itself, later.
package stored

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Object is a custom resource whose content is still to be decoded.
type Object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec,omitempty"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// DeepCopyObject implements runtime.Object. Nothing changes an Object, so the copy is shallow.
func (o *Object) DeepCopyObject() runtime.Object { return new(*o) }

type objectList struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []Object `json:"items"`
}

func (l *objectList) DeepCopyObject() runtime.Object { return new(*l) }
