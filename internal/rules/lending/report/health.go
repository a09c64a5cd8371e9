package report

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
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

// Health decides whether a node is Lending, and what its protections say. The zero one has seen nothing wrong.
type Health struct {
	memoryFull, memoryStall, ioStall, notEnforcing smooth.Latch
	throttled, shortOfMemory                       smooth.Latch
}

// Facts are what the rest of a decision has found.
type Facts struct {
	Cuts cuts.Status
	// Throttled is whether any reclaimed pod uses all of its CPU quota.
	Throttled bool
	// ReclaimingCache is whether their page cache is being taken back.
	ReclaimingCache bool
	// MemoryFull is whether use has passed the lower eviction mark.
	MemoryFull bool
	// Recovering is whether a pod had to go lately.
	Recovering bool
}

// Conditions are a report's conditions, without their times.
type Conditions struct {
	Lending, Measured, Enforcing, PolicyValid metav1.Condition
}

// List returns them in a report's order.
func (c *Conditions) List() [4]metav1.Condition {
	return [...]metav1.Condition{c.Lending, c.Measured, c.Enforcing, c.PolicyValid}
}

// guard is one reason to stop lending. The first that holds is the one reported.
type guard struct {
	holds           bool
	reason, message string
}

// Describe takes the next sample. Call it once for each decision.
func (h *Health) Describe(now time.Time, s *lending.Sample, p *lending.Policy, f *Facts) (Conditions, Protections) {
	var enforceError error
	if h.notEnforcing.Update(now, s.EnforceError != nil, enforceHold, 0) {
		enforceError = s.EnforceError
	}
	conditions := Conditions{
		Lending:     h.lendingCondition(now, s, p, f, enforceError),
		Measured:    condition(v1alpha1.ConditionMeasured, v1alpha1.ReasonNotMeasured, cmp.Or(s.CPUError, s.MemoryError)),
		Enforcing:   condition(v1alpha1.ConditionEnforcing, v1alpha1.ReasonNotEnforcing, enforceError),
		PolicyValid: condition(v1alpha1.ConditionPolicyValid, v1alpha1.ReasonInvalidPolicy, p.Invalid),
	}
	return conditions, h.protections(now, s, p, f, enforceError)
}

func (h *Health) lendingCondition(now time.Time, s *lending.Sample, p *lending.Policy, f *Facts, enforceError error) metav1.Condition {
	memoryFull := h.memoryFull.Update(now, f.MemoryFull, 0, pressureHold)
	memoryStall := h.memoryStall.Update(now, f.Cuts.CacheToBlame && s.MemoryStall > memoryStallLimit, pressureHold, pressureHold)
	ioStall := h.ioStall.Update(now, f.Cuts.DiskToBlame && s.IOStall > ioStallLimit, pressureHold, pressureHold)
	for _, g := range []guard{
		{p.Draining, v1alpha1.ReasonDraining, "drained by kubectl gleaner drain; kubectl gleaner resume ends that"},
		{p.Paused, v1alpha1.ReasonPaused, "paused by spec.paused or the node's " + v1alpha1.AnnotationPaused + " annotation"},
		{p.Missing, v1alpha1.ReasonNoPolicy, "there is no valid ReclaimPolicy named " + v1alpha1.PolicyName},
		{!*p.Settings.EnableReclaim, v1alpha1.ReasonDisabled, "enableReclaim is false"},
		{s.CPUError != nil, v1alpha1.ReasonNotMeasured, truncated(s.CPUError)},
		{*p.Settings.DryRun, v1alpha1.ReasonDryRun, "dryRun is true; status.cpu.offer and status.memory.offer say what would be offered"},
		{enforceError != nil, v1alpha1.ReasonNotEnforcing, truncated(enforceError)},
		{p.Resting != "", v1alpha1.ReasonResting, p.Resting},
		{memoryFull, v1alpha1.ReasonMemoryPressure, "memory use has passed the lower eviction mark"},
		{memoryStall, v1alpha1.ReasonMemoryPressure, "online pods are stalled on memory"},
		{ioStall, v1alpha1.ReasonIOPressure, "online pods are stalled on I/O"},
		{f.Recovering, v1alpha1.ReasonRecovering, "the node had to evict reclaimed pods"},
	} {
		if g.holds {
			return metav1.Condition{Type: v1alpha1.ConditionLending, Status: metav1.ConditionFalse, Reason: g.reason, Message: g.message}
		}
	}
	return metav1.Condition{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonLending}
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
