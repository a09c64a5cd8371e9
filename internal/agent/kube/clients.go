// Package kube is the agent's side of the API server: a view of its node, and an outbox. Neither ever blocks the tick.
package kube

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// requestTimeout bounds each write, so that a silent API server holds up the next one only briefly.
const requestTimeout = 10 * time.Second

// Clients need no discovery, so the agent starts while the API server is away.
type Clients struct {
	core      coreclient.CoreV1Interface
	events    eventsclient.EventsV1Interface
	policies  dynamic.ResourceInterface
	headrooms dynamic.ResourceInterface
	podGroups dynamic.NamespaceableResourceInterface
}

// NewClients does not contact the API server.
func NewClients(config *rest.Config) (*Clients, error) {
	config = rest.CopyConfig(config)
	// The watch of pods would otherwise be JSON, which is several times dearer to decode.
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	events, err := eventsclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	custom, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Clients{
		core: core, events: events,
		policies:  custom.Resource(v1alpha1.GroupVersion.WithResource("reclaimpolicies")),
		headrooms: custom.Resource(v1alpha1.GroupVersion.WithResource("nodeheadrooms")),
		podGroups: custom.Resource(podgroup.SchemeGroupVersion.WithResource("podgroups")),
	}, nil
}

// follow calls handle with each change to the objects of a list until ctx ends. It returns whether the first list is in.
func follow[T runtime.Object](ctx context.Context, source cache.ListerWatcher, example T, transform cache.TransformFunc, handle func(object T, present bool)) cache.InformerSynced {
	notify := func(object any, present bool) {
		if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			handle(typed, present)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: example, Transform: transform,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) { notify(object, true) },
			UpdateFunc: func(old, object any) {
				// After a gap in the watch, an update can be another object of the same name.
				if old.(metav1.Object).GetUID() != object.(metav1.Object).GetUID() {
					notify(old, false)
				}
				notify(object, true)
			},
			DeleteFunc: func(object any) { notify(object, false) },
		},
	})
	go informer.RunWithContext(ctx)
	return informer.HasSynced
}

// followNamed follows one custom resource, undecoded, since a schema admits values that Go refuses. handle gets nil once it is deleted.
func followNamed(ctx context.Context, resource dynamic.ResourceInterface, name string, handle func(*unstructured.Unstructured)) cache.InformerSynced {
	selector := fields.OneTermEqualSelector("metadata.name", name).String()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			o.FieldSelector = selector
			return resource.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.FieldSelector = selector
			return resource.Watch(ctx, o)
		},
	}
	return follow(ctx, source, &unstructured.Unstructured{}, nil, func(object *unstructured.Unstructured, present bool) {
		if !present {
			object = nil
		}
		handle(object)
	})
}

// decode returns nil for an object that is gone or cannot be read.
func decode[T any](stored *unstructured.Unstructured) *T {
	if stored == nil {
		return nil
	}
	typed := new(T)
	if encoded, err := stored.MarshalJSON(); err != nil || reclaimed.DecodeJSON(encoded, typed) != nil {
		return nil
	}
	return typed
}
