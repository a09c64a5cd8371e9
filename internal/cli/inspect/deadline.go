package inspect

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// explainDeadline takes a waiting pod, and the pods with which it would fall back, itself included.
func explainDeadline(e *PodExplanation, pod *corev1.Pod, together []*corev1.Pod, now time.Time) {
	if _, err := reclaimed.FallbackAfter(pod.Annotations); err != nil {
		e.detail("It has no deadline: %v.", err)
		return
	}
	switch deadline := reclaimed.DeadlineOf(now, together...); {
	case deadline == reclaimed.Deadline{}:
		return
	case deadline.Obstacle != "":
		e.detail("Its %s has no effect, since %s.", v1alpha1.AnnotationFallbackAfter, deadline.Obstacle)
		return
	case deadline.Gated:
		e.detail("Its deadline does not count the time behind a scheduling gate, its own or that of another member of its gang.")
	case deadline.Nominated:
		e.detail("Room is reserved for it or its gang, so it stays past its deadline.")
	default:
		e.detail("If it is still waiting in %s, an ordinary pod replaces it.", Age(deadline.At, now))
	}
	if reclaimed.CarriesRetries(pod) {
		e.detail("Its index has failed before, so its Job will count that removal, and wait from 20 s to 10 minutes before it makes the replacement.")
	}
}
