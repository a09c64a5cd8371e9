package reclaimed

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestDeadlineOf(t *testing.T) {
	created := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	now := created.Add(time.Hour)
	pod := func(after string, edits ...func(*corev1.Pod)) *corev1.Pod {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: "p", Generation: 1, CreationTimestamp: metav1.NewTime(created),
			Annotations: map[string]string{v1alpha1.AnnotationFallbackAfter: after}, OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}},
		}}
		p.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{v1alpha1.ResourceMilliCPU: resource.MustParse("1")}}}}
		for _, edit := range edits {
			edit(p)
		}
		return p
	}
	gated := func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} }
	lifted := func(p *corev1.Pod) { p.Generation = 2 }
	seen := func(after time.Duration) func(*corev1.Pod) {
		return func(p *corev1.Pod) { p.Annotations[AnnotationWaitingSince] = created.Add(after).Format(time.RFC3339) }
	}
	nominated := func(p *corev1.Pod) { p.Status.NominatedNodeName = "a" }
	bound := func(p *corev1.Pod) { p.Spec.NodeName = "a" }
	native := func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{} }
	for name, test := range map[string]struct {
		pods     []*corev1.Pod
		minutes  float64 // from the creation, or 0 for no deadline
		obstacle string
	}{
		"a lone pod":                        {[]*corev1.Pod{pod("10m")}, 10, ""},
		"one with none":                     {[]*corev1.Pod{pod("")}, 0, ""},
		"one that is placed":                {[]*corev1.Pod{pod("10m", bound)}, 0, ""},
		"one whose gate was just lifted":    {[]*corev1.Pod{pod("10m", lifted)}, 70, ""},
		"one whose gate was lifted earlier": {[]*corev1.Pod{pod("10m", lifted, seen(30*time.Minute))}, 40, ""},
		"one with another pod's time":       {[]*corev1.Pod{pod("10m", lifted, seen(-time.Hour))}, 70, ""},
		"a gang goes by its latest":         {[]*corev1.Pod{pod("10m"), pod("20m"), pod("30m", bound)}, 20, ""},
		"a gang with a gated member":        {[]*corev1.Pod{pod("10m"), pod("10m", gated)}, 0, ""},
		"a gang with a nominated member":    {[]*corev1.Pod{pod("10m", nominated), pod("10m")}, 70, ""},
		"a gang with a patient member":      {[]*corev1.Pod{pod("10m"), pod("")}, 10, "has no deadline"},
		"a member of a native gang":         {[]*corev1.Pod{pod("10m", native)}, 10, "one priority"},
	} {
		var want time.Time
		if test.minutes > 0 {
			want = created.Add(time.Duration(test.minutes) * time.Minute)
		}
		got := DeadlineOf(now, test.pods...)
		if !got.At.Equal(want) || !strings.Contains(got.Obstacle, test.obstacle) || (got.Obstacle == "") != (test.obstacle == "") {
			t.Errorf("%s: got %+v, want %v and %q", name, got, want, test.obstacle)
		}
	}
}
