package upstream

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Waker is a plugin that wakes its own pods. Its hint for a deletion only takes note, and is the same for each pod.
type Waker interface {
	fwk.Plugin
	// RoomFreed is told once of each pod that leaves a node, after the scheduler's cache.
	RoomFreed(gone *corev1.Pod)
}

// wakersNodeEvents are the changes to a Node for which a Waker must wake its pods itself.
const wakersNodeEvents = fwk.Add | fwk.UpdateNodeTaint | fwk.UpdateNodeLabel | fwk.UpdateNodeAllocatable

// quietQueue keeps a long backlog from slowing down the pods that do fit. Upstream shows each binding and each deletion
// to every unschedulable pod, which with 10,000 of them costs many times what the binding did. But a binding can only
// help a pod that was refused for its affinity or spread, so the queue need not hear of it while there is none.
// A pod need not be shown a deletion that only a Waker would ask about. Nor need a pod that lacks room be shown a node
// that joins or changes, since it can use the node only when the Waker finds room there.
type quietQueue struct {
	queue.SchedulingQueue
	pods                  corelisters.PodLister
	listeners, onDeletion sets.Set[string] // the plugins that ask to hear of bindings, and of deletions
	wakers                []Waker

	mu        sync.Mutex
	listening sets.Set[types.UID] // the pods that one of listeners has refused
	asleep    sets.Set[types.UID] // the refused pods that none of onDeletion has
	roomless  sets.Set[types.UID] // the pods that a Waker has refused, and none of listeners
	missed    bool                // a binding was kept from the queue during the current attempt
}

func newQuietQueue(inner queue.SchedulingQueue, pods corelisters.PodLister) *quietQueue {
	return &quietQueue{
		SchedulingQueue: inner, pods: pods, listeners: sets.New[string](), onDeletion: sets.New[string](),
		listening: sets.New[types.UID](), asleep: sets.New[types.UID](), roomless: sets.New[types.UID](),
	}
}

func (q *quietQueue) register(plugin fwk.Plugin, events []fwk.ClusterEventWithHint) {
	waker, wakes := plugin.(Waker)
	if wakes {
		q.wakers = append(q.wakers, waker)
	}
	for _, registered := range events {
		event := registered.Event
		if event.Resource == fwk.Pod {
			event.Resource = fwk.AssignedPod
		}
		if framework.MatchClusterEvents(event, framework.EventAssignedPodAdd) {
			q.listeners.Insert(plugin.Name())
		}
		if framework.MatchClusterEvents(event, framework.EventAssignedPodDelete) && !wakes {
			q.onDeletion.Insert(plugin.Name())
		}
	}
}

// QuietenQueue wraps the queue and the failure handler of a scheduler that is not running yet.
func QuietenQueue(ctx context.Context, sched *scheduler.Scheduler) error {
	var shared fwk.Handle // all profiles have the same client and informers
	for _, shared = range sched.Profiles {
		break
	}
	q := newQuietQueue(sched.SchedulingQueue, shared.SharedInformerFactory().Core().V1().Pods().Lister())
	for _, profile := range sched.Profiles {
		for _, plugin := range profile.EnqueueExtensions() {
			events, err := plugin.EventsToRegister(ctx)
			if err != nil {
				return err
			}
			q.register(plugin, events)
		}
	}
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		defer q.attemptBegan()
		return next(logger)
	}
	sched.SchedulingQueue = q
	deferRefusals(ctx, sched, shared.ClientSet(), q.pods)
	return nil
}

func (q *quietQueue) attemptBegan() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.missed = false
}

func (q *quietQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, check queue.PreEnqueueCheck) {
	if gone, known := before.(*corev1.Pod); known && event == framework.EventAssignedPodDelete {
		for _, waker := range q.wakers {
			waker.RoomFreed(gone)
		}
		check = q.except(q.asleep, check)
	}
	if event.Resource == fwk.Node && event.ActionType&^wakersNodeEvents == 0 {
		check = q.except(q.roomless, check)
	}
	q.mu.Lock()
	drop := event == framework.EventAssignedPodAdd && len(q.listening) == 0
	q.missed = q.missed || drop
	q.mu.Unlock()
	if !drop {
		q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, check)
	}
}

// except narrows a check, which may be nil, to the pods that are not in one of the queue's sets.
func (q *quietQueue) except(pods sets.Set[types.UID], check queue.PreEnqueueCheck) queue.PreEnqueueCheck {
	return func(pod *corev1.Pod) bool {
		q.mu.Lock()
		left := pods.Has(pod.UID)
		q.mu.Unlock()
		return !left && (check == nil || check(pod))
	}
}

func (q *quietQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, info *framework.QueuedPodInfo, cycle int64) error {
	// The failure handler queues a copy, so that a backlog would be in memory twice from its first retry on.
	if cached, err := q.pods.Pods(info.Pod.Namespace).Get(info.Pod.Name); err == nil && cached.ResourceVersion == info.Pod.ResourceVersion {
		info.Pod = cached
	}
	pod, refusers := info.Pod, info.UnschedulablePlugins.Union(info.PendingPlugins).UnsortedList()
	listens := q.listeners.HasAny(refusers...)
	q.mu.Lock()
	if q.forget(pod.UID); listens {
		q.listening.Insert(pod.UID)
	}
	if len(refusers) > 0 && !q.onDeletion.HasAny(refusers...) {
		q.asleep.Insert(pod.UID)
	}
	if !listens && slices.ContainsFunc(q.wakers, func(waker Waker) bool { return slices.Contains(refusers, waker.Name()) }) {
		q.roomless.Insert(pod.UID)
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
	q.forget(pod.UID)
	q.mu.Unlock()
	q.SchedulingQueue.Delete(logger, pod)
}

// forget needs mu.
func (q *quietQueue) forget(pod types.UID) {
	q.listening.Delete(pod)
	q.asleep.Delete(pod)
	q.roomless.Delete(pod)
}
