package boost

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestRoom(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Allocatable: reclaimed.Resources{CPU: 8000, Memory: 8 << 30}.List()}}
	pod := func(uid types.UID, amount string, request int64) corev1.Pod {
		pod := asking(amount, container("app", request, 0))
		pod.UID = uid
		apply(t, pod, Limits{Admits: admitAll})
		return *pod
	}
	self, elsewhere, done := pod("self", "3x", 1000), pod("a", "1x", 1000), pod("a", "1x", 4000)
	elsewhere.Spec.NodeSelector, done.Status.Phase = map[string]string{"zone": "b"}, corev1.PodSucceeded
	hungry := pod("a", "1x", 1000)
	hungry.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = reclaimed.MemoryQuantity(9 << 30)
	for name, test := range map[string]struct {
		bound, waiting []corev1.Pod
		want           int64
	}{
		"a finished pod holds nothing":         {bound: []corev1.Pod{done}, want: 8000},
		"another boost holds its room":         {bound: []corev1.Pod{pod("a", "2x", 2000)}, want: 4000},
		"a pod that only boosts keep out":      {bound: []corev1.Pod{pod("a", "2x", 2000)}, waiting: []corev1.Pod{pod("b", "1x", 5000)}, want: 0},
		"a pod too large even without boosts":  {waiting: []corev1.Pod{pod("b", "1x", 7001)}, want: 8000},
		"a pod for other nodes, and this one":  {waiting: []corev1.Pod{elsewhere, self}, want: 8000},
		"a pod that needs more memory":         {waiting: []corev1.Pod{hungry}, want: 8000},
		"only as many waiting pods as can fit": {waiting: []corev1.Pod{pod("a", "1x", 4000), pod("b", "1x", 4000)}, want: 4000},
	} {
		if got := Room(&self, node, append(test.bound, self), test.waiting); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
	dedicated := node.DeepCopy()
	dedicated.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	cordoned := node.DeepCopy()
	cordoned.Spec.Unschedulable = true
	tolerant := pod("b", "1x", 2000)
	tolerant.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for _, closed := range []*corev1.Node{dedicated, cordoned} {
		if got := Room(&self, closed, []corev1.Pod{self}, []corev1.Pod{pod("a", "1x", 5000), tolerant}); got != 6000 {
			t.Errorf("on a node with %+v, only the pod that tolerates it should count, but the room is %d", closed.Spec, got)
		}
	}
	self.Spec.Priority = new(int32(criticalPriority))
	if got := Room(&self, node, nil, nil); got != 0 {
		t.Errorf("a critical pod, for whose resize the kubelet evicts, has room for %d", got)
	}
}

func TestARegrantCanBeEndedAfterEitherWrite(t *testing.T) {
	pod := asking("3x", container("app", 500, 1000))
	apply(t, pod, Limits{Admits: admitAll})
	record, _ := Recorded(pod)
	resized := pod.DeepCopy()
	record.Regrant(resized, Limits{MaxCPU: 1200, Admits: admitAll})
	for want, pod := range map[cpu]*corev1.Pod{{1500, 3000}: pod, {1199, 1200}: resized} {
		record.WriteTo(pod)
		_, starting := Starting(pod, time.Time{})
		got, ended := cpuOf(pod.Spec.Containers[0].Resources), cpuOf(Unboosted(pod).Spec.Containers[0].Resources)
		if got != want || ended != (cpu{500, 1000}) || !starting {
			t.Errorf("%v, which should be %v, ends at %v (starting: %t)", got, want, ended, starting)
		}
	}
}

func TestTheLastReleasesRecordIsUndone(t *testing.T) {
	pod := annotated(asking("3x", container("app", 1500, 3000)), AnnotationApplied, `{"cpu":{"app":"1500m/3"},"duration":"0s","timeout":"10m0s"}`)
	annotated(pod, v1alpha1.AnnotationOriginalResources, `{"app":{"limits":{"cpu":"1"},"requests":{"cpu":"500m"}}}`)
	if got := cpuOf(Unboosted(pod).Spec.Containers[0].Resources); got != (cpu{500, 1000}) {
		t.Errorf("it ends at %v", got)
	}
}
