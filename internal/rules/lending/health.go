package lending

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Online pods suffer when they are stalled for these shares of the time.
	memoryStallLimit = 0.10
	ioStallLimit     = 0.30
	// pressureHold is how long a stall must last to stop Lending, and how long any pressure must be gone to resume it.
	pressureHold = 30 * time.Second
	// A single failed write, such as to a cgroup that is going away, is no reason to stop.
	enforceHold = 5 * time.Second
)

// health decides whether a node is Lending.
type health struct {
	memoryFull, memoryStall, ioStall, notEnforcing latch
}

// guard is one reason to stop lending. The first that holds is the one reported.
type guard struct {
	holds           bool
	reason, message string
}

// Conditions are a report's conditions, without their times. Lending comes first.
type Conditions [4]metav1.Condition

func (h *health) conditions(now time.Time, s *Sample, p *Policy, cuts *cuts, memoryFull, recovering bool) Conditions {
	memoryFull = h.memoryFull.update(now, memoryFull, 0, pressureHold)
	// A stall counts if reclaimed pods add to it in spite of their limits. Where they have none, it counts if there are any.
	cacheToBlame := len(s.Reclaimed) > 0 && (!s.protectsCache(p) || s.crowded())
	diskToBlame := len(s.Reclaimed) > 0 && (!s.protectsDisk(p) || cuts.disk.failing())
	memoryStall := h.memoryStall.update(now, cacheToBlame && s.MemoryStall > memoryStallLimit, pressureHold, pressureHold)
	ioStall := h.ioStall.update(now, diskToBlame && s.IOStall > ioStallLimit, pressureHold, pressureHold)
	var enforceError error
	if h.notEnforcing.update(now, s.EnforceError != nil, enforceHold, 0) {
		enforceError = s.EnforceError
	}

	lending := metav1.Condition{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonLending}
	for _, g := range []guard{
		{p.Draining, v1alpha1.ReasonDraining, "drained by kubectl gleaner drain; kubectl gleaner resume ends that"},
		{p.Paused, v1alpha1.ReasonPaused, "paused by spec.paused or the node's " + v1alpha1.AnnotationPaused + " annotation"},
		{p.Missing, v1alpha1.ReasonNoPolicy, "there is no valid ReclaimPolicy named " + v1alpha1.PolicyName},
		{!*p.Settings.EnableReclaim, v1alpha1.ReasonDisabled, "enableReclaim is false"},
		{s.CPUError != nil, v1alpha1.ReasonNotMeasured, truncated(s.CPUError)},
		{*p.Settings.DryRun, v1alpha1.ReasonDryRun, "dryRun is true; status.cpu.offer and status.memory.offer say what would be offered"},
		{enforceError != nil, v1alpha1.ReasonNotEnforcing, truncated(enforceError)},
		{memoryFull, v1alpha1.ReasonMemoryPressure, "memory use has passed the lower eviction mark"},
		{memoryStall, v1alpha1.ReasonMemoryPressure, "online pods are stalled on memory"},
		{ioStall, v1alpha1.ReasonIOPressure, "online pods are stalled on I/O"},
		{recovering, v1alpha1.ReasonRecovering, "the node had to evict reclaimed pods"},
	} {
		if g.holds {
			lending.Status, lending.Reason, lending.Message = metav1.ConditionFalse, g.reason, g.message
			break
		}
	}
	return Conditions{
		lending,
		condition(v1alpha1.ConditionMeasured, v1alpha1.ReasonNotMeasured, cmp.Or(s.CPUError, s.MemoryError)),
		condition(v1alpha1.ConditionEnforcing, v1alpha1.ReasonNotEnforcing, enforceError),
		condition(v1alpha1.ConditionPolicyValid, v1alpha1.ReasonInvalidPolicy, p.Invalid),
	}
}

func condition(kind, faultReason string, err error) metav1.Condition {
	if err == nil {
		return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind}
	}
	return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: faultReason, Message: truncated(err)}
}

// truncated is there because the API server refuses a whole report for one long message.
func truncated(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.1024s", err)
}
