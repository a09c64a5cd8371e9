package reclaimed

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

func TestCanSpare(t *testing.T) {
	now := time.Unix(1e9, 0)
	spared := func(ago time.Duration) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{AnnotationSparedAt: now.Add(-ago).Format(time.RFC3339)}
		}
	}
	for name, c := range map[string]struct {
		change func(third *corev1.Pod)
		want   bool
	}{
		"the other two run":           {func(*corev1.Pod) {}, true},
		"one has succeeded":           {func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }, true},
		"one has yet to start":        {func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodPending }, false},
		"one is terminating":          {func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: now} }, false},
		"one has just been spared":    {spared(time.Second), false},
		"one was spared, and is kept": {spared(time.Minute), true},
	} {
		members := []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "a"}}, {ObjectMeta: metav1.ObjectMeta{UID: "b"}}, {ObjectMeta: metav1.ObjectMeta{UID: "c"}}}
		for _, pod := range members {
			pod.Spec.NodeName, pod.Status.Phase = "node", corev1.PodRunning
		}
		c.change(members[2])
		if got := CanSpare(&podgroup.PodGroup{Spec: podgroup.PodGroupSpec{MinMember: 2}}, members, members[0], now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
