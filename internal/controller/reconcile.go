package controller

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// crdPollInterval is how often the controller looks for a CRD that is missing.
const crdPollInterval = 5 * time.Second

// staleRetry gives the cache time to catch up.
const staleRetry = time.Second

// onceServed sets a controller up, on the leader, when the API server has its kind.
func onceServed(mgr manager.Manager, kind schema.GroupVersionKind, setUp func(manager.Manager) error) error {
	served := func() bool {
		_, err := mgr.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		return err == nil
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if !served() {
			mgr.GetLogger().Info("This kind's status is not kept until its CRD is installed", "kind", kind.GroupKind().String())
		}
		for !served() {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(crdPollInterval):
			}
		}
		return setUp(mgr)
	}))
}

// isStale reports whether a write failed only because the object had changed since it was cached, which is no fault.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

func retryIfStale(err error) (reconcile.Result, error) {
	if isStale(err) {
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	}
	return reconcile.Result{}, err
}
