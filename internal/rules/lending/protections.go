package lending

import (
	"cmp"
	"time"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// limitingFor keeps a protection's state from changing, and a report from being written, with every burst.
const limitingFor = time.Minute

// Protections are a report's, in a fixed order.
type Protections [5]v1alpha1.Protection

// protections says what each lever is doing.
type protections struct {
	cpu, memory latch
}

// protectionState is one state of a protection. The first that holds is the one reported, and Ready if none does.
type protectionState struct {
	state string
	guard
}

const off, unavailable, limiting = v1alpha1.ProtectionOff, v1alpha1.ProtectionUnavailable, v1alpha1.ProtectionLimiting

func fault(reason string, err error) protectionState {
	return protectionState{unavailable, guard{err != nil, reason, truncated(err)}}
}

func (ps *protections) describe(now time.Time, s *Sample, p *Policy, d *Decision, cuts *cuts, shaper *shaper, throttled bool) Protections {
	const stalled = "OnlinePodsStalled"
	enforcing := d.Outlook.Conditions[2]
	notEnforcing := protectionState{unavailable, guard{enforcing.Reason == v1alpha1.ReasonNotEnforcing, enforcing.Reason, enforcing.Message}}
	shortOfMemory := len(s.Reclaimed) > 0 && d.ReclaimCache > 0

	all := Protections{
		first(v1alpha1.ProtectionCPU, fault(v1alpha1.ReasonNotMeasured, s.CPUError), notEnforcing,
			protectionState{limiting, guard{cuts.cpu.kept(), stalled, "online pods waited for a CPU, so the budget is lower than what they leave"}},
			protectionState{limiting, guard{ps.cpu.update(now, throttled, 0, limitingFor), "QuotaReached", "reclaimed pods use all of their CPU quota"}}),
		first(v1alpha1.ProtectionMemory, fault(v1alpha1.ReasonNotMeasured, s.MemoryError), notEnforcing,
			protectionState{limiting, guard{ps.memory.update(now, shortOfMemory, 0, limitingFor), v1alpha1.ReasonMemoryPressure, "memory is being taken back"}}),
		first(v1alpha1.ProtectionDisk,
			protectionState{off, guard{!*p.Settings.Protect.Disk, v1alpha1.ReasonDisabled, "protect.disk is false"}},
			fault(v1alpha1.ReasonNotMeasured, s.DiskError), notEnforcing,
			protectionState{limiting, guard{cuts.disk.kept(), stalled, ""}}),
		first(v1alpha1.ProtectionPageCache,
			protectionState{off, guard{!*p.Settings.Protect.PageCache, v1alpha1.ReasonDisabled, "protect.pageCache is false"}},
			fault(v1alpha1.ReasonNotMeasured, cmp.Or(s.CacheError, s.MemoryError)), notEnforcing,
			protectionState{limiting, guard{cuts.cache.limiting(now), "BoundReached", ""}}),
		shaper.protection(now, s, p),
	}
	if disk := &all[2]; disk.State == limiting {
		disk.Message, disk.HeldPods = cuts.disk.describe(s.Reclaimed)
	}
	if cache := &all[3]; cache.State == limiting {
		cache.Message = describeCache(&s.PageCache)
	}
	return all
}

func first(resource string, states ...protectionState) v1alpha1.Protection {
	var found protectionState
	for _, s := range states {
		if s.holds {
			found = s
			break
		}
	}
	return v1alpha1.Protection{Resource: resource, State: cmp.Or(found.state, v1alpha1.ProtectionReady), Reason: found.reason, Message: found.message}
}
