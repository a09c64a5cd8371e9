package boosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"gleaner.dev/gleaner/internal/controller/admission"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// siblingsFirst is how long after a pod's creation its boost leaves a quota to the pods that are created with it.
const siblingsFirst = 3 * time.Second

// fit keeps a boost within the room that there is. It lowers a request that finds no node or keeps another pod waiting,
// and grants what was held back once the pod runs. Before that, the kubelet could refuse the pod for its new request,
// or start a container without resizing the pod's cgroup.
func (k *keeper) fit(ctx context.Context, pod *corev1.Pod, record *boost.Record, now time.Time) (wait time.Duration, err error) {
	own, requested := boost.RequestedCPU(boost.Unboosted(pod)), boost.RequestedCPU(pod)
	_, refused := boost.Refusal(pod)
	bound := pod.Spec.NodeName != ""
	topUp := bound && record.Partial && pod.Status.Phase == corev1.PodRunning
	if pod.DeletionTimestamp != nil || !topUp && (requested == own || !bound && !refused) {
		return 0, nil
	}
	k.fitting.Lock()
	defer k.fitting.Unlock()
	room, noRoom := own, fmt.Errorf("no node takes the pod with its raised request; %w", boost.ErrLater)
	if bound {
		noRoom = errors.New("its node has no more room beside the pods that run there or wait")
		if room, err = k.room(ctx, pod, topUp, now); err != nil || !topUp && room >= requested {
			return 0, err
		}
	}
	bounds, err := admission.ReadBounds(ctx, k.live, pod.Namespace)
	if err != nil {
		return 0, err
	}
	if wait := pod.CreationTimestamp.Add(siblingsFirst).Sub(now); topUp && bounds.HasQuota() && wait > 0 {
		return wait, nil
	}
	resized := pod.DeepCopy()
	warnings := record.Regrant(resized, boost.Limits{MaxCPU: k.maxCPU, Admits: func(candidate *corev1.Pod) error {
		if boost.RequestedCPU(candidate) > max(room, own) {
			return noRoom
		}
		return cmp.Or(bounds.FitsQuotas(candidate, pod, topUp), bounds.FitsRanges(candidate))
	}})
	return 0, k.regrant(ctx, pod, resized, record, topUp, warnings)
}

// regrant writes the record before the resize, so that the boost can be ended whichever write is the last.
func (k *keeper) regrant(ctx context.Context, pod, resized *corev1.Pod, record *boost.Record, final bool, warnings []string) error {
	patch := func() client.Patch {
		return client.StrategicMergeFrom(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	}
	writeRecord := func() error {
		change := patch()
		record.WriteTo(pod)
		return k.client.Patch(ctx, pod, change)
	}
	if err := writeRecord(); err != nil {
		return err
	}
	change := patch()
	pod.Spec = resized.Spec
	if err := k.client.SubResource("resize").Patch(ctx, pod, change); err != nil {
		return err
	}
	if len(warnings) > 0 {
		k.events.Eventf(pod, nil, corev1.EventTypeWarning, "StartupBoostReduced", "FitStartupBoost", "%.900s", strings.Join(warnings, ". "))
	}
	if !final {
		return nil
	}
	record.Partial = false
	return writeRecord()
}

// room is without bound where nothing is to be granted and no pod waits, which spares a call.
func (k *keeper) room(ctx context.Context, pod *corev1.Pod, topUp bool, now time.Time) (int64, error) {
	var waiting, bound corev1.PodList
	if err := k.unbound.List(ctx, &waiting, client.UnsafeDisableDeepCopy); err != nil {
		return 0, err
	}
	// The kubelet fails a pod that is bound to room which a resize has just taken.
	claims := slices.DeleteFunc(waiting.Items, func(other corev1.Pod) bool {
		return !boost.LacksCPU(&other) && (!topUp || !boost.Arriving(&other, now))
	})
	if !topUp && len(claims) == 0 {
		return reclaimed.Saturated, nil
	}
	var node corev1.Node
	err := errors.Join(
		k.client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node),
		k.live.List(ctx, &bound, client.MatchingFields{"spec.nodeName": pod.Spec.NodeName}),
	)
	return boost.Room(pod, &node, bound.Items, claims), err
}

// inTheWayOf names the boosted pods that may have to make room for a pod.
func (k *keeper) inTheWayOf(ctx context.Context, waiting *corev1.Pod) (requests []reconcile.Request) {
	if !boost.LacksCPU(waiting) {
		return nil
	}
	var pods corev1.PodList
	_ = k.boosted.List(ctx, &pods, client.UnsafeDisableDeepCopy) // until it is filled, every pod is about to be reconciled
	for i := range pods.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&pods.Items[i])})
	}
	return requests
}
