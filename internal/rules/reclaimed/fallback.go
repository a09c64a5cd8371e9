package reclaimed

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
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
	// A gang's member stays with Gleaner's scheduler.
	handedOver := pod.Spec.SchedulerName == corev1.DefaultSchedulerName || GangName(pod) != ""
	return pod.Labels[v1alpha1.LabelFellBack] == "true" && handedOver && !Is(pod)
}

// AnnotationFallbackKey has the FallbackKey of a pod as it came to admission, since later webhooks may change the pod.
const AnnotationFallbackKey = "gleaner.dev/fallback-key"

// FallbackKey stands for the work that a pod does, so that a fallback goes to its replacement and not to its owner's next step.
// Commands and variables are left out, since they often name the attempt.
func FallbackKey(pod *corev1.Pod) string {
	hash := fnv.New64a()
	fmt.Fprintln(hash, pod.Annotations[batchv1.JobCompletionIndexAnnotation], pod.Labels[appsv1.PodIndexLabel], GangName(pod))
	for container := range Containers(pod) {
		fmt.Fprintln(hash, container.Name, container.Image, FromList(container.Resources.Requests), ContainerRequests(container))
	}
	return strconv.FormatUint(hash.Sum64(), 36)
}

// RemovalUsesRetries reports whether the Job can have a pod that CarriesRetries, and would count its removal as a failure.
func RemovalUsesRetries(job *batchv1.JobSpec) bool {
	return ptr.Deref(job.BackoffLimitPerIndex, 0) > 0 && !IgnoresDisruptions(job)
}

// IgnoresDisruptions reports whether an eviction costs the Job no retry.
func IgnoresDisruptions(job *batchv1.JobSpec) bool {
	rules := ptr.Deref(job.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules
	// The first rule that matches decides.
	at := slices.IndexFunc(rules, matchesDisruption)
	return at >= 0 && rules[at].Action == batchv1.PodFailurePolicyActionIgnore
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
	EventVacated      = "EvictedForAutoscaler"
)

// EventDrained is the reason of the event that kubectl gleaner drain leaves on a pod.
const EventDrained = "Drained"
