// Package status tells the pods in the line why they wait. kube-scheduler writes nothing for a pod that it does not try,
// and marks one that it does Unschedulable, for which an autoscaler would add a node.
package status

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// workers is few, since bindings share their rate limit and the API server with them.
	workers = 2
	// longestNote is what the API server takes in an event.
	longestNote = 1000
)

// Writer writes each pod's latest notice into its status, outside the scheduling cycle.
type Writer struct {
	handle fwk.Handle
	// Nominations have a queue of their own, so that they do not wait behind a burst of refusals.
	refusals, nominations workqueue.TypedRateLimitingInterface[types.UID]

	mu     sync.Mutex
	untold map[types.UID]*placement.Notice
}

// NewWriter returns one that works until the context ends.
func NewWriter(ctx context.Context, handle fwk.Handle) *Writer {
	w := &Writer{handle: handle, untold: map[types.UID]*placement.Notice{}}
	w.refusals, w.nominations = w.start(ctx), w.start(ctx)
	return w
}

func (w *Writer) start(ctx context.Context) workqueue.TypedRateLimitingInterface[types.UID] {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](20*time.Millisecond, time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	for range workers {
		go w.run(ctx, queue)
	}
	return queue
}

// Tell replaces whatever the pod has not been told yet.
func (w *Writer) Tell(notice placement.Notice) {
	notice.Pod.Object = nil // the informer has the latest
	w.mu.Lock()
	w.untold[notice.Pod.UID] = &notice
	w.mu.Unlock()
	if notice.Node != "" {
		w.nominations.Add(notice.Pod.UID)
	} else {
		w.refusals.Add(notice.Pod.UID)
	}
}

// Drop forgets what a pod that is being bound has not been told.
func (w *Writer) Drop(pod types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.untold, pod)
}

func (w *Writer) run(ctx context.Context, queue workqueue.TypedRateLimitingInterface[types.UID]) {
	for pod, closed := queue.Get(); !closed; pod, closed = queue.Get() {
		w.mu.Lock()
		latest := w.untold[pod]
		w.mu.Unlock()
		if err := w.write(ctx, latest); err != nil && !apierrors.IsNotFound(err) {
			queue.AddRateLimited(pod)
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot tell a pod why it waits", "pod", klog.KRef(latest.Pod.Namespace, latest.Pod.Name))
			}
		} else {
			queue.Forget(pod)
			w.forget(pod, latest)
		}
		queue.Done(pod)
	}
}

func (w *Writer) forget(pod types.UID, told *placement.Notice) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.untold[pod] == told {
		delete(w.untold, pod)
	}
}

// write names the version that it saw, so that it never marks a pod that has been bound meanwhile.
func (w *Writer) write(ctx context.Context, notice *placement.Notice) error {
	if notice == nil {
		return nil
	}
	pod, err := w.handle.SharedInformerFactory().Core().V1().Pods().Lister().Pods(notice.Pod.Namespace).Get(notice.Pod.Name)
	if err != nil || pod.UID != notice.Pod.UID || pod.Spec.NodeName != "" {
		return err
	}
	condition, changed := conditionFor(pod, notice)
	if changed || pod.Status.NominatedNodeName != notice.Node {
		patch, err := json.Marshal(map[string]any{
			"metadata": map[string]string{"resourceVersion": pod.ResourceVersion},
			"status":   map[string]any{"conditions": []corev1.PodCondition{condition}, "nominatedNodeName": notice.Node},
		})
		if err != nil {
			return err
		}
		if _, err := w.handle.ClientSet().CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
			return err
		}
	}
	if changed || notice.Reminder {
		w.handle.EventRecorder().Eventf(pod, nil, corev1.EventTypeWarning, "FailedScheduling", "Scheduling", "%s", condition.Message[:min(len(condition.Message), longestNote)])
	}
	return nil
}

// conditionFor returns the pod's PodScheduled condition with the notice in it, and whether that is news.
func conditionFor(pod *corev1.Pod, notice *placement.Notice) (condition corev1.PodCondition, changed bool) {
	condition = corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: notice.Message,
		ObservedGeneration: podutil.CalculatePodConditionObservedGeneration(&pod.Status, pod.Generation, corev1.PodScheduled),
	}
	if notice.Pod.Reclaimed() {
		condition.Reason = v1alpha1.ReasonWaitingForHeadroom
	}
	status := corev1.PodStatus{Conditions: slices.Clone(pod.Status.Conditions)}
	if _, told := podutil.GetPodCondition(&status, corev1.PodScheduled); told != nil && told.Reason == condition.Reason && notice.Holds(told.Message) {
		return *told, false
	}
	changed = podutil.UpdatePodCondition(&status, &condition)
	return condition, changed
}
