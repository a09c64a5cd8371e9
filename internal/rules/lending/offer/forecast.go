package offer

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Forecast is what is known of a node's online use in the coming hours.
type Forecast struct {
	// CPUHistory and MemoryHistory may be replaced by stored ones before the first Observe.
	CPUHistory, MemoryHistory *forecast.History

	observed observation
	expected smooth.Average
}

// observation is what is kept of the last Observe.
type observation struct {
	requests reclaimed.Resources
	boosted  int64
	// Peaks are dear next to the rest of a decision, so they are kept until the history or the risk changes.
	cpuRisk, memoryRisk v1alpha1.Decimal
	peak, unproven      reclaimed.Resources
	expectedCPU         int64
}

// NewForecast returns that of a node that has never been observed.
func NewForecast() Forecast {
	return Forecast{CPUHistory: forecast.NewHistory(), MemoryHistory: forecast.NewHistory()}
}

// Observe feeds the forecast with the complete set of online pods. Of the sample it reads the node's size,
// the system's use and the errors. Call it every few seconds or minutes, and whenever the set changes.
func (f *Forecast) Observe(now time.Time, s *lending.Sample, pods []lending.OnlinePod) {
	before := f.observed
	f.observed = observation{}
	systemUse := lending.System(s.SystemUse, s.Capacity, s.Allocatable)
	cpu := append(make([]forecast.Usage, 0, len(pods)+1), forecast.Usage{ID: forecast.SystemID, Use: systemUse.CPU})
	memory := append(make([]forecast.Usage, 0, len(pods)+1), forecast.Usage{ID: forecast.SystemID, Use: systemUse.Memory})
	// A raised request takes its place on the node like any other. A raised limit costs its owner nothing, so those have a bound.
	forLimits := s.Capacity.CPU / 4
	for _, pod := range pods {
		if aboveRequest := pod.Boost - pod.Requests.CPU; aboveRequest > 0 {
			allowed := min(aboveRequest, forLimits)
			pod.Boost, forLimits = max(pod.Requests.CPU+allowed, 1), forLimits-allowed
		}
		f.observed.requests = f.observed.requests.Add(pod.Requests)
		f.observed.boosted = reclaimed.Sum(f.observed.boosted, pod.Boost)
		cpu = append(cpu, forecast.Usage{
			ID: pod.UID, Workload: pod.Workload, Starting: pod.NotRunning || pod.Boost > 0,
			Request: min(max(pod.Requests.CPU, pod.Boost), s.Capacity.CPU), Use: pod.Use.CPU,
		})
		memory = append(memory, forecast.Usage{
			ID: pod.UID, Workload: pod.Workload, Starting: pod.NotRunning,
			Request: min(pod.Requests.Memory, s.Capacity.Memory), Use: pod.Use.Memory,
		})
	}
	// The scheduler stops deducting a new pod's request once a report knows the pod, so the offer must have it all by then.
	if f.observed.requests != before.requests || f.observed.boosted != before.boosted {
		f.expected = smooth.Average{}
	}
	if s.CPUError == nil {
		f.CPUHistory.Observe(now, s.Capacity.CPU, cpu)
	}
	if s.MemoryError == nil {
		f.MemoryHistory.Observe(now, s.Capacity.Memory, memory)
	}
}

// OnlineRequests are those of the pods that were last observed.
func (f *Forecast) OnlineRequests() reclaimed.Resources { return f.observed.requests }

// SetRisks works out the peaks at the settings' risks, unless it has them. It comes before the terms in each decision.
func (f *Forecast) SetRisks(settings *v1alpha1.Settings) {
	cpu, memory := settings.CPUHeadroom.RiskPercent, settings.MemoryHeadroom.RiskPercent
	o := &f.observed
	if o.cpuRisk == cpu && o.memoryRisk == memory {
		return
	}
	o.cpuRisk, o.memoryRisk = cpu, memory
	o.expectedCPU = f.CPUHistory.Expected()
	o.peak = reclaimed.Resources{CPU: f.CPUHistory.Peak(cpu.Float()), Memory: f.MemoryHistory.Peak(memory.Float())}
	o.unproven = reclaimed.Resources{CPU: f.CPUHistory.Unproven(cpu.Float()), Memory: f.MemoryHistory.Unproven(memory.Float())}
}

// MemoryTerms works out the memory offer.
func (f *Forecast) MemoryTerms(s *lending.Sample, t *lending.Totals, rule Rule, settings *v1alpha1.Settings) *Terms {
	keptCache := lending.PercentOf(s.OnlineCache, 100-*settings.MemoryHeadroom.CacheLendPercent)
	terms := &Terms{
		Capacity: s.Capacity.Memory, OnlineUse: t.Online.Memory, SystemUse: t.System.Memory,
		OnlineForecast: reclaimed.Sum(max(f.observed.peak.Memory, t.Online.Memory), keptCache),
		NewPods:        f.observed.unproven.Memory, KeptCache: keptCache,
		ReclaimedRequests: t.Requests.Memory, ReclaimedUse: t.Use.Memory,
	}
	return terms.complete(rule, 1)
}

// AtRisks visits the forecast and the offer that a decision with these terms would have had at other risks, without overselling or a slowdown.
// It costs much less than a decision for each.
func (f *Forecast) AtRisks(settings *v1alpha1.Settings, cpu, memory Terms, percents []float64, visit func(i int, cpu, memory *Terms)) {
	cpuRule, memoryRule := Rules(settings, reclaimed.Resources{CPU: cpu.Capacity, Memory: memory.Capacity})
	memoryRule.Ceiling = memory.Ceiling
	for i, risk := range percents {
		cpu.OnlineForecast = max(f.CPUHistory.Peak(risk), cpu.OnlineUse)
		memory.OnlineForecast = reclaimed.Sum(max(f.MemoryHistory.Peak(risk), memory.OnlineUse), memory.KeptCache)
		visit(i, cpu.complete(cpuRule, 1), memory.complete(memoryRule, 1))
	}
}
