// Package drain evicts pods and waits for them to go, as kubectl drain does.
package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	workers      = 16
	pollInterval = time.Second
	// callTimeout cuts short the client's own retries, with which one refused pod would hold up a worker for minutes.
	callTimeout = 8 * time.Second
)

// Options tune Pods.
type Options struct {
	// GracePeriod, in seconds, replaces each pod's own.
	GracePeriod *int64
	// Report receives a line whenever a pod's state changes. It must not be nil.
	Report func(string)
}

// victim is one pod's way out.
type victim struct {
	pod             *corev1.Pod
	evicted, done   bool
	failure         error
	state, reported string
}

// Pods evicts the pods and waits until they are gone or ctx ends. It respects disruption budgets by trying again.
func Pods(ctx context.Context, c client.Client, pods []corev1.Pod, options Options) error {
	left := make([]*victim, len(pods))
	for i := range pods {
		left[i] = &victim{pod: &pods[i]}
	}
	var errs []error
	interrupted := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		workqueue.ParallelizeUntil(ctx, workers, len(left), func(i int) { left[i].advance(ctx, c, options.GracePeriod) })
		for _, v := range left {
			if v.failure != nil {
				errs = append(errs, fmt.Errorf("evicting pod %s: %w", client.ObjectKeyFromObject(v.pod), v.failure))
			} else if v.state != v.reported {
				options.Report(fmt.Sprintf("pod %s %s", client.ObjectKeyFromObject(v.pod), v.state))
				v.reported = v.state
			}
		}
		left = slices.DeleteFunc(left, func(v *victim) bool { return v.done })
		return len(left) == 0, nil
	})
	for _, v := range left {
		errs = append(errs, fmt.Errorf("pod %s is still there: %w", client.ObjectKeyFromObject(v.pod), interrupted))
	}
	return errors.Join(errs...)
}

func (v *victim) advance(ctx context.Context, c client.Client, gracePeriod *int64) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if !v.evicted {
		// The precondition spares a new pod of the same name.
		err := c.SubResource("eviction").Create(ctx, v.pod, &policyv1.Eviction{
			DeleteOptions: &metav1.DeleteOptions{GracePeriodSeconds: gracePeriod, Preconditions: metav1.NewUIDPreconditions(string(v.pod.UID))},
		})
		switch {
		case err == nil:
			v.evicted, v.state = true, "evicted"
			_ = c.Create(ctx, drainedEvent(v.pod)) // a drain needs no right to record events
		case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		case apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			v.done, v.failure = true, err
			return
		default:
			v.state = "cannot be evicted yet: " + err.Error()
		}
	}
	var current corev1.Pod
	err := c.Get(ctx, client.ObjectKeyFromObject(v.pod), &current)
	v.done = apierrors.IsNotFound(err) || err == nil && (current.UID != v.pod.UID || reclaimed.Finished(&current))
}

// drainedEvent tells the pod's owner, who did not see the drain, why it went.
func drainedEvent(pod *corev1.Pod) *corev1.Event {
	now, message := metav1.Now(), "The pod was drained while it waited"
	if pod.Spec.NodeName != "" {
		message = "The pod was drained from node " + pod.Spec.NodeName
	}
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, GenerateName: pod.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeNormal, Reason: reclaimed.EventDrained, Message: message,
		Source: corev1.EventSource{Component: "kubectl-gleaner"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
}
