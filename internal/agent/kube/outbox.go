package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	reportRetry = 5 * time.Second
	// An eviction that has waited this long behind a silent API server is no longer what the node needs.
	evictionShelfLife = 5 * time.Second
)

// outbox holds what the loop has to tell the API server. Its methods never block.
type outbox struct {
	metrics *metrics
	wake    chan struct{}

	mu        sync.Mutex
	status    *v1alpha1.NodeHeadroomStatus
	unsent    bool
	nodeUID   types.UID
	evictions []queuedEviction
	events    []podEvent
	refused   []types.UID
}

type queuedEviction struct {
	lending.Eviction

	queued time.Time
}

type podEvent struct {
	pod             reclaimed.Pod
	reason, message string
}

func newOutbox(m *metrics) *outbox {
	return &outbox{metrics: m, wake: make(chan struct{}, 1)}
}

func (o *outbox) put(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) report(status *v1alpha1.NodeHeadroomStatus, nodeUID types.UID) {
	o.put(func() { o.status, o.unsent, o.nodeUID = status, true, nodeUID })
}

// withdraw drops the last report, so that it is not sent again.
func (o *outbox) withdraw() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.status, o.unsent = nil, false
}

func (o *outbox) event(pod reclaimed.Pod, reason, message string) {
	klog.InfoS(reason, "pod", pod.Name, "detail", message)
	o.put(func() { o.events = append(o.events, podEvent{pod, reason, message}) })
}

func (o *outbox) evict(evictions []lending.Eviction) {
	for _, eviction := range evictions {
		if eviction.DryRun {
			o.metrics.countEviction(eviction.Reason, "dry_run")
			o.event(eviction.Pod, v1alpha1.EventEvictionDryRun, "would be evicted: "+eviction.Message)
		} else {
			o.put(func() { o.evictions = append(o.evictions, queuedEviction{eviction, time.Now()}) })
		}
	}
}

// killed records the outcome of a local kill.
func (o *outbox) killed(kill lending.Eviction, err error) {
	if err != nil {
		klog.ErrorS(err, "Cannot kill a reclaimed pod", "pod", kill.Pod.Name)
		o.metrics.countEviction(kill.Reason, "refused")
		return
	}
	o.metrics.countEviction(kill.Reason, "done")
	o.event(kill.Pod, kill.Reason, kill.Message)
}

// refusals returns the pods whose eviction has failed since the last call.
func (o *outbox) refusals() []types.UID {
	o.mu.Lock()
	defer o.mu.Unlock()
	refused := o.refused
	o.refused = nil
	return refused
}

// deliver empties the outbox until ctx ends. A report goes ahead of the evictions that came with it,
// so that the scheduler knows of the node's state before there is a replacement pod to place.
func (o *outbox) deliver(ctx context.Context, api *clients, nodeName string) {
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: api.events})
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(ctx.Done())
	recorder := broadcaster.NewRecorder(scheme.Scheme, "gleaner.dev/agent")
	followNamed(ctx, api.headrooms, nodeName, o.resendIfChanged)

	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-retry:
		}
		o.mu.Lock()
		status, unsent, nodeUID, evictions, podEvents := o.status, o.unsent, o.nodeUID, o.evictions, o.events
		o.unsent, o.evictions, o.events = false, nil, nil
		o.mu.Unlock()

		for _, e := range podEvents {
			namespace, name, _ := strings.Cut(e.pod.Name, "/")
			pod := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: e.pod.UID}
			recorder.Eventf(pod, nil, corev1.EventTypeWarning, e.reason, "Reclaim", "%.900s", "On "+nodeName+": "+e.message)
		}
		if unsent {
			if err := writeReport(ctx, api, nodeName, nodeUID, status); err != nil {
				klog.ErrorS(err, "Cannot write the NodeHeadroom")
				o.mu.Lock()
				o.unsent, retry = o.status != nil, time.After(wait.Jitter(reportRetry, 1))
				o.mu.Unlock()
			} else {
				o.metrics.lastReport.SetToCurrentTime()
			}
		}
		for _, eviction := range evictions {
			o.sendEviction(ctx, api, eviction)
		}
	}
}

// resendIfChanged repairs a report that something else has deleted or edited.
// The echo of an earlier write can set it off too, and costs a write that changes nothing.
func (o *outbox) resendIfChanged(stored *v1alpha1.NodeHeadroom, _ error) {
	o.put(func() {
		o.unsent = o.unsent || o.status != nil && (stored == nil || !equality.Semantic.DeepEqual(stored.Status.Offered, o.status.Offered))
	})
}

func writeReport(ctx context.Context, api *clients, nodeName string, nodeUID types.UID, status *v1alpha1.NodeHeadroomStatus) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	write := func() error {
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, encoded)
		_, err := api.headrooms.Patch(ctx, nodeName, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
	if err := write(); !apierrors.IsNotFound(err) {
		return err
	}
	headroom := &unstructured.Unstructured{}
	headroom.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("NodeHeadroom"))
	headroom.SetName(nodeName)
	headroom.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: nodeName, UID: nodeUID}})
	if _, err := api.headrooms.Create(ctx, headroom, metav1.CreateOptions{}); err != nil {
		return err
	}
	return write()
}

// sendEviction goes through the Eviction API, which honours disruption budgets and sets DisruptionTarget.
func (o *outbox) sendEviction(ctx context.Context, api *clients, e queuedEviction) {
	err := context.DeadlineExceeded
	if time.Since(e.queued) < evictionShelfLife {
		namespace, name, _ := strings.Cut(e.Pod.Name, "/")
		eviction := &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
			DeleteOptions: &metav1.DeleteOptions{
				// Zero would remove the pod from the API while it still runs.
				GracePeriodSeconds: new(max(int64(e.Grace/time.Second), 1)),
				Preconditions:      metav1.NewUIDPreconditions(string(e.Pod.UID)),
			},
		}
		// The client would wait out a budget's Retry-After, when the next victim is the better answer.
		err = api.core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
			Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
	}
	switch {
	case err == nil:
		o.metrics.countEviction(e.Reason, "done")
		o.event(e.Pod, e.Reason, e.Message)
	case !apierrors.IsNotFound(err):
		o.metrics.countEviction(e.Reason, "refused")
		o.event(e.Pod, v1alpha1.EventEvictionRefused, fmt.Sprintf("%s; the eviction failed: %v", e.Message, err))
		o.put(func() { o.refused = append(o.refused, e.Pod.UID) })
	}
}
