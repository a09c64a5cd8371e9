package inspect

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ending is what the event with a reason says has ended a pod.
type ending struct{ reason, what, advice string }

const (
	higherPriority = "give it a higher priority, such as class " + v1alpha1.PriorityClassReclaimedHigh
	// Without a cause in the event, nothing says that the pod was at fault.
	memoryAdvice = "compare what the pod held with what it is lent: those above that go first, and then the lowest priority"
)

// endings are in the order in which they tell most.
var endings = [...]ending{
	{reclaimed.EventFellBack, "was removed because it found no room before its deadline", "look for its replacement, which has the label " + v1alpha1.LabelFellBack},
	{reclaimed.EventGangReleased, "was evicted because its gang stayed below its minMember", "see why the gang's missing member was not replaced, or lower its minMember"},
	{v1alpha1.EventKilledForMemory, "was killed because its node was about to run out of memory", memoryAdvice},
	{v1alpha1.EventEvictedForMemory, "was evicted because its node's memory use passed memoryEvictPercent", memoryAdvice},
	{
		v1alpha1.EventEvictedForSuppression, "was evicted because it was suppressed past its tolerance for too long",
		"raise its " + v1alpha1.AnnotationSuppressionTolerance + ", or the policy's maxSuppressionToleranceRate or minSuppressionToleranceDuration",
	},
	{reclaimed.EventVacated, "was evicted so that Karpenter could remove its node", "let its owner start it again on another node"},
	{reclaimed.EventDrained, "was evicted by kubectl gleaner drain", "let its owner start it again; an administrator has stopped lending there"},
	{"Preempted", "was preempted by a pod of higher priority, or for another team's share", higherPriority},
	{"Evicted", "was evicted by the kubelet, not by Gleaner", "read the node's conditions and events"},
}

// endingOf returns nil for an event that has ended no pod.
func endingOf(event *corev1.Event) *ending {
	at := slices.IndexFunc(endings[:], func(end ending) bool { return end.reason == event.Reason })
	if at < 0 || event.InvolvedObject.Kind != "Pod" {
		return nil
	}
	end := endings[at]
	switch evictions.CauseIn(event.Message) {
	case evictions.PastOwnLimit:
		end.what, end.advice = "was evicted because it held more than its own memory limit", "raise the pod's memory limit"
	case evictions.OwnGrowth, evictions.AboveRequest:
		end.advice = "request the memory that the pod really uses: those above their requests go first"
	case evictions.AboveLoan:
		end.advice = "let its owner start it again: it was lent what its workload had used before, and the next pod is lent more"
	case evictions.OthersNeed:
		end.advice = "let its owner start it again: its requests are not at fault. To have other reclaimed pods go first, " + higherPriority
	}
	return &end
}
