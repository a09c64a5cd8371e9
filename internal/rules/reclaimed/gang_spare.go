package reclaimed

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

// An agent sees only its own node, so two could each take a gang's one spare member for theirs. An agent therefore says
// when it evicts a pod as a spare member, and the controller's webhook lets only as many go as the gang can spare.
const (
	// AnnotationSpareMember on an Eviction asks that it be refused if it would break the pod's gang.
	AnnotationSpareMember = "gleaner.dev/spare-member"
	// CauseNoSpareMember is the cause of that refusal.
	CauseNoSpareMember metav1.CauseType = "NoSpareMember"
	// AnnotationSparedAt on a pod is when such an eviction was let through.
	AnnotationSparedAt = "gleaner.dev/spared-at"

	// sparedFor is how long such a pod counts as gone. By then it is terminating, or a disruption budget has kept it.
	sparedFor = 15 * time.Second
)

// CanSpare reports whether a gang stays whole without one of its pods, and without those that were spared just before.
func CanSpare(group *podgroup.PodGroup, members []*corev1.Pod, victim *corev1.Pod, now time.Time) bool {
	staying := slices.DeleteFunc(slices.Clone(members), func(pod *corev1.Pod) bool {
		spared, err := time.Parse(time.RFC3339, pod.Annotations[AnnotationSparedAt])
		return pod.UID == victim.UID || err == nil && now.Sub(spared).Abs() < sparedFor
	})
	return Spare(PresentRun(group, staying).Group) >= 0
}
