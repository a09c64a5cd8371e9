package controller

import (
	"context"
	"encoding/json"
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

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
)

func reportPodGroupStatus(mgr manager.Manager, groups *watched.Objects) error {
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		object, err := groups.Get(ctx, request.NamespacedName)
		if object == nil {
			return reconcile.Result{}, err
		}
		group, err := stored.PodGroupCounts(object)
		if err != nil {
			return reconcile.Result{}, reconcile.TerminalError(err)
		}
		pods, err := gangPods(ctx, mgr.GetCache(), request)
		status := reclaimed.GangStatus(group, pods)
		if err != nil || status == group.Status {
			return reconcile.Result{}, err
		}
		// The type's own encoding leaves out a count that has returned to zero.
		patch, err := json.Marshal(map[string]map[string]any{"status": {
			"phase": status.Phase, "occupiedBy": status.OccupiedBy, "running": status.Running, "succeeded": status.Succeeded, "failed": status.Failed,
		}})
		if err == nil {
			err = mgr.GetClient().Status().Patch(ctx, live.Ref(stored.PodGroupKind(), request.NamespacedName), client.RawPatch(types.MergePatchType, patch))
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return builder.ControllerManagedBy(mgr).Named("podgroup").WatchesRawSource(groups.Changes()).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangOf)).Complete(reconcile.Func(update))
}

func gangOf(_ context.Context, pod client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: pod.GetLabels()[podgroup.PodGroupLabel]}}}
}

// gangPods returns the cache's own pods, which must not be changed.
func gangPods(ctx context.Context, cache client.Reader, gang reconcile.Request) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	err = cache.List(ctx, &list, client.InNamespace(gang.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: gang.Name}, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, err
}

// peerGroupPoll is how often a peer's PodGroup is read while its members wait. Its CRD may be missing, so it is not watched.
const peerGroupPoll = 5 * time.Second

// keepPeerQuorums tells the scheduler how many members a peer's gang needs, on those that wait. That takes no CRD of ours.
func keepPeerQuorums(mgr manager.Manager, dialects dialect.Dialects) error {
	if len(dialects) == 0 {
		return nil
	}
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		pods, err := gangPods(ctx, mgr.GetCache(), request)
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
			group.Status = reclaimed.GangStatus(group, pods)
			if err := setQuorum(ctx, mgr.GetClient(), waiting, max(reclaimed.Quorum(group, len(waiting)), 1)); err != nil {
				return reconcile.Result{}, err
			}
		}
		return result, nil
	}
	return builder.ControllerManagedBy(mgr).Named("peer-gangs").
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangOf)).Complete(reconcile.Func(update))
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
