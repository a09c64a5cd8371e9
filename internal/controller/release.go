package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

// annotationLostMember is on one member of a gang that is short since another was evicted. The evicted pod may be gone
// and never replaced, and then this is the next leader's only sign of the loss.
const annotationLostMember = "gleaner.dev/gang-lost-member"

// gangReleaser evicts the reclaimed members of a gang that has been short for too long, since they hold room and do nothing.
// A new leader starts its clocks again, which only delays that.
type gangReleaser struct {
	mgr    manager.Manager
	groups *watched.Objects
	events events.EventRecorder
	after  time.Duration

	shortSince map[reconcile.Request]time.Time
	bereft     sync.Map // the gangs that have had a member evicted, which may be gone before Reconcile looks
}

func releaseShortGangs(mgr manager.Manager, groups *watched.Objects, after time.Duration) error {
	if after == 0 {
		return nil
	}
	r := &gangReleaser{mgr: mgr, groups: groups, events: mgr.GetEventRecorder(component), after: after, shortSince: map[reconcile.Request]time.Time{}}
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
	pods, err := gangPods(ctx, r.mgr.GetCache(), gang)
	if err != nil {
		return reconcile.Result{}, err
	}
	noted := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Annotations[annotationLostMember] == "" })
	if len(noted) > 0 {
		r.bereft.Store(gang, true)
	}
	idle, minMember, err := r.idleMembers(ctx, gang, pods)
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := r.noteLoss(ctx, gang, idle, noted); err != nil {
		r.mgr.GetLogger().Error(err, "Cannot note whether a gang has lost a member", "gang", gang.String()) // it is released all the same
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

// noteLoss annotates one member while the gang is short after an eviction, and none otherwise.
func (r *gangReleaser) noteLoss(ctx context.Context, gang reconcile.Request, idle, noted []*corev1.Pod) (err error) {
	annotate := func(pod *corev1.Pod, value string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, annotationLostMember, value)
		return client.IgnoreNotFound(r.mgr.GetClient().Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
	}
	if len(idle) == 0 {
		for _, pod := range noted {
			err = errors.Join(err, annotate(pod, "null"))
		}
	} else if _, bereft := r.bereft.Load(gang); bereft && len(noted) == 0 {
		// The cache lists in no order, and may not show the last note yet.
		err = annotate(slices.MinFunc(idle, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) }), `"true"`)
	}
	return err
}

// idleMembers returns the bound, reclaimed members of a gang that has lost one. A gang is not short for having
// members that finished and were deleted, so there must be a sign of the loss.
func (r *gangReleaser) idleMembers(ctx context.Context, gang reconcile.Request, pods []*corev1.Pod) (idle []*corev1.Pod, minMember int64, err error) {
	bound, waiting := reclaimed.LiveMembers(pods)
	idle = slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool { return !reclaimed.Is(pod) })
	count := map[corev1.PodPhase]int{}
	for _, pod := range pods {
		count[pod.Status.Phase]++
	}
	if _, bereft := r.bereft.Load(gang); len(idle) > 0 && (bereft || len(waiting) > 0 || count[corev1.PodFailed] > 0) {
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
	object, err := r.groups.Get(ctx, gang.NamespacedName)
	group := reclaimed.ImpliedGroup(bound, waiting)
	if object != nil {
		group, err = stored.PodGroupCounts(object)
	}
	if group == nil {
		return 0, err
	}
	return int64(group.Spec.MinMember), err
}
