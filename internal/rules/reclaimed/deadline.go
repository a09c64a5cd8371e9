package reclaimed

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// AnnotationWaitingSince is when the controller first saw the pod without its scheduling gates. Kubernetes records no such time.
	AnnotationWaitingSince = "gleaner.dev/waiting-since"
	// nominationLife ends the wait for a node that a scheduler has reserved and then, being down, never bound.
	nominationLife = time.Hour
)

// Deadline is when ordinary pods replace a lone pod, or all the members of a gang that wait.
type Deadline struct {
	// At is zero if no deadline is running.
	At time.Time
	// Gated means that it will begin to run when a scheduling gate is lifted.
	Gated bool
	// Nominated means that room is reserved for one of the pods, which puts it off.
	Nominated bool
	// Obstacle says why the pods will stay all the same. It is empty if they will go.
	Obstacle string
}

// Passed reports whether the deadline is running, and has come.
func (d Deadline) Passed(now time.Time) bool { return !d.At.IsZero() && !now.Before(d.At) }

// Waits reports whether a pod is still to be given a node.
func Waits(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !Finished(pod)
}

// WaitingForLentRoom picks the pods that a deadline can remove.
func WaitingForLentRoom(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !Waits(pod) || !Is(pod) })
}

// DeadlineOf takes a lone pod or the members of a gang. A gang falls back whole, so its deadline is its members' latest.
func DeadlineOf(now time.Time, pods ...*corev1.Pod) (d Deadline) {
	for _, pod := range WaitingForLentRoom(pods) {
		after, _ := FallbackAfter(pod.Annotations)
		since, known := WaitingSince(pod)
		if !known {
			since = now
		}
		if at := since.Add(after); after > 0 && at.After(d.At) {
			d.At = at
		}
		d.Gated = d.Gated || len(pod.Spec.SchedulingGates) > 0
		d.Nominated = d.Nominated || pod.Status.NominatedNodeName != ""
		if obstacle := obstacleOf(pod, after); obstacle != "" {
			d.Obstacle = obstacle
		}
	}
	switch {
	case d.At.IsZero():
		return Deadline{}
	case d.Gated:
		d.At = time.Time{}
	case d.Nominated:
		d.At = d.At.Add(nominationLife)
	}
	return d
}

func obstacleOf(pod *corev1.Pod, after time.Duration) string {
	switch {
	case metav1.GetControllerOfNoCopy(pod) == nil:
		return "pod " + pod.Name + " has no owner that would replace it"
	case pod.Spec.SchedulingGroup != nil:
		return "the members of Kubernetes' own PodGroup must all have one priority, and a replacement would have another"
	case after == 0:
		return "its gang falls back only as a whole, and pod " + pod.Name + " has no deadline"
	default:
		return ""
	}
}

// WaitingSince returns the time from which a pod's deadline counts. Lifting a gate changes a pod's spec, and so its generation.
// Such a pod's time is not known until it has AnnotationWaitingSince.
func WaitingSince(pod *corev1.Pod) (since time.Time, known bool) {
	if pod.Generation <= 1 {
		return pod.CreationTimestamp.Time, true
	}
	since, err := time.Parse(time.RFC3339, pod.Annotations[AnnotationWaitingSince])
	// An earlier time was copied from another pod.
	return since, err == nil && !since.Before(pod.CreationTimestamp.Time)
}

// CarriesRetries reports whether the pod holds the only count of its index's failures. Its Job must then count its removal,
// or an index that always fails would be retried for ever.
func CarriesRetries(pod *corev1.Pod) bool {
	count := pod.Annotations[batchv1.JobIndexFailureCountAnnotation]
	return count != "" && count != "0"
}
