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
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/controller/gangpods"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ticketLife is how long an owner has to replace a pod. A Job that is backing off takes up to ten minutes.
const ticketLife = time.Hour

type deadlines struct {
	// pods has every reclaimed pod, trimmed. The client's cache has gangs' members, whole.
	pods     client.Reader
	client   client.Client
	tickets  ticket.Office
	policies *watched.Objects
	events   events.EventRecorder
	removed  func(namespace string)
}

// Register adds the job to the manager. pods is a cache of the reclaimed pods, and removed is told of each removal.
func Register(mgr manager.Manager, pods cache.Cache, tickets ticket.Office, policies *watched.Objects, removed func(namespace string)) error {
	d := &deadlines{pods: pods, client: mgr.GetClient(), tickets: tickets, policies: policies, events: mgr.GetEventRecorder(installed.Controller), removed: removed}
	hasDeadline := predicate.NewTypedPredicateFuncs(func(pod *corev1.Pod) bool {
		return metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter) || metav1.HasAnnotation(pod.ObjectMeta, annotationUntracked)
	})
	return errors.Join(
		mgr.Add(manager.RunnableFunc(d.keepSweeping)),
		builder.ControllerManagedBy(mgr).Named("fallback").
			WatchesRawSource(source.Kind(pods, &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}, hasDeadline)).
			WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(reconcile.Func(d.reconcilePod)),
		builder.ControllerManagedBy(mgr).Named("fallback-gangs").
			Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangpods.GangOf)).
			WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(reconcile.Func(d.reconcileGang)),
		builder.ControllerManagedBy(mgr).Named("fallback-tickets").For(&coordinationv1.Lease{}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), reconcile.ObjectReconciler[*coordinationv1.Lease](ticketExpiry{tickets}))),
	)
}

// Reads reports whether this job reads an annotation of the pods in its cache.
func Reads(annotation string) bool {
	return annotation == v1alpha1.AnnotationFallbackAfter || annotation == reclaimed.AnnotationWaitingSince || annotation == annotationUntracked
}

func (d *deadlines) reconcilePod(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod, now := &corev1.Pod{}, time.Now()
	if err := d.pods.Get(ctx, request.NamespacedName, pod); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if _, err := reclaimed.FallbackAfter(pod.Annotations); err != nil {
		d.events.Eventf(pod, nil, corev1.EventTypeWarning, v1alpha1.EventInvalidAnnotation, "FallBack", "%s", err.Error())
	}
	if !reclaimed.Waits(pod) {
		return writes.RetryIfStale(d.trackAgain(ctx, pod))
	}
	if _, known := reclaimed.WaitingSince(pod); !known && len(pod.Spec.SchedulingGates) == 0 {
		return writes.RetryIfStale(d.writeMarks(ctx, pod, reclaimed.AnnotationWaitingSince, new(now.UTC().Format(time.RFC3339))))
	}
	if deadline := reclaimed.DeadlineOf(now, pod); !deadline.Passed(now) {
		return wakeAt(deadline, now), nil
	}
	// Only the whole pod shows whether it is in a gang, or what would keep it from falling back.
	whole := &corev1.Pod{}
	if err := d.tickets.Live.Get(ctx, request.NamespacedName, whole); err != nil || whole.Labels[podgroup.PodGroupLabel] != "" {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return d.enforce(ctx, now, whole)
}

func (d *deadlines) reconcileGang(ctx context.Context, gang reconcile.Request) (reconcile.Result, error) {
	cached, err := gangpods.List(ctx, d.client, gang)
	if err != nil {
		return reconcile.Result{}, err
	}
	now := time.Now()
	if deadline := reclaimed.DeadlineOf(now, cached...); !deadline.Passed(now) {
		return wakeAt(deadline, now), nil
	}
	// The API server has the last word, or a pod that was just removed could get a second ticket.
	members, err := gangpods.List(ctx, d.tickets.Live, gang)
	if err != nil {
		return reconcile.Result{}, err
	}
	return d.enforce(ctx, now, members...)
}

func wakeAt(deadline reclaimed.Deadline, now time.Time) reconcile.Result {
	if deadline.At.IsZero() {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: deadline.At.Sub(now)}
}

// enforce removes all of these pods that wait, or none.
func (d *deadlines) enforce(ctx context.Context, now time.Time, pods ...*corev1.Pod) (reconcile.Result, error) {
	deadline := reclaimed.DeadlineOf(now, pods...)
	if !deadline.Passed(now) {
		return wakeAt(deadline, now), nil
	}
	for _, pod := range reclaimed.WaitingForLentRoom(pods) {
		if deadline.Obstacle != "" {
			d.events.Eventf(pod, nil, corev1.EventTypeWarning, "FallbackImpossible", "FallBack", "The pod has passed its deadline, and stays, since %s", deadline.Obstacle)
		} else if err := d.remove(ctx, pod); err != nil {
			return writes.RetryIfStale(err)
		}
	}
	return reconcile.Result{}, nil
}

// ticketExpiry deletes the tickets that no replacement has come for, and those whose pod was placed after all.
type ticketExpiry struct{ ticket.Office }

func (e ticketExpiry) Reconcile(ctx context.Context, written *coordinationv1.Lease) (reconcile.Result, error) {
	pod, err := e.Remaining(ctx, written)
	if err != nil {
		return reconcile.Result{}, err
	}
	now := time.Now()
	left := written.CreationTimestamp.Add(ticketLife).Sub(now)
	if pod != nil {
		if reclaimed.DeadlineOf(now, pod).Passed(now) {
			return reconcile.Result{RequeueAfter: writes.StaleRetry}, nil
		}
	} else if left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(e.Writer.Delete(ctx, written))
}
