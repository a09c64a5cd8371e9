package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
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

	"gleaner.dev/gleaner/internal/controller/unboost"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// overdueAfter is how long past its end a boost may last before it counts as overdue. It bounds the wait between tries.
const overdueAfter = 30 * time.Second

// boostEnder ends each boost when its pod's record says so. It keeps no state, so a restart loses nothing.
type boostEnder struct {
	boosted client.Reader
	client  client.Client
	events  events.EventRecorder
	ended   *prometheus.CounterVec
}

func endBoosts(mgr manager.Manager) error {
	boosted, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient:           mgr.GetHTTPClient(),
		Scheme:               mgr.GetScheme(),
		Mapper:               mgr.GetRESTMapper(),
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{boost.Label: "true"}),
		DefaultTransform:     cache.TransformStripManagedFields(),
	})
	if err != nil {
		return err
	}
	ender := &boostEnder{
		boosted: boosted,
		client:  mgr.GetClient(),
		events:  mgr.GetEventRecorder(component),
		ended: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gleaner_controller_boosts_ended_total",
			Help: "Startup boosts that have ended, by reason: ready, timeout, finished, or resized by someone else.",
		}, []string{"reason"}),
	}
	for _, reason := range []string{"ready", "timeout", "finished", "resized"} {
		ender.ended.WithLabelValues(reason)
	}
	return errors.Join(
		mgr.Add(manager.RunnableFunc(boosted.Start)), // on the leader alone, so the gauges of all replicas add up
		metrics.Registry.Register(ender.ended),
		metrics.Registry.Register(ender.gauge("gleaner_controller_boosts_active", "Pods that have a startup boost.",
			func(*corev1.Pod) bool { return true })),
		metrics.Registry.Register(ender.gauge("gleaner_controller_boosts_overdue", "Pods whose startup boost should have ended, or whose record is malformed.",
			func(pod *corev1.Pod) bool { return overdue(pod, time.Now()) })),
		builder.ControllerManagedBy(mgr).Named("startup-boost").
			WatchesRawSource(source.Kind(boosted, &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{})).
			WithOptions(controller.Options{
				MaxConcurrentReconciles: 4,
				RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, overdueAfter),
			}).
			Complete(ender),
	)
}

// Reconcile waits for the boost's end, resizes the pod, and lets go of it once the kubelet has followed.
func (e *boostEnder) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod := &corev1.Pod{}
	if err := e.boosted.Get(ctx, request.NamespacedName, pod); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	wait, err := e.step(ctx, pod, time.Now())
	switch {
	case isStale(err):
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	case err != nil:
		e.events.Eventf(pod, nil, corev1.EventTypeWarning, "StartupBoostStuck", "EndStartupBoost", "The startup boost cannot be ended: %.900s", err.Error())
	}
	return reconcile.Result{RequeueAfter: wait}, err
}

func (e *boostEnder) step(ctx context.Context, pod *corev1.Pod, now time.Time) (wait time.Duration, err error) {
	if reclaimed.Finished(pod) {
		return 0, e.release(ctx, pod, "finished")
	}
	record, err := boost.Recorded(pod)
	if err != nil {
		return 0, err
	}
	end, reason := record.End(pod)
	if record.Undo(pod.DeepCopy()) {
		switch {
		case reason == "":
			return 0, nil
		case now.Before(end):
			return end.Sub(now), nil
		}
		if err := unboost.Resize(ctx, e.client, pod, record); err != nil {
			return 0, err
		}
	}
	switch {
	case !record.Undone(pod) || reason == "":
		return 0, e.release(ctx, pod, "resized")
	case !record.AwaitsKubelet(pod):
		return 0, e.release(ctx, pod, reason)
	case overdue(pod, now):
		return 0, fmt.Errorf("the kubelet has not applied the resize: see the pod's %s and %s conditions", corev1.PodResizePending, corev1.PodResizeInProgress)
	}
	return overdueAfter, nil
}

func (e *boostEnder) release(ctx context.Context, pod *corev1.Pod, reason string) error {
	if err := unboost.Unmark(ctx, e.client, pod); err != nil {
		return err
	}
	e.ended.WithLabelValues(reason).Inc()
	e.events.Eventf(pod, nil, corev1.EventTypeNormal, "StartupBoostEnded", "EndStartupBoost", "The startup boost has ended (%s)", reason)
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

func (e *boostEnder) gauge(name, help string, counts func(*corev1.Pod) bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (count float64) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		var pods corev1.PodList
		_ = e.boosted.List(ctx, &pods, client.UnsafeDisableDeepCopy) // a standby has no cache, and reports none
		for i := range pods.Items {
			if counts(&pods.Items[i]) {
				count++
			}
		}
		return count
	})
}
