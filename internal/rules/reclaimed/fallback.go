package reclaimed

import (
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// FallbackAfter reads from a pod's annotations how long it may wait for a node. It is zero if there is no deadline.
func FallbackAfter(annotations map[string]string) (time.Duration, error) {
	text, stated := annotations[v1alpha1.AnnotationFallbackAfter]
	if !stated {
		return 0, nil
	}
	after, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil || after <= 0 {
		return 0, fmt.Errorf(`%s must be a duration above zero, such as "30m" or "2h", not %.40q`, v1alpha1.AnnotationFallbackAfter, text)
	}
	return after, nil
}

// FellBack reports whether admission has made the pod an ordinary one, in place of one that passed its deadline.
func FellBack(pod *corev1.Pod) bool {
	return pod.Labels[v1alpha1.LabelFellBack] == "true" && pod.Spec.SchedulerName == corev1.DefaultSchedulerName && !Is(pod)
}

// RemovalFails reports whether the Job would fail if each of its pods were removed at its deadline.
func RemovalFails(job *batchv1.JobSpec) bool {
	if job.PodFailurePolicy != nil {
		rules := job.PodFailurePolicy.Rules
		// The first rule that matches decides.
		if at := slices.IndexFunc(rules, matchesDisruption); at >= 0 && rules[at].Action != batchv1.PodFailurePolicyActionCount {
			return rules[at].Action != batchv1.PodFailurePolicyActionIgnore
		}
	}
	pods := ptr.Deref(job.Completions, ptr.Deref(job.Parallelism, 1))
	const defaultBackoffLimit = 6
	return ptr.Deref(job.BackoffLimitPerIndex, 1) == 0 || job.BackoffLimitPerIndex == nil && ptr.Deref(job.BackoffLimit, defaultBackoffLimit) < pods
}

func matchesDisruption(rule batchv1.PodFailurePolicyRule) bool {
	return slices.ContainsFunc(rule.OnPodConditions, func(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
		return pattern.Type == corev1.DisruptionTarget && (pattern.Status == "" || pattern.Status == corev1.ConditionTrue)
	})
}

// Reasons of the events that the controller leaves on a pod that it removes.
const (
	EventFellBack     = "FellBack"
	EventGangReleased = "GangReleased"
)

// EventDrained is the reason of the event that kubectl gleaner drain leaves on a pod.
const EventDrained = "Drained"
