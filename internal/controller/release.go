package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// gangReleaser evicts the reclaimed members of a gang that has been short for too long, since they hold room and do nothing.
// A new leader starts its clocks again, which only delays that.
type gangReleaser struct {
	mgr    manager.Manager
	events events.EventRecorder
	after  time.Duration

	shortSince map[reconcile.Request]time.Time
	bereft     sync.Map // the gangs that have had a member evicted, which may be gone before Reconcile looks
}

func releaseShortGangs(mgr manager.Manager, after time.Duration) error {
	if after == 0 {
		return nil
	}
	r := &gangReleaser{mgr: mgr, events: mgr.GetEventRecorder(component), after: after, shortSince: map[reconcile.Request]time.Time{}}
	note := func(ctx context.Context, pod client.Object) []reconcile.Request {
		gang := gangOf(ctx, pod)
		if reclaimed.Evicted(pod.(*corev1.Pod)) {
			r.bereft.Store(gang[0], true)
		}
		return gang
	}
	return builder.ControllerManagedBy(mgr).Named("gang-release").Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(note)).Complete(r)
}

func (r *gangReleaser) Reconcile(ctx context.Context, gang reconcile.Request) (reconcile.Result, error) {
	idle, minMember, err := r.idleMembers(ctx, gang)
	if err != nil {
		return reconcile.Result{}, err
	}
	if len(idle) == 0 {
		delete(r.shortSince, gang)
		return reconcile.Result{}, nil
	}
	if r.shortSince[gang].IsZero() {
		r.shortSince[gang] = time.Now()
	}
	if left := time.Until(r.shortSince[gang].Add(r.after)); left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	for _, pod := range idle {
		refusal := evict(ctx, r.mgr.GetClient(), pod, metav1.Preconditions{UID: &pod.UID})
		if refusal == nil {
			r.events.Eventf(pod, nil, corev1.EventTypeWarning, reclaimed.EventGangReleased, "ReleaseGang",
				"PodGroup %s has been below its minMember of %d for %s, so its members give their room back", gang.Name, minMember, r.after)
		}
		err = errors.Join(err, client.IgnoreNotFound(refusal))
	}
	return reconcile.Result{}, err
}

// idleMembers returns the bound, reclaimed members of a gang that has lost one. A gang is not short for having
// members that finished and were deleted, so there must be a sign of the loss.
func (r *gangReleaser) idleMembers(ctx context.Context, gang reconcile.Request) (idle []*corev1.Pod, minMember int64, err error) {
	pods, err := gangPods(ctx, r.mgr.GetCache(), gang)
	bound, waiting := reclaimed.LiveMembers(pods)
	idle = slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool { return !reclaimed.Is(pod) })
	count := map[corev1.PodPhase]int{}
	for _, pod := range pods {
		count[pod.Status.Phase]++
	}
	if _, bereft := r.bereft.Load(gang); err == nil && len(idle) > 0 && (bereft || len(waiting) > 0 || count[corev1.PodFailed] > 0) {
		if minMember, err = r.minMember(ctx, gang, bound, waiting); int64(len(bound)+count[corev1.PodSucceeded]) < minMember {
			return idle, minMember, nil
		}
	}
	if len(idle) == 0 || !slices.ContainsFunc(bound, reclaimed.Evicted) {
		r.bereft.Delete(gang)
	}
	return nil, 0, err
}

func (r *gangReleaser) minMember(ctx context.Context, gang reconcile.Request, bound, waiting []*corev1.Pod) (int64, error) {
	stored := untyped(podgroup.SchemeGroupVersion.WithKind("PodGroup"))
	err := r.mgr.GetCache().Get(ctx, gang.NamespacedName, stored)
	if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return 0, err
	}
	if implied := reclaimed.ImpliedGroup(bound, waiting); err != nil && implied != nil {
		return int64(implied.Spec.MinMember), nil
	}
	size, _, _ := unstructured.NestedInt64(stored.Object, "spec", "minMember")
	return size, nil
}
