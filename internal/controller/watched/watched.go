// Package watched gives the controller's jobs the custom resources that they read. Any CRD may be missing, or come later.
package watched

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"gleaner.dev/gleaner/internal/stored"
)

// Replicas says which of the controller's replicas run a watch.
type Replicas int

// Only the webhooks need a watch on every replica.
const (
	OnLeader Replicas = iota
	OnAll
)

// Kind holds the objects of one kind, each as a T. They are shared, and must not be changed.
type Kind[T runtime.Object] struct {
	cache.SharedIndexInformer
	replicas Replicas
}

// Objects is a Kind whose objects are decoded when they are used.
type Objects = Kind[*stored.Object]

// Watch has the manager run a watch that keeps what decode makes of each object.
func Watch[T runtime.Object](mgr manager.Manager, replicas Replicas, kind schema.GroupVersionKind, resource string, decode func(*stored.Object) T) (*Kind[T], error) {
	objects, err := stored.Source(mgr.GetConfig(), kind, resource)
	if err != nil {
		return nil, err
	}
	k := &Kind[T]{
		SharedIndexInformer: stored.Informer(stored.Optional(objects, resource+"."+kind.Group), decode),
		replicas:            replicas,
	}
	return k, mgr.Add(k)
}

// Start implements manager.Runnable.
func (k *Kind[T]) Start(ctx context.Context) error {
	k.RunWithContext(ctx)
	return nil
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (k *Kind[T]) NeedLeaderElection() bool { return k.replicas == OnLeader }

// Get returns nil if there is no such object. It waits for the first list.
func (k *Kind[T]) Get(ctx context.Context, key client.ObjectKey) (found T, err error) {
	if err := WaitFor(ctx, k.HasSynced); err != nil {
		return found, err
	}
	object, _, err := k.GetStore().GetByKey(cache.NewObjectName(key.Namespace, key.Name).String())
	found, _ = object.(T)
	return found, err
}

// Changes has each object that changes reconciled.
func (k *Kind[T]) Changes() source.Source {
	return &source.Informer{Informer: k.SharedIndexInformer, Handler: &handler.EnqueueRequestForObject{}}
}

// WaitFor returns once a first list is in, or with an error when ctx ends.
func WaitFor(ctx context.Context, synced cache.InformerSynced) error {
	if synced() || cache.WaitForCacheSync(ctx.Done(), synced) {
		return nil
	}
	return fmt.Errorf("waiting for the first list: %w", ctx.Err())
}

// Everywhere is a job that every replica runs.
type Everywhere func(context.Context) error

// Start implements manager.Runnable.
func (e Everywhere) Start(ctx context.Context) error { return e(ctx) }

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (Everywhere) NeedLeaderElection() bool { return false }
