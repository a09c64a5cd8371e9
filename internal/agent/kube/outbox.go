package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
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

	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	reportRetry = 5 * time.Second
	// An eviction that has waited this long behind a silent API server is no longer what the node needs.
	evictionShelfLife = 5 * time.Second
)

// Outbox holds what the loop has to tell the API server. Only Deliver blocks.
type Outbox struct {
	ended      *prometheus.CounterVec // evictions and kills, by reason and result
	lastReport prometheus.Gauge
	wake       chan struct{}
	kills      chan evictions.Eviction

	mu      sync.Mutex
	mail    Mail
	refused []Refusal
}

// Refusal is an eviction that has failed.
type Refusal struct {
	Pod reclaimed.Pod
	// NotSpare is whether that was because its gang has no member to spare.
	NotSpare bool
}

// Mail is what is to be sent.
type Mail struct {
	Status    *v1alpha1.NodeHeadroomStatus // the last report, sent or not
	Unsent    bool
	nodeUID   types.UID
	Evictions []QueuedEviction
	Events    []Event
}

// QueuedEviction is an eviction that has yet to be asked for.
type QueuedEviction struct {
	evictions.Eviction

	queued time.Time
}

// Event is a warning on a pod.
type Event struct {
	pod             reclaimed.Pod
	Reason, Message string
}

// NewOutbox returns an outbox that keeps these two metrics.
func NewOutbox(ended *prometheus.CounterVec, lastReport prometheus.Gauge) *Outbox {
	return &Outbox{ended: ended, lastReport: lastReport, wake: make(chan struct{}, 1), kills: make(chan evictions.Eviction, waitingKills)}
}

func (o *Outbox) put(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// Report replaces any report that has not been sent.
func (o *Outbox) Report(status *v1alpha1.NodeHeadroomStatus, nodeUID types.UID) {
	o.put(func() { o.mail.Status, o.mail.Unsent, o.mail.nodeUID = status, true, nodeUID })
}

// Withdraw drops the last report, so that it is not sent again.
func (o *Outbox) Withdraw() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.mail.Status, o.mail.Unsent = nil, false
}

// Warn leaves an event on a pod.
func (o *Outbox) Warn(pod reclaimed.Pod, reason, message string) {
	klog.InfoS(reason, "pod", pod.Name, "detail", message)
	o.put(func() { o.mail.Events = append(o.mail.Events, Event{pod, reason, message}) })
}

// Evict asks for evictions.
func (o *Outbox) Evict(chosen []evictions.Eviction) {
	for _, eviction := range chosen {
		o.put(func() { o.mail.Evictions = append(o.mail.Evictions, QueuedEviction{eviction, time.Now()}) })
	}
}

// Killed records the outcome of a local kill.
func (o *Outbox) Killed(kill evictions.Eviction, err error) {
	if err != nil {
		klog.ErrorS(err, "Cannot kill a reclaimed pod", "pod", kill.Pod.Name)
		o.ended.WithLabelValues(kill.Reason, "refused").Inc()
		return
	}
	select {
	case o.kills <- kill:
	default: // its eviction says the same
	}
	o.ended.WithLabelValues(kill.Reason, "done").Inc()
	o.Warn(kill.Pod, kill.Reason, kill.Message)
}

// Refusals returns the evictions that have failed since the last call.
func (o *Outbox) Refusals() []Refusal {
	o.mu.Lock()
	defer o.mu.Unlock()
	refused := o.refused
	o.refused = nil
	return refused
}

// Take empties the outbox.
func (o *Outbox) Take() Mail {
	o.mu.Lock()
	defer o.mu.Unlock()
	mail := o.mail
	o.mail.Unsent, o.mail.Evictions, o.mail.Events = false, nil, nil
	return mail
}

