// Package gangrelease evicts the reclaimed members of a gang that has been short for too long, since they hold room and do nothing.
package gangrelease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/controller/gangpods"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

// annotationLostMember is on one member of a gang that is short since another was evicted. The evicted pod may be gone
// and never replaced, and then this is the next leader's only sign of the loss.
const annotationLostMember = "gleaner.dev/gang-lost-member"

// releaser keeps the time for which each gang has been short. A new leader starts its clocks again, which only delays that.
type releaser struct {
	mgr    manager.Manager
	groups *watched.Objects
	events events.EventRecorder
	after  time.Duration

	shortSince map[reconcile.Request]time.Time

	mu sync.Mutex
	// evicted has each gang's evicted members, as they were first seen. They may be gone before Reconcile looks.
	evicted map[reconcile.Request]map[types.UID]*corev1.Pod
}

// Register adds the job to the manager, unless after is zero.
func Register(mgr manager.Manager, groups *watched.Objects, after time.Duration) error {
	if after == 0 {
		return nil
	}
	r := &releaser{
		mgr:        mgr,
		groups:     groups,
		events:     mgr.GetEventRecorder(installed.Controller),
		after:      after,
		shortSince: map[reconcile.Request]time.Time{},
		evicted:    map[reconcile.Request]map[types.UID]*corev1.Pod{},
	}
	note := func(ctx context.Context, pod client.Object) []reconcile.Request {
		gang := gangpods.GangOf(ctx, pod)
		r.rememberIfEvicted(gang[0], pod.(*corev1.Pod))
		return gang
	}
	return builder.ControllerManagedBy(mgr).Named("gang-release").
		WatchesRawSource(groups.Changes()).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(note)).
		Complete(r)
}

func (r *releaser) Reconcile(ctx context.Context, gang reconcile.Request) (reconcile.Result, error) {
	evicted := r.evictedOf(gang) // first, so that the pods are no older than these
	pods, err := gangpods.List(ctx, r.mgr.GetCache(), gang)
	if err != nil {
		return reconcile.Result{}, err
	}
	run, err := r.presentRun(ctx, gang, pods)
	if err != nil {
		return reconcile.Result{}, err
	}
	noted := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Annotations[annotationLostMember] == "" })
	lost := run != nil && slices.ContainsFunc(slices.Concat(noted, evicted), run.Has)
	idle := idleMembers(run, lost)
	// An eviction is seen before the deletion that makes the gang short.
	if len(idle) == 0 && (run == nil || !slices.ContainsFunc(run.Bound, reclaimed.Evicted)) {
		r.forgetEvicted(gang, evicted)
	}
	if err := r.noteLoss(ctx, lost, idle, noted); err != nil {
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
		refusal := writes.Evict(ctx, r.mgr.GetClient(), pod, metav1.Preconditions{UID: &pod.UID})
		if refusal == nil {
			r.events.Eventf(pod, nil, corev1.EventTypeWarning, reclaimed.EventGangReleased, "ReleaseGang",
				"PodGroup %s has been below its minMember of %d for %s, so its members give their room back", gang.Name, run.Group.Spec.MinMember, r.after)
		}
		err = errors.Join(err, client.IgnoreNotFound(refusal))
	}
	return reconcile.Result{}, err
}

// noteLoss annotates one member while the gang is short after an eviction, and none otherwise.
func (r *releaser) noteLoss(ctx context.Context, lost bool, idle, noted []*corev1.Pod) (err error) {
	annotate := func(pod *corev1.Pod, value string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, annotationLostMember, value)
		return client.IgnoreNotFound(r.mgr.GetClient().Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
	}
	if len(idle) == 0 {
		for _, pod := range noted {
			err = errors.Join(err, annotate(pod, "null"))
		}
	} else if lost && len(noted) == 0 {
		// The cache lists in no order, and may not show the last note yet.
		err = annotate(slices.MinFunc(idle, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) }), `"true"`)
	}
	return err
}

// idleMembers returns the bound, reclaimed members of a run that has lost one. A run is not short for having members
// that finished and were deleted, so there must be a sign of the loss: an eviction, a failure or a replacement.
func idleMembers(run *reclaimed.Run, evicted bool) []*corev1.Pod {
	if run == nil || !run.Short() {
		return nil
	}
	if !evicted && run.Group.Status.Failed == 0 && len(run.Waiting) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(run.Bound), func(pod *corev1.Pod) bool { return !reclaimed.Is(pod) })
}

// presentRun returns nil for a gang whose size is not known.
func (r *releaser) presentRun(ctx context.Context, gang reconcile.Request, pods []*corev1.Pod) (*reclaimed.Run, error) {
	object, err := r.groups.Get(ctx, gang.NamespacedName)
	if err != nil {
		return nil, err
	}
	var group *podgroup.PodGroup
	if object != nil {
		group, err = stored.PodGroupCounts(object)
		if err != nil {
			return nil, reconcile.TerminalError(err)
		}
	}
	return reclaimed.PresentRun(group, pods), nil
}

func (r *releaser) rememberIfEvicted(gang reconcile.Request, pod *corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !reclaimed.Evicted(pod) || r.evicted[gang][pod.UID] != nil {
		return
	}
	if r.evicted[gang] == nil {
		r.evicted[gang] = map[types.UID]*corev1.Pod{}
	}
	r.evicted[gang][pod.UID] = pod
}

func (r *releaser) evictedOf(gang reconcile.Request) []*corev1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.evicted[gang]))
}

// forgetEvicted leaves those that were seen since the caller looked.
func (r *releaser) forgetEvicted(gang reconcile.Request, pods []*corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range pods {
		delete(r.evicted[gang], pod.UID)
	}
	if len(r.evicted[gang]) == 0 {
		delete(r.evicted, gang)
	}
}
