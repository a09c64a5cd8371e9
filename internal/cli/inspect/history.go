package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// history is one pod's events, the latest first.
type history struct {
	now    time.Time
	events []corev1.Event
}

// readHistory reads the events of the pod with this UID or, without one, of the last pod that had the name.
func readHistory(ctx context.Context, c client.Reader, now time.Time, key client.ObjectKey, uid types.UID) (history, error) {
	var list corev1.EventList
	err := c.List(ctx, &list, client.InNamespace(key.Namespace), client.MatchingFields{"involvedObject.kind": "Pod", "involvedObject.name": key.Name})
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return lastSeen(&b).Compare(lastSeen(&a)) })
	if uid == "" && len(list.Items) > 0 {
		uid = list.Items[0].InvolvedObject.UID
	}
	return history{now, slices.DeleteFunc(list.Items, func(event corev1.Event) bool { return cmp.Or(event.InvolvedObject.UID, uid) != uid })}, err
}

func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

func (h history) latest(reason string) *corev1.Event {
	if i := slices.IndexFunc(h.events, func(event corev1.Event) bool { return event.Reason == reason }); i >= 0 {
		return &h.events[i]
	}
	return nil
}

// explainEviction reports whether the pod was evicted. The pod is empty if it is gone.
func (h history) explainEviction(e *PodExplanation, pod *corev1.Pod) bool {
	if pod.UID != "" && pod.DeletionTimestamp == nil && !reclaimed.Finished(pod) {
		return false
	}
	for _, end := range endings {
		if event := h.latest(end.reason); event != nil {
			told := endingOf(event)
			e.conclude("Evicted", "%s, %s ago.", told.what, Age(h.now, lastSeen(event)))
			e.detail("%s: %s", event.Reason, event.Message)
			e.advise(told.advice)
			return true
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			e.conclude("Evicted", "was evicted, and no event of Gleaner's agent says why: it may have been drained.")
			e.detail("%s: %s", condition.Reason, condition.Message)
			return true
		}
	}
	return false
}

// explainTroubles adds what has gone wrong without ending the pod.
func (h history) explainTroubles(e *PodExplanation, pod *corev1.Pod) {
	for _, reason := range []string{v1alpha1.EventKilledForMemory, v1alpha1.EventSuppressed, v1alpha1.EventEvictionRefused, v1alpha1.EventInvalidAnnotation} {
		if event := h.latest(reason); event != nil && e.State != "Evicted" {
			e.detail("%s, %s ago: %s", reason, Age(h.now, lastSeen(event)), event.Message)
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			e.detail("Container %s is waiting: %s %s", status.Name, waiting.Reason, waiting.Message)
		}
		if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil && ended.Reason == "OOMKilled" {
			e.detail("Container %s was OOMKilled %s ago.", status.Name, Age(h.now, ended.FinishedAt.Time))
			e.advise("raise the container's memory request and limit")
		}
	}
}
