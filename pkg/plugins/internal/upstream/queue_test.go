package upstream

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// countingQueue counts what gets through to the real queue.
type countingQueue struct {
	queue.SchedulingQueue
	events, activations int
}

func (c *countingQueue) MoveAllToActiveOrBackoffQueue(klog.Logger, fwk.ClusterEvent, any, any, queue.PreEnqueueCheck) {
	c.events++
}
func (c *countingQueue) Activate(klog.Logger, map[string]*corev1.Pod) { c.activations++ }
func (*countingQueue) Delete(klog.Logger, *corev1.Pod)                {}
func (*countingQueue) AddUnschedulablePodIfNotPresent(klog.Logger, *framework.QueuedPodInfo, int64) error {
	return nil
}

func TestBindingsReachTheQueueOnlyWhileAPodWaitsForThem(t *testing.T) {
	logger, inner := klog.Background(), &countingQueue{}
	q := &quietQueue{SchedulingQueue: inner, listeners: sets.New("Affinity"), listening: sets.New[types.UID]()}
	refuse := func(plugin string) *corev1.Pod {
		info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(plugin)}}}}
		info.UnschedulablePlugins = sets.New(plugin)
		if err := q.AddUnschedulablePodIfNotPresent(logger, info, 0); err != nil {
			t.Fatal(err)
		}
		return info.Pod
	}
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