// Deliver empties the outbox until ctx ends. A report goes ahead of the evictions that came with it,
// so that the scheduler knows of the node's state before there is a replacement pod to place. seen gets each stored version of the report.
func (o *Outbox) Deliver(ctx context.Context, api *Clients, nodeName string, seen func(*stored.Object)) {
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: api.events})
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(ctx.Done())
	recorder := broadcaster.NewRecorder(scheme.Scheme, "gleaner.dev/agent")
	followNamed(ctx, api.headroomSource, "", nodeName, func(object *stored.Object) {
		o.ResendIfChanged(object)
		seen(object)
	})
	go o.noteKills(ctx, api)

	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-retry:
		}
		mail := o.Take()
		for _, e := range mail.Events {
			namespace, name, _ := strings.Cut(e.pod.Name, "/")
			pod := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: e.pod.UID}
			recorder.Eventf(pod, nil, corev1.EventTypeWarning, e.Reason, "Reclaim", "%.900s", "On "+nodeName+": "+e.Message)
		}
		if mail.Unsent {
			if err := writeReport(ctx, api, nodeName, mail.nodeUID, mail.Status); err != nil {
				klog.ErrorS(err, "Cannot write the NodeHeadroom")
				o.mu.Lock()
				o.mail.Unsent, retry = o.mail.Status != nil, time.After(wait.Jitter(reportRetry, 1))
				o.mu.Unlock()
			} else {
				o.lastReport.SetToCurrentTime()
			}
		}
		for _, eviction := range mail.Evictions {
			o.sendEviction(ctx, api, eviction)
		}
	}
}

// ResendIfChanged repairs a report that something else has deleted or edited.
// The echo of an earlier write can set it off too, and costs a write that changes nothing.
func (o *Outbox) ResendIfChanged(object *stored.Object) {
	found := readable(object, stored.Report)
	o.put(func() {
		o.mail.Unsent = o.mail.Unsent || o.mail.Status != nil && (found == nil || !equality.Semantic.DeepEqual(found.Status.Offered, o.mail.Status.Offered))
	})
}

func writeReport(ctx context.Context, api *Clients, nodeName string, nodeUID types.UID, status *v1alpha1.NodeHeadroomStatus) error {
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
	headroom.SetGroupVersionKind(stored.ReportKind())
	headroom.SetName(nodeName)
	headroom.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: nodeName, UID: nodeUID}})
	if _, err := api.headrooms.Create(ctx, headroom, metav1.CreateOptions{}); err != nil {
		return err
	}
	return write()
}

// sendEviction goes through the Eviction API, which honours disruption budgets and sets DisruptionTarget.
func (o *Outbox) sendEviction(ctx context.Context, api *Clients, e QueuedEviction) {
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
		if e.AsSpare {
			metav1.SetMetaDataAnnotation(&eviction.ObjectMeta, reclaimed.AnnotationSpareMember, "true")
		}
		NoteCause(ctx, api.core, &e.Eviction)
		// The client would wait out a budget's Retry-After, when the next victim is the better answer.
		err = api.core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
			Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
	}
	switch {
	case err == nil:
		o.ended.WithLabelValues(e.Reason, "done").Inc()
		o.Warn(e.Pod, e.Reason, e.Message)
	case apierrors.HasStatusCause(err, reclaimed.CauseNoSpareMember):
		klog.InfoS("Choosing a victim again", "pod", e.Pod.Name, "cause", err)
		o.put(func() { o.refused = append(o.refused, Refusal{Pod: e.Pod, NotSpare: true}) })
	case unanswered(err):
		// The pod still counts as leaving, so no other goes in its place, and it is asked for again.
		klog.ErrorS(err, "An eviction got no answer", "pod", e.Pod.Name)
	case !apierrors.IsNotFound(err):
		o.ended.WithLabelValues(e.Reason, "refused").Inc()
		o.Warn(e.Pod, v1alpha1.EventEvictionRefused, fmt.Sprintf("%s; the eviction failed: %v", e.Message, err))
		o.put(func() { o.refused = append(o.refused, Refusal{Pod: e.Pod}) })
	}
}

// unanswered tells an API server that is away or overloaded from one that has judged the eviction.
func unanswered(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	// A plain 500 is also the answer for a pod under two disruption budgets, and while the webhook is down.
	return status.Status().Code > http.StatusInternalServerError || apierrors.IsServerTimeout(err) || strings.Contains(err.Error(), "etcdserver:") ||
		apierrors.IsTooManyRequests(err) && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}
