package upstream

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
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// refusalWriters is few, since bindings share their rate limit and the API server with them.
const refusalWriters = 2

// refusals tells reclaimed pods why they wait. Upstream does that within the scheduling cycle, so that room which comes
// free stays idle until a whole burst of pods has been told. Its own asynchronous calls put bindings behind them too.
type refusals struct {
	client kubernetes.Interface
	pods   corelisters.PodLister
	queue  workqueue.TypedRateLimitingInterface[types.UID]

	mu     sync.Mutex
	untold map[types.UID]*refusal
}

type refusal struct {
	namespace, name string
	condition       corev1.PodCondition
	event           func() // records its FailedScheduling event
	remind          bool   // the event is due even if the status stays as it is
}

// deferRefusals takes over the status writes that change no nomination, and their events.
func deferRefusals(ctx context.Context, sched *scheduler.Scheduler, client kubernetes.Interface, pods corelisters.PodLister) {
	r := &refusals{
		client: client,
		pods:   pods,
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](20*time.Millisecond, time.Minute)),
		untold: map[types.UID]*refusal{},
	}
	context.AfterFunc(ctx, r.queue.ShutDown)
	for range refusalWriters {
		go r.run(ctx)
	}
	handle := sched.FailureHandler
	sched.FailureHandler = func(ctx context.Context, whole framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nomination *fwk.NominatingInfo, start time.Time) {
		// A pod with a nomination may be losing it, even if the informer has not seen it yet.
		nominates := nomination.Mode() == fwk.ModeOverride && nomination.NominatedNodeName != "" || info.Pod.Status.NominatedNodeName != "" || info.Pod.Spec.NodeName != ""
		if status.IsRejected() && !nominates && whole.APICacher() == nil && reclaimed.Is(info.Pod) {
			whole = deferring{whole, r, &refusal{remind: reminderDue(info.Pod.CreationTimestamp.Time, info.Timestamp, start)}}
		} else {
			r.set(info.Pod.UID, nil)
			whole = prompt{whole}
		}
		handle(ctx, whole, info, status, nomination, start)
	}
}

// deferring is a framework that leaves one pod's event and status write to refusals.
type deferring struct {
	framework.Framework
	refusals *refusals
	refusal  *refusal
}

func (d deferring) EventRecorder() events.EventRecorderLogger {
	return verbatim{d.Framework.EventRecorder(), func(event func()) { d.refusal.event = event }}
}

func (d deferring) APICacher() fwk.APICacher {
	return statusWrites{refusals: d.refusals, refusal: d.refusal}
}

type statusWrites struct {
	fwk.APICacher // of which the failure handler calls only PatchPodStatus, after it has recorded its event
	refusals      *refusals
	refusal       *refusal
}

func (w statusWrites) PatchPodStatus(pod *corev1.Pod, conditions []*corev1.PodCondition, _ *fwk.NominatingInfo) (<-chan error, error) {
	w.refusal.namespace, w.refusal.name, w.refusal.condition = pod.Namespace, pod.Name, *conditions[0]
	w.refusals.set(pod.UID, w.refusal)
	w.refusals.queue.Add(pod.UID)
	return nil, nil
}

func (r *refusals) set(pod types.UID, latest *refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.untold[pod] = latest; latest == nil {
		delete(r.untold, pod)
	}
}

func (r *refusals) run(ctx context.Context) {
	for pod, closed := r.queue.Get(); !closed; pod, closed = r.queue.Get() {
		r.mu.Lock()
		latest := r.untold[pod]
		r.mu.Unlock()
		if err := r.tell(ctx, pod, latest); err != nil && !apierrors.IsNotFound(err) {
			if r.queue.AddRateLimited(pod); !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot tell a pod why it waits", "pod", klog.KRef(latest.namespace, latest.name))
			}
		} else {
			r.queue.Forget(pod)
			r.mu.Lock()
			if r.untold[pod] == latest {
				delete(r.untold, pod)
			}
			r.mu.Unlock()
		}
		r.queue.Done(pod)
	}
}

// tell names the version that it saw, so that it never marks a pod that has been bound meanwhile.
func (r *refusals) tell(ctx context.Context, uid types.UID, latest *refusal) error {
	if latest == nil {
		return nil
	}
	pod, err := r.pods.Pods(latest.namespace).Get(latest.name)
	if err != nil || pod.UID != uid || pod.Spec.NodeName != "" {
		return err
	}
	status, condition := corev1.PodStatus{Conditions: slices.Clone(pod.Status.Conditions)}, latest.condition
	if _, told := podutil.GetPodCondition(&status, condition.Type); told != nil && stillHolds(told.Message, condition.Message) {
		condition.Message = told.Message
	}
	if !podutil.UpdatePodCondition(&status, &condition) {
		if latest.remind {
			latest.event()
		}
		return nil
	}
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{metav1.ObjectMeta{ResourceVersion: pod.ResourceVersion}, corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}})
	if err != nil {
		return err
	}
	if _, err = r.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err == nil {
		latest.event()
	}
	return err
}
