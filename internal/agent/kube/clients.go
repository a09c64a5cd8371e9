// Package kube is the agent's side of the API server: a view of its node, and an outbox. Neither ever blocks the tick.
package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// requestTimeout bounds each write, so that a silent API server holds up the next one only briefly.
const requestTimeout = 10 * time.Second

// Clients need no discovery, so the agent starts while the API server is away.
type Clients struct {
	core      coreclient.CoreV1Interface
	events    eventsclient.EventsV1Interface
	headrooms dynamic.ResourceInterface

	policySource, headroomSource, podGroupSource *cache.ListWatch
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
	policies, policiesErr := stored.Source(config, stored.PolicyKind(), "reclaimpolicies")
	headrooms, headroomsErr := stored.Source(config, stored.ReportKind(), "nodeheadrooms")
	podGroups, podGroupsErr := stored.Source(config, stored.PodGroupKind(), "podgroups")
	if err := errors.Join(policiesErr, headroomsErr, podGroupsErr); err != nil {
		return nil, err
	}
	return &Clients{
		core:           core,
		events:         events,
		headrooms:      custom.Resource(v1alpha1.GroupVersion.WithResource("nodeheadrooms")),
		policySource:   policies,
		headroomSource: headrooms,
		podGroupSource: podGroups,
	}, nil
}

// follow runs a new informer until ctx ends, and calls handle with each change. It returns whether the first list is in.
func follow[T any](ctx context.Context, informer cache.SharedInformer, handle func(object *T, present bool)) cache.InformerSynced {
	handler, err := stored.OnChange(informer, func(before, after *T, _ bool) {
		handle(cmp.Or(after, before), after != nil)
	})
	utilruntime.Must(err) // fails only on an informer that has stopped
	go informer.RunWithContext(ctx)
	return handler.HasSynced
}

// followNamed follows one custom resource. handle gets nil once it is deleted.
func followNamed(ctx context.Context, source *cache.ListWatch, namespace, name string, handle func(*stored.Object)) cache.InformerSynced {
	informer := stored.Informer(stored.Named(source, namespace, name), stored.Undecoded)
	return follow(ctx, informer, func(object *stored.Object, present bool) {
		if !present {
			object = nil
		}
		handle(object)
	})
}

// readable returns nil for an object that is gone or cannot be decoded.
func readable[T any](object *stored.Object, decode func(*stored.Object) (*T, error)) *T {
	if object == nil {
		return nil
	}
	decoded, _ := decode(object)
	return decoded
}
