package lending

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Lender is one node's decisions over time. It is not safe for concurrent use.
type Lender struct {
	Forecast

	// Victims is to be told what became of each eviction.
	Victims evictions
	// Cuts has findings that are worth keeping across a restart.
	Cuts cuts

	cpu        CPU
	firmMemory firmMemory
	health     Health
}

// NewLender returns the lender of a node that has never been observed.
func NewLender() *Lender {
	return &Lender{Forecast: NewForecast(), Victims: newEvictions()}
}

// Decision is what a node should do now.
type Decision struct {
	Limits

	// IdleCPU is what reclaimed pods could take without a quota: all that online work does not really use.
	IdleCPU int64
	// MemoryLimit is the most that they may hold together. It lies a little past the mark for killing,
	// so that the agent picks the victim while it can, and not the kernel.
	MemoryLimit int64
	// ReclaimCache is how many bytes of reclaimed pods' page cache to take back.
	ReclaimCache int64
	// Evictions are new requests, in order. Tell Victims of each that fails.
	Evictions []Eviction
	// Kills are pods whose processes are to be killed on the spot.
	Kills []Eviction

	Outlook Outlook
}

// Decide takes the next sample. Call it as often as the node is sampled.
func (l *Lender) Decide(now time.Time, s *Sample, p *Policy) Decision {
	t := s.totals()
	marks := newMemoryMarks(s, &p.Settings.Thresholds)
	cpuRule, memoryRule := Rules(&p.Settings, s.Capacity)
	memoryRule.Ceiling = marks.lower
	l.SetRisks(&p.Settings)

	budget, idle := l.cpu.Budget(now, s, &t, cpuRule)
	limits, lastingCPU := l.Cuts.Decide(now, s, p, budget)
	d := Decision{
		Limits:      limits,
		IdleCPU:     idle,
		MemoryLimit: reclaimed.Saturated,
		Outlook:     Outlook{Policy: *p, OnlineRequests: l.OnlineRequests()},
	}

	needs := needs{cpuBudget: reclaimed.Saturated, marks: marks}
	if s.CPUError == nil {
		d.Outlook.CPU = l.cpu.Terms(now, &l.Forecast, s, &t, cpuRule, p)
		d.Outlook.CPU.Budget, needs.cpuBudget = l.cpu.Enforced(now, lastingCPU, &t, cpuRule)
	}
	if s.MemoryError == nil {
		d.Outlook.Memory = l.MemoryTerms(s, &t, memoryRule, &p.Settings)
		firm, firmMarks := l.firmMemory.of(now, *s, &p.Settings.Thresholds)
		needs.memoryUse = reclaimed.Sum(firm, t.heldMemory)
		needs.marks = firmMarks
		d.MemoryLimit = firmMarks.limit(s.Capacity.Memory, firm)
		d.ReclaimCache = max(reclaimed.Sum(t.online.Memory, t.use.Memory)-(marks.lower-s.LeftoverCache), 0)
	}
	d.Evictions, d.Kills = l.Victims.choose(now, s, p, needs)

	d.Outlook.Conditions, d.Outlook.Protections = l.health.Describe(now, s, p, &Facts{
		Cuts:            l.Cuts.Status(now, s, p),
		Throttled:       t.anyPodIsThrottled,
		ReclaimingCache: d.ReclaimCache > 0,
		MemoryFull:      needs.memoryUse > marks.lower,
		Recovering:      l.Victims.recovering(now),
	})
	return d
}
