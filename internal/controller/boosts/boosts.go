// Package boosts fits each startup boost to the room that there is, and ends it when its pod's record says so.
package boosts

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/unboost"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// overdueAfter is how long past its end a boost may last before it counts as overdue. It bounds the wait between tries.
const overdueAfter = 30 * time.Second

// keeper keeps no state, so a restart loses nothing.
type keeper struct {
	// boosted and unbound are caches of pods. The latter has the online ones that wait for a node.
	boosted, unbound, live client.Reader
	client                 client.Client
	events                 events.EventRecorder
	ended                  *prometheus.CounterVec
	maxCPU                 int64
	// fitting keeps two boosts from being granted the same room.
	fitting sync.Mutex
}

// Register adds the job to the manager. boosted is a cache of the boosted pods, and unbound one of the online pods that wait
// for a node. maxCPU is in millicores, and zero is no cap.
func Register(mgr manager.Manager, boosted, unbound cache.Cache, maxCPU int64) error {
	k := &keeper{
		boosted: boosted,
		unbound: unbound,
		live:    mgr.GetAPIReader(),
		maxCPU:  maxCPU,
		client:  mgr.GetClient(),
		events:  mgr.GetEventRecorder(installed.Controller),
		ended: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gleaner_controller_boosts_ended_total",
			Help: "Startup boosts that have ended, by reason: ready, timeout, finished, or resized by someone else.",
		}, []string{"reason"}),
	}
	for _, reason := range []string{"ready", "timeout", "finished", "resized"} {
		k.ended.WithLabelValues(reason)
	}
	return errors.Join(
		metrics.Registry.Register(k.ended),
		metrics.Registry.Register(k.gauge("gleaner_controller_boosts_active", "Pods that have a startup boost.",
			func(*corev1.Pod) bool { return true })),
		metrics.Registry.Register(k.gauge("gleaner_controller_boosts_overdue", "Pods whose startup boost should have ended, or whose record is malformed.",
			func(pod *corev1.Pod) bool { return overdue(pod, time.Now()) })),
		builder.ControllerManagedBy(mgr).Named("startup-boost").
			WatchesRawSource(source.Kind(boosted, &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{})).
			WatchesRawSource(source.Kind(unbound, &corev1.Pod{}, handler.TypedEnqueueRequestsFromMapFunc(k.inTheWayOf))).
			WithOptions(controller.Options{
				MaxConcurrentReconciles: 4,
				RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, overdueAfter),
			}).
			Complete(k),
	)
}

// Reconcile fits the boost until its end, resizes the pod, and lets go of it once the kubelet has followed.
func (k *keeper) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod := &corev1.Pod{}
	if err := k.boosted.Get(ctx, request.NamespacedName, pod); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	wait, err := k.step(ctx, pod, time.Now())
	switch {
	case writes.IsStale(err):
		return reconcile.Result{RequeueAfter: writes.StaleRetry}, nil
	case err != nil:
		k.events.Eventf(pod, nil, corev1.EventTypeWarning, "StartupBoostStuck", "EndStartupBoost", "The startup boost cannot be changed or ended: %.900s", err.Error())
	}
	return reconcile.Result{RequeueAfter: wait}, err
}

func (k *keeper) step(ctx context.Context, pod *corev1.Pod, now time.Time) (wait time.Duration, err error) {
	if reclaimed.Finished(pod) {
		return 0, k.release(ctx, pod, "finished")
	}
	record, err := boost.Recorded(pod)
	if err != nil {
		return 0, err
	}
	end, reason := record.End(pod)
	if record.Open(pod) {
		if reason == "" || now.Before(end) {
			wait, err := k.fit(ctx, pod, record, now)
			if left := end.Sub(now); err == nil && reason != "" && (wait == 0 || left < wait) {
				wait = left
			}
			return wait, err
		}
		if err := unboost.Resize(ctx, k.client, pod, record); err != nil {
			return 0, err
		}
	}
	switch {
	case !record.Undone(pod) || reason == "":
		return 0, k.release(ctx, pod, "resized")
	case !record.AwaitsKubelet(pod):
		return 0, k.release(ctx, pod, reason)
	case overdue(pod, now):
		return 0, fmt.Errorf("the kubelet has not applied the resize: see the pod's %s and %s conditions", corev1.PodResizePending, corev1.PodResizeInProgress)
	}
	return overdueAfter, nil
}

func (k *keeper) release(ctx context.Context, pod *corev1.Pod, reason string) error {
	if err := unboost.Unmark(ctx, k.client, pod); err != nil {
		return err
	}
	k.ended.WithLabelValues(reason).Inc()
	k.events.Eventf(pod, nil, corev1.EventTypeNormal, "StartupBoostEnded", "EndStartupBoost", "The startup boost has ended (%s)", reason)
	return nil
}

func overdue(pod *corev1.Pod, now time.Time) bool {
	record, err := boost.Recorded(pod)
	if err != nil {
		return true
	}
	end, reason := record.End(pod)
	return reason != "" && now.Sub(end) > overdueAfter
}

func (k *keeper) gauge(name, help string, counts func(*corev1.Pod) bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (count float64) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		var pods corev1.PodList
		_ = k.boosted.List(ctx, &pods, client.UnsafeDisableDeepCopy) // a standby has no cache, and reports none
		for i := range pods.Items {
			if counts(&pods.Items[i]) {
				count++
			}
		}
		return count
	})
}
