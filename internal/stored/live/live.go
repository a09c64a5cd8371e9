// Package live reads and writes stored objects one request at a time, through controller-runtime's client.
// It is apart from package stored since the agent and the scheduler do not link that client.
package live

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/stored"
)

const pageSize = 500

// Ref names an object in a patch, whose answer need not decode either.
func Ref(kind schema.GroupVersionKind, key client.ObjectKey) *unstructured.Unstructured {
	ref := &unstructured.Unstructured{}
	ref.SetGroupVersionKind(kind)
	ref.SetNamespace(key.Namespace)
	ref.SetName(key.Name)
	return ref
}

// Get reads one object.
func Get(ctx context.Context, c client.Reader, kind schema.GroupVersionKind, key client.ObjectKey) (*stored.Object, error) {
	found := Ref(kind, key)
	if err := c.Get(ctx, key, found); err != nil {
		return nil, err
	}
	return objectOf(found)
}

// List reads in pages, so that a large cluster does not cost the API server much memory.
func List(ctx context.Context, c client.Reader, kind schema.GroupVersionKind, options ...client.ListOption) ([]*stored.Object, error) {
	var objects []*stored.Object
	for next := ""; ; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := c.List(ctx, page, append(options, client.Limit(pageSize), client.Continue(next))...); err != nil {
			return nil, err
		}
		for i := range page.Items {
			object, err := objectOf(&page.Items[i])
			if err != nil {
				return nil, err
			}
			objects = append(objects, object)
		}
		next = page.GetContinue()
		if next == "" {
			return objects, nil
		}
	}
}

// UpdateStatus replaces an object's status, unless the object has changed since it was read.
func UpdateStatus(ctx context.Context, c client.StatusClient, kind schema.GroupVersionKind, object *stored.Object, status any) (err error) {
	changed := *object
	changed.SetGroupVersionKind(kind)
	changed.Status, err = json.Marshal(status)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(&changed)
	if err != nil {
		return err
	}
	update := &unstructured.Unstructured{}
	if err := update.UnmarshalJSON(encoded); err != nil {
		return err
	}
	return c.Status().Update(ctx, update)
}

func objectOf(found *unstructured.Unstructured) (*stored.Object, error) {
	encoded, err := found.MarshalJSON()
	if err != nil {
		return nil, err
	}
	object := &stored.Object{}
	return object, json.Unmarshal(encoded, object)
}
