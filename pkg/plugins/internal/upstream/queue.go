package upstream

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// quietQueue keeps a long backlog from slowing down the pods that do fit. Upstream shows each new binding to every
// unschedulable pod, which with 10,000 of them costs several times what the binding did. But a binding can only help
// a pod that was refused for its affinity or spread, so the queue need not hear of it while there is none.
type quietQueue struct {
	queue.SchedulingQueue
	listeners sets.Set[string] // the plugins that ask to hear of bindings

	mu        sync.Mutex
	listening sets.Set[types.UID] // the pods that one of them has refused
	missed    bool                // a binding was kept from the queue during the current attempt
}

// QuietenQueue wraps the queue of a scheduler that is not running yet.
func QuietenQueue(ctx context.Context, sched *scheduler.Scheduler) error {
	q := &quietQueue{SchedulingQueue: sched.SchedulingQueue, listeners: sets.New[string](), listening: sets.New[types.UID]()}
	for _, profile := range sched.Profiles {
		for _, plugin := range profile.EnqueueExtensions() {
			events, err := plugin.EventsToRegister(ctx)
			if err != nil {
				return err
			}
			for _, registered := range events {
				event := registered.Event
				if event.Resource == fwk.Pod {
					event.Resource = fwk.AssignedPod
				}
				if framework.MatchClusterEvents(event, framework.EventAssignedPodAdd) {
					q.listeners.Insert(plugin.Name())
				}
			}
		}
	}
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		defer q.attemptBegan()
		return next(logger)
	}
	sched.SchedulingQueue = q
	return nil
}

func (q *quietQueue) attemptBegan() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.missed = false
}

func (q *quietQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, check queue.PreEnqueueCheck) {
	q.mu.Lock()
	drop := event == framework.EventAssignedPodAdd && len(q.listening) == 0
	q.missed = q.missed || drop
	q.mu.Unlock()
	if !drop {
		q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, check)
	}
}

func (q *quietQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, info *framework.QueuedPodInfo, cycle int64) error {
	listens := q.listeners.Intersection(info.UnschedulablePlugins.Union(info.PendingPlugins)).Len() > 0
	pod := info.Pod
	q.mu.Lock()
	if listens {
		q.listening.Insert(pod.UID)
	} else {
		q.listening.Delete(pod.UID)
	}
	retry := listens && q.missed
	q.mu.Unlock()
	err := q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	if retry {
		q.Activate(logger, map[string]*corev1.Pod{pod.Name: pod})
	}
	return err
}

func (q *quietQueue) Delete(logger klog.Logger, pod *corev1.Pod) {
	q.mu.Lock()
	q.listening.Delete(pod.UID)
	q.mu.Unlock()
	q.SchedulingQueue.Delete(logger, pod)
}
