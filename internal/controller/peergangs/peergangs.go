// Package peergangs tells the scheduler how many members a gang needs that was declared in a peer's way.
// It annotates the members that wait, which takes no CRD of ours.
package peergangs

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/controller/gangpods"
	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored/live"
)

// peerGroupPoll is how often a peer's PodGroup is read while its members wait. Its CRD may be missing, so it is not watched.
const peerGroupPoll = 5 * time.Second

// Register adds the job to the manager, if any peer's pods are converted.
func Register(mgr manager.Manager, dialects dialect.Dialects) error {
	if len(dialects) == 0 {
		return nil
	}
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		pods, err := gangpods.List(ctx, mgr.GetCache(), request)
		_, waiting := reclaimed.LiveMembers(pods)
		at := slices.IndexFunc(waiting, func(pod *corev1.Pod) bool { return dialect.GangOf(pod) != nil })
		if err != nil || at < 0 {
			return reconcile.Result{}, err
		}
		// Members may disagree, and are listed in no order.
		group := &podgroup.PodGroup{}
		for _, pod := range waiting {
			if gang := dialect.GangOf(pod); gang != nil {
				size, _ := gang.StatedSize() // admission has refused a malformed one
				group.Spec.MinMember = max(group.Spec.MinMember, size)
			}
		}
		var result reconcile.Result
		if group.Spec.MinMember == 0 {
			result.RequeueAfter = peerGroupPoll
			if group.Spec.MinMember, err = peerMinMember(ctx, mgr.GetAPIReader(), waiting[at]); err != nil {
				return reconcile.Result{}, err
			}
		}
		if group.Spec.MinMember > 0 {
			if err := setQuorum(ctx, mgr.GetClient(), waiting, max(reclaimed.PresentRun(group, pods).Quorum(), 1)); err != nil {
				return reconcile.Result{}, err
			}
		}
		return result, nil
	}
	return builder.ControllerManagedBy(mgr).Named("peer-gangs").
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangpods.GangOf)).Complete(reconcile.Func(update))
}

// peerMinMember reads the peer's PodGroup that the pod names. It returns 0 if there is none.
func peerMinMember(ctx context.Context, api client.Reader, pod *corev1.Pod) (int32, error) {
	gang := dialect.GangOf(pod)
	object, err := live.Get(ctx, api, gang.Kind, client.ObjectKey{Namespace: pod.Namespace, Name: gang.Name})
	if meta.IsNoMatchError(err) {
		return 0, nil
	}
	if err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	var spec struct {
		MinMember int64 `json:"minMember"`
	}
	err = reclaimed.DecodeJSON(object.Spec, &spec)
	return int32(min(max(spec.MinMember, 1), math.MaxInt32)), err
}

func setQuorum(ctx context.Context, c client.Writer, pods []*corev1.Pod, quorum int) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%d"}}}`, reclaimed.AnnotationQuorum, quorum)
	for _, pod := range pods {
		if pod.Annotations[reclaimed.AnnotationQuorum] == fmt.Sprint(quorum) {
			continue
		}
		if err := c.Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
