package report

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Protections say what each lever is doing.
type Protections struct {
	CPU, Memory, Disk, PageCache, Network v1alpha1.Protection
}

// List returns them in a report's order.
func (p *Protections) List() [5]v1alpha1.Protection {
	return [...]v1alpha1.Protection{p.CPU, p.Memory, p.Disk, p.PageCache, p.Network}
}

// protectionState is one state of a protection. The first that holds is the one reported, and Ready if none does.
type protectionState struct {
	holds           bool
	state           string
	reason, message string
	heldPods        []types.UID
}

func off(enabled *bool, setting string) protectionState {
	return protectionState{holds: !*enabled, state: v1alpha1.ProtectionOff, reason: v1alpha1.ReasonDisabled, message: setting + " is false"}
}

func fault(reason string, err error) protectionState {
	return protectionState{holds: err != nil, state: v1alpha1.ProtectionUnavailable, reason: reason, message: truncated(err)}
}

func limiting(reason string, effect cuts.Effect) protectionState {
	return protectionState{holds: effect.Limiting, state: v1alpha1.ProtectionLimiting, reason: reason, message: effect.Message, heldPods: effect.HeldPods}
}

func (h *Health) protections(now time.Time, s *lending.Sample, p *lending.Policy, f *Facts, enforceError error) Protections {
	const stalled = "OnlinePodsStalled"
	protect := &p.Settings.Protect
	notEnforcing := fault(v1alpha1.ReasonNotEnforcing, enforceError)
	throttled := h.throttled.Update(now, f.Throttled, 0, smooth.LimitingFor)
	shortOfMemory := h.shortOfMemory.Update(now, len(s.Reclaimed) > 0 && f.ReclaimingCache, 0, smooth.LimitingFor)

	all := Protections{
		CPU: first(v1alpha1.ProtectionCPU,
			fault(v1alpha1.ReasonNotMeasured, s.CPUError),
			notEnforcing,
			limiting(stalled, f.Cuts.CPU),
			limiting("QuotaReached", cuts.Effect{Limiting: throttled, Message: "reclaimed pods use all of their CPU quota"})),
		Memory: first(v1alpha1.ProtectionMemory,
			fault(v1alpha1.ReasonNotMeasured, s.MemoryError),
			notEnforcing,
			limiting(v1alpha1.ReasonMemoryPressure, cuts.Effect{Limiting: shortOfMemory, Message: "memory is being taken back"})),
		Disk: first(v1alpha1.ProtectionDisk,
			off(protect.Disk, "protect.disk"),
			fault(v1alpha1.ReasonNotMeasured, s.DiskError),
			notEnforcing,
			limiting(stalled, f.Cuts.Disk)),
		PageCache: first(v1alpha1.ProtectionPageCache,
			off(protect.PageCache, "protect.pageCache"),
			fault(v1alpha1.ReasonNotMeasured, cmp.Or(s.CacheError, s.MemoryError)),
			notEnforcing,
			limiting("BoundReached", f.Cuts.PageCache)),
		Network: first(v1alpha1.ProtectionNetwork,
			off(protect.Network, "protect.network"),
			fault(v1alpha1.ReasonNotMeasured, cmp.Or(s.Uplink.Error, f.Cuts.NetworkBlind)),
			fault(v1alpha1.ReasonNotEnforcing, s.Uplink.LimitError),
			limiting("UplinkFull", f.Cuts.Network)),
	}
	describeHold(now, p, &all.CPU)
	return all
}

func first(resource string, states ...protectionState) v1alpha1.Protection {
	for _, s := range states {
		if s.holds {
			return v1alpha1.Protection{Resource: resource, State: s.state, Reason: s.reason, Message: s.message, HeldPods: s.heldPods}
		}
	}
	return v1alpha1.Protection{Resource: resource, State: v1alpha1.ProtectionReady}
}

// describeHold speaks of a hold, and of one that is refused, in the CPU's protection.
func describeHold(now time.Time, p *lending.Policy, cpu *v1alpha1.Protection) {
	switch {
	case cpu.State != v1alpha1.ProtectionReady && cpu.State != v1alpha1.ProtectionLimiting:
	case p.Held(now):
		cpu.State, cpu.Reason = v1alpha1.ProtectionLimiting, v1alpha1.ReasonHeld
		cpu.Message = "a trial holds reclaimed pods to a tenth of their budgets until " + p.HeldUntil.UTC().Format(time.RFC3339)
	case p.BadHold != nil || p.HeldUntil.After(now):
		cpu.Reason = "InvalidHold"
		cpu.Message = fmt.Sprintf("%s is ignored: it must be an RFC 3339 time at most %.0f minutes ahead", v1alpha1.AnnotationHeldUntil, lending.LongestHold.Minutes())
	}
}
