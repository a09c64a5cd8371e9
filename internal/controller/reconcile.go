package controller

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// staleRetry gives the cache time to catch up.
const staleRetry = time.Second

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
