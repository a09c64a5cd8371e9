package controller

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// staleRetry gives the cache time to catch up.
const staleRetry = time.Second

// isStale reports whether a write failed only because the object had changed since it was cached, which is no fault.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// updater is a reconciler that needs no timer.
type updater[T client.Object] func(context.Context, T) error

// Reconcile implements reconcile.ObjectReconciler.
func (update updater[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	return retryIfStale(update(ctx, object))
}

func retryIfStale(err error) (reconcile.Result, error) {
	if isStale(err) {
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	}
	return reconcile.Result{}, err
}
