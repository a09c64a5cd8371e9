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

// Conditions are a report's conditions, without their times. Lending comes first.
type Conditions [4]metav1.Condition

func (h *health) conditions(now time.Time, s *Sample, p *Policy, memoryFull, recovering bool) Conditions {
	memoryFull = h.memoryFull.update(now, memoryFull, 0, pressureHold)
	memoryStall := h.memoryStall.update(now, s.MemoryStall > memoryStallLimit, pressureHold, pressureHold)
	ioStall := h.ioStall.update(now, s.IOStall > ioStallLimit, pressureHold, pressureHold)
	var enforceError error
	if h.notEnforcing.update(now, s.EnforceError != nil, enforceHold, 0) {
		enforceError = s.EnforceError
	}

	lending := metav1.Condition{Type: v1alpha1.ConditionLending, Status: metav1.ConditionFalse}
	switch {
	case p.Paused:
		lending.Reason, lending.Message = v1alpha1.ReasonPaused, "paused by spec.paused or the node's "+v1alpha1.AnnotationPaused+" annotation"
	case p.Missing:
		lending.Reason, lending.Message = v1alpha1.ReasonNoPolicy, "there is no valid ReclaimPolicy named "+v1alpha1.PolicyName
	case !*p.Settings.EnableReclaim:
		lending.Reason, lending.Message = v1alpha1.ReasonDisabled, "enableReclaim is false"
	case s.CPUError != nil:
		lending.Reason, lending.Message = v1alpha1.ReasonNotMeasured, truncated(s.CPUError)
	case *p.Settings.DryRun:
		lending.Reason, lending.Message = v1alpha1.ReasonDryRun, "dryRun is true; status.cpu.offer and status.memory.offer say what would be offered"
	case enforceError != nil:
		lending.Reason, lending.Message = v1alpha1.ReasonNotEnforcing, truncated(enforceError)
	case memoryFull:
		lending.Reason, lending.Message = v1alpha1.ReasonMemoryPressure, "memory use has passed the lower eviction mark"
	case memoryStall:
		lending.Reason, lending.Message = v1alpha1.ReasonMemoryPressure, "online pods are stalled on memory"
	case ioStall:
		lending.Reason, lending.Message = v1alpha1.ReasonIOPressure, "online pods are stalled on I/O"
	case recovering:
		lending.Reason, lending.Message = v1alpha1.ReasonRecovering, "the node had to evict reclaimed pods"
	default:
		lending.Status, lending.Reason = metav1.ConditionTrue, v1alpha1.ReasonLending
	}
	return Conditions{
		lending,
		condition(v1alpha1.ConditionMeasured, v1alpha1.ReasonNotMeasured, cmp.Or(s.CPUError, s.MemoryError)),
		condition(v1alpha1.ConditionEnforcing, v1alpha1.ReasonNotEnforcing, enforceError),
		condition(v1alpha1.ConditionPolicyValid, v1alpha1.ReasonInvalidPolicy, p.Invalid),
	}
}

func condition(kind, faultReason string, fault error) metav1.Condition {
	if fault == nil {
		return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind}
	}
	return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: faultReason, Message: truncated(fault)}
}

// truncated is there because the API server refuses a whole report for one long message.
func truncated(fault error) string {
	return fmt.Sprintf("%.1024s", fault)
}
