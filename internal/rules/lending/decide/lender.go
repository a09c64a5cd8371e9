// Package decide puts a node's decisions together: its offer, cuts, evictions and report. The agent and simulations share it.
package decide

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Lender is one node's decisions over time. It is not safe for concurrent use.
type Lender struct {
	offer.Forecast

	// Victims is to be told what became of each eviction.
	Victims evictions.Chooser
	// Cuts has findings that are worth keeping across a restart.
	Cuts cuts.Cuts

	cpu        offer.CPU
	firmMemory evictions.FirmMemory
	health     report.Health
}

// NewLender returns the lender of a node that has never been observed.
func NewLender() *Lender {
	return &Lender{Forecast: offer.NewForecast(), Victims: evictions.NewChooser()}
}

// Decision is what a node should do now.
type Decision struct {
	cuts.Limits

	// IdleCPU is what reclaimed pods could take without a quota: all that online work does not really use.
	IdleCPU int64
	// MemoryLimit is the most that they may hold together. It lies a little past the mark for killing,
	// so that the agent picks the victim while it can, and not the kernel.
	MemoryLimit int64
	// ReclaimCache is how many bytes of reclaimed pods' page cache to take back.
	ReclaimCache int64
	// Evictions are new requests, in order. Tell Victims of each that fails.
	Evictions []evictions.Eviction
	// Kills are pods whose processes are to be killed on the spot.
	Kills []evictions.Eviction

	Outlook report.Outlook
}

// Decide takes the next sample. Call it as often as the node is sampled.
func (l *Lender) Decide(now time.Time, s *lending.Sample, p *lending.Policy) Decision {
	t := s.Totals()
	marks := evictions.NewMarks(s, &p.Settings.Thresholds)
	cpuRule, memoryRule := offer.Rules(&p.Settings, s.Capacity)
	memoryRule.Ceiling = marks.Lower
	l.SetRisks(&p.Settings)

	budget, idle := l.cpu.Budget(now, s, &t, cpuRule)
	limits, lastingCPU := l.Cuts.Decide(now, s, p, budget)
	d := Decision{
		Limits:      limits,
		IdleCPU:     idle,
		MemoryLimit: reclaimed.Saturated,
		Outlook:     report.Outlook{Policy: *p, OnlineRequests: l.OnlineRequests()},
	}

	needs := evictions.Needs{CPUBudget: reclaimed.Saturated, Marks: marks}
	if s.CPUError == nil {
		d.Outlook.CPU = l.cpu.Terms(now, &l.Forecast, s, &t, cpuRule, p)
		d.Outlook.CPU.Budget, needs.CPUBudget = l.cpu.Enforced(now, lastingCPU, &t, cpuRule)
	}
	if s.MemoryError == nil {
		d.Outlook.Memory = l.MemoryTerms(s, &t, memoryRule, &p.Settings)
		firm, firmMarks := l.firmMemory.Of(now, *s, &p.Settings.Thresholds)
		needs.MemoryUse, needs.OnlineMemory = reclaimed.Sum(firm, t.HeldMemory), firm
		needs.Marks = firmMarks
		d.MemoryLimit = firmMarks.Limit(s.Capacity.Memory, firm)
		d.ReclaimCache = max(reclaimed.Sum(t.Online.Memory, t.Use.Memory)-(marks.Lower-s.LeftoverCache), 0)
	}
	d.Evictions, d.Kills = l.Victims.Choose(now, s, p, needs)

	d.Outlook.Conditions, d.Outlook.Protections = l.health.Describe(now, s, p, &report.Facts{
		Cuts:            l.Cuts.Status(now, s, p),
		Throttled:       t.AnyPodIsThrottled,
		ReclaimingCache: d.ReclaimCache > 0,
		MemoryFull:      needs.MemoryUse > marks.Lower,
		Recovering:      l.Victims.Recovering(now),
	})
	return d
}
