// Package writes has what the controller's jobs share when they change an object that they read from a cache.
package writes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// StaleRetry gives the cache time to catch up.
const StaleRetry = time.Second

// IsStale reports whether a write failed only because the object had changed since it was cached, which is no fault.
func IsStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// RetryIfStale ends a Reconcile with a write's result.
func RetryIfStale(err error) (reconcile.Result, error) {
	if IsStale(err) {
		return reconcile.Result{RequeueAfter: StaleRetry}, nil
	}
	return reconcile.Result{}, err
}

// Evict gives the pod the condition DisruptionTarget, and deletes it.
func Evict(ctx context.Context, c client.Client, pod *corev1.Pod, unless metav1.Preconditions) error {
	return c.SubResource("eviction").Create(ctx, pod.DeepCopy(), &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &unless}})
}
