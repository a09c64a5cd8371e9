package profile

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// Wrap replaces the queue and the failure handler of a scheduler that is not running yet.
func Wrap(sched *scheduler.Scheduler) error {
	var shared *Shared
	for _, whole := range sched.Profiles {
		if !upstream.Enabled(Headroom, whole.ListPlugins().Filter) {
			continue
		}
		var err error
		if shared, err = sharedOf(whole); err != nil {
			return err
		}
	}
	if shared == nil {
		return nil
	}
	lean := &leanQueue{SchedulingQueue: sched.SchedulingQueue, states: shared.states, parked: map[types.UID]*corev1.Pod{}}
	sched.SchedulingQueue = lean
	for _, s := range shared.states {
		s.Framework.SetPodActivator(lean)
	}
	handle := sched.FailureHandler
	sched.FailureHandler = func(ctx context.Context, whole framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nomination *fwk.NominatingInfo, start time.Time) {
		s, pod := shared.states[whole.ProfileName()], info.Pod
		if s == nil || !s.InLine(pod) && !reclaimed.Is(pod) {
			handle(ctx, whole, info, status, nomination, start)
			return
		}
		s.noteFailure(pod, status)
		handle(ctx, upstream.Silent{Framework: whole}, info, status, nomination, start)
		if s.gate.isOpen(pod.UID) { // its next turn came while it was in no queue
			lean.Activate(klog.FromContext(ctx), map[string]*corev1.Pod{pod.Name: pod})
		}
	}
	return nil
}

// noteFailure tells the line of an attempt's end that no plugin has seen, and of why a binding failed.
func (s *State) noteFailure(pod *corev1.Pod, status *fwk.Status) {
	var unfit *framework.FitError
	switch {
	case !s.InLine(pod):
		s.writer.Tell(placement.Notice{Pod: s.read(pod), Message: status.Message()})
	case !errors.As(status.AsError(), &unfit) || pod.Spec.NodeName != "":
		s.Failed(pod, status.Message())
	}
}

// leanQueue keeps a pod out of kube-scheduler's queue until its first turn. PreEnqueue alone keeps it out of the
// scheduling cycle, but the queue would still go through the whole backlog at each binding and each deletion.
type leanQueue struct {
	queue.SchedulingQueue
	states map[string]*State

	mu     sync.Mutex
	parked map[types.UID]*corev1.Pod
}

// parks leaves a nominated pod to the queue, which keeps its nomination.
func (q *leanQueue) parks(pod *corev1.Pod) bool {
	s := q.states[pod.Spec.SchedulerName]
	return s != nil && s.InLine(pod) && pod.Status.NominatedNodeName == "" && !s.gate.isOpen(pod.UID)
}

// Run is called when this scheduler begins to lead.
func (q *leanQueue) Run(logger klog.Logger) {
	q.SchedulingQueue.Run(logger)
	for _, s := range q.states {
		s.lead()
	}
}

func (q *leanQueue) Add(ctx context.Context, pod *corev1.Pod) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(ctx, pod)
}

// add needs mu.
func (q *leanQueue) add(ctx context.Context, pod *corev1.Pod) {
	if q.parks(pod) {
		q.parked[pod.UID] = pod
		return
	}
	delete(q.parked, pod.UID)
	q.SchedulingQueue.Add(ctx, pod)
}

func (q *leanQueue) Update(ctx context.Context, before, after *corev1.Pod) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.parked[before.UID] == nil {
		q.SchedulingQueue.Update(ctx, before, after)
		return
	}
	delete(q.parked, before.UID)
	q.add(ctx, after)
}

func (q *leanQueue) Delete(logger klog.Logger, pod *corev1.Pod) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.parked, pod.UID)
	q.SchedulingQueue.Delete(logger, pod)
}

func (q *leanQueue) Activate(logger klog.Logger, pods map[string]*corev1.Pod) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queued := map[string]*corev1.Pod{}
	for key, pod := range pods {
		if latest := q.parked[pod.UID]; latest != nil {
			q.add(klog.NewContext(context.Background(), logger), latest)
		} else {
			queued[key] = pod
		}
	}
	q.SchedulingQueue.Activate(logger, queued)
}
