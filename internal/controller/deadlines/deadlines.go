// Package deadlines removes the reclaimed pods that have waited too long, and leaves a ticket for each one's replacement.
package deadlines

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ticketLife is how long an owner has to replace a pod. A Job takes up to ten minutes.
const ticketLife = time.Hour

type deadlines struct {
	pods    client.Reader
	client  client.Client
	tickets ticket.Office
	events  events.EventRecorder
	removed func(namespace string)
}

// Register adds the job to the manager. pods is a cache of the reclaimed pods, and removed is told of each removal.
func Register(mgr manager.Manager, pods cache.Cache, tickets ticket.Office, removed func(namespace string)) error {
	d := &deadlines{pods: pods, client: mgr.GetClient(), tickets: tickets, events: mgr.GetEventRecorder(installed.Controller), removed: removed}
	hasDeadline := predicate.NewTypedPredicateFuncs(func(pod *corev1.Pod) bool {
		return metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter)
	})
	return errors.Join(
		builder.ControllerManagedBy(mgr).Named("fallback").
			WatchesRawSource(source.Kind(pods, &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}, hasDeadline)).
			WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(d),
		builder.ControllerManagedBy(mgr).Named("fallback-tickets").For(&coordinationv1.Lease{}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), reconcile.ObjectReconciler[*coordinationv1.Lease](ticketExpiry{tickets}))),
	)
}

// timeLeft reports false for a pod that has no deadline, or does not wait for a node. One that a gate holds waits for its queue.
func timeLeft(pod *corev1.Pod, now time.Time) (time.Duration, bool) {
	after, _ := reclaimed.FallbackAfter(pod.Annotations)
	waits := pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !reclaimed.Finished(pod) && len(pod.Spec.SchedulingGates) == 0
	return pod.CreationTimestamp.Add(after).Sub(now), after > 0 && waits
}

func (d *deadlines) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod := &corev1.Pod{}
	// The API server has the last word, or a pod that was just removed could get a second ticket.
	for _, reader := range []client.Reader{d.pods, d.tickets.Live} {
		*pod = corev1.Pod{}
		if err := reader.Get(ctx, request.NamespacedName, pod); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		if _, err := reclaimed.FallbackAfter(pod.Annotations); err != nil {
			d.events.Eventf(pod, nil, corev1.EventTypeWarning, v1alpha1.EventInvalidAnnotation, "FallBack", "%s", err.Error())
		}
		if left, due := timeLeft(pod, time.Now()); !due {
			return reconcile.Result{}, nil
		} else if left > 0 {
			return reconcile.Result{RequeueAfter: left}, nil
		}
	}
	after := pod.Annotations[v1alpha1.AnnotationFallbackAfter]
	if metav1.GetControllerOfNoCopy(pod) == nil {
		d.events.Eventf(pod, nil, corev1.EventTypeWarning, "FallbackImpossible", "FallBack", "The pod has waited for more than %.40s, and stays, since it has no owner that would replace it", after)
		return reconcile.Result{}, nil
	}
	if err := client.IgnoreAlreadyExists(d.client.Create(ctx, d.tickets.For(pod))); err != nil {
		return reconcile.Result{}, err
	}
	// The version keeps it from a pod that has just been placed.
	if err := writes.Evict(ctx, d.client, pod, metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}); err != nil {
		return writes.RetryIfStale(err)
	}
	d.removed(pod.Namespace)
	d.events.Eventf(pod, nil, corev1.EventTypeNormal, reclaimed.EventFellBack, "FallBack", "No lent room came within %.40s, so the pod is removed, and its replacement will be an ordinary pod", after)
	return reconcile.Result{}, nil
}

// ticketExpiry deletes the tickets that no replacement has come for, and those whose pod was placed after all.
type ticketExpiry struct{ ticket.Office }

func (e ticketExpiry) Reconcile(ctx context.Context, written *coordinationv1.Lease) (reconcile.Result, error) {
	pod, err := e.Remaining(ctx, written)
	if err != nil {
		return reconcile.Result{}, err
	}
	left := time.Until(written.CreationTimestamp.Add(ticketLife))
	if pod != nil {
		if _, due := timeLeft(pod, time.Now()); due {
			return reconcile.Result{RequeueAfter: writes.StaleRetry}, nil
		}
	} else if left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(e.Writer.Delete(ctx, written))
}
