package upstream

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// countingQueue counts what gets through to the real queue.
type countingQueue struct {
	queue.SchedulingQueue
	events, activations int
	check               queue.PreEnqueueCheck
}

func (c *countingQueue) MoveAllToActiveOrBackoffQueue(_ klog.Logger, _ fwk.ClusterEvent, _, _ any, check queue.PreEnqueueCheck) {
	c.events, c.check = c.events+1, check
}
func (c *countingQueue) Activate(klog.Logger, map[string]*corev1.Pod) { c.activations++ }
func (*countingQueue) Delete(klog.Logger, *corev1.Pod)                {}
func (*countingQueue) AddUnschedulablePodIfNotPresent(klog.Logger, *framework.QueuedPodInfo, int64) error {
	return nil
}

func refuseIn(t *testing.T, q *quietQueue, plugins ...string) *corev1.Pod {
	info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(plugins))}}}}
	info.UnschedulablePlugins = sets.New(plugins...)
	if err := q.AddUnschedulablePodIfNotPresent(klog.Background(), info, 0); err != nil {
		t.Fatal(err)
	}
	return info.Pod
}

func listerOf(pods ...*corev1.Pod) corelisters.PodLister {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, pod := range pods {
		_ = store.Add(pod)
	}
	return corelisters.NewPodLister(store)
}

func TestARefusedPodIsQueuedAsTheInformersOwnIfThatIsTheSame(t *testing.T) {
	cached := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", ResourceVersion: "2"}}
	for version, want := range map[string]bool{"1": false, "2": true} {
		info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: cached.DeepCopy()}}
		info.Pod.ResourceVersion = version
		err := newQuietQueue(&countingQueue{}, listerOf(cached)).AddUnschedulablePodIfNotPresent(klog.Background(), info, 0)
		if err != nil || (info.Pod == cached) != want {
			t.Errorf("version %s: want shared %t; error %v", version, want, err)
		}
	}
}

type named string

func (n named) Name() string { return string(n) }

type countingWaker struct {
	named
	freed int
}

func (w *countingWaker) RoomFreed(*corev1.Pod) { w.freed++ }

func TestADeletionIsShownOnlyToPodsThatItCouldRequeue(t *testing.T) {
	inner, waker := &countingQueue{}, &countingWaker{named: "Headroom"}
	q, deletions := newQuietQueue(inner, listerOf()), []fwk.ClusterEventWithHint{{Event: fwk.ClusterEvent{Resource: fwk.Pod, ActionType: fwk.Delete}}}
	q.register(waker, deletions)
	q.register(named("Ports"), deletions)
	q.register(named("Taints"), nil)
	shown := map[*corev1.Pod]bool{
		refuseIn(t, q, "Headroom"): false, refuseIn(t, q, "Headroom", "Taints"): false,
		refuseIn(t, q, "Headroom", "Ports"): true, refuseIn(t, q): true,
	}
	if q.MoveAllToActiveOrBackoffQueue(klog.Background(), framework.EventAssignedPodDelete, &corev1.Pod{}, nil, nil); waker.freed != 1 {
		t.Errorf("the waker was told %d times", waker.freed)
	}
	for pod, want := range shown {
		if inner.check(pod) != want {
			t.Errorf("a pod refused by %s: want shown %t", pod.UID, want)
		}
	}
}

func TestANodeIsNotShownToPodsThatWaitForRoom(t *testing.T) {
	inner := &countingQueue{}
	q := newQuietQueue(inner, listerOf())
	q.register(&countingWaker{named: "Headroom"}, nil)
	q.listeners.Insert("Spread")
	roomless, others := refuseIn(t, q, "Headroom", "Taints"), []*corev1.Pod{refuseIn(t, q, "Taints"), refuseIn(t, q, "Headroom", "Spread")}
	for action, want := range map[fwk.ActionType]bool{fwk.Add: false, fwk.UpdateNodeTaint: false, fwk.UpdateNodeCondition: true, fwk.Delete: true} {
		q.MoveAllToActiveOrBackoffQueue(klog.Background(), fwk.ClusterEvent{Resource: fwk.Node, ActionType: action}, nil, nil, func(*corev1.Pod) bool { return true })
		if inner.check(roomless) != want || !inner.check(others[0]) || !inner.check(others[1]) {
			t.Errorf("%s: want it shown to the other pods, and to the one without room %t", action, want)
		}
	}
}

func TestBindingsReachTheQueueOnlyWhileAPodWaitsForThem(t *testing.T) {
	logger, inner := klog.Background(), &countingQueue{}
	q := newQuietQueue(inner, listerOf())
	q.listeners.Insert("Affinity")
	refuse := func(plugin string) *corev1.Pod { return refuseIn(t, q, plugin) }
	expect := func(when string, event fwk.ClusterEvent, events, activations int) {
		t.Helper()
		if q.MoveAllToActiveOrBackoffQueue(logger, event, nil, nil, nil); inner.events != events || inner.activations != activations {
			t.Fatalf("%s: %d events and %d activations, want %d and %d", when, inner.events, inner.activations, events, activations)
		}
	}

	refuse("Headroom")
	expect("a binding, with a pod that waits for room", framework.EventAssignedPodAdd, 0, 0)
	expect("a deletion", framework.EventAssignedPodDelete, 1, 0)
	follower := refuse("Affinity")
	expect("a binding, after one was missed during the pod's attempt", framework.EventAssignedPodAdd, 2, 1)
	q.attemptBegan()
	refuse("Affinity")
	expect("a binding, with none missed", framework.EventAssignedPodAdd, 3, 1)
	q.Delete(logger, follower)
	expect("a binding, once that pod has gone", framework.EventAssignedPodAdd, 3, 1)
}
