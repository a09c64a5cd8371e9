package lending

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Reports and tolerances follow use averaged over steadySpan, so that one busy or idle instant moves neither.
	steadySpan = 5 * time.Second
	// Overselling follows reclaimed pods' utilization over oversellSpan, and rests as long after any throttling.
	oversellSpan = 5 * time.Minute
	// The expected use is averaged over expectedSpan, since a report is written for each change of the offer.
	expectedSpan = time.Minute
)

// Lender is one node's decisions over time. It is not safe for concurrent use.
type Lender struct {
	// CPUHistory and MemoryHistory may be replaced by stored ones before the first Observe.
	CPUHistory, MemoryHistory *forecast.History

	observed     observation
	online, busy level
	budget       follower
	steady       struct{ online, reclaimed, budget, unboosted average }
	steadyRule   Rule
	expected     average
	hold         hold
	// idleShare is 1 − utilization, so that its zero value oversells nothing.
	idleShare   average
	throttled   latch
	health      health
	firmMemory  firmMemory
	evictions   evictions
	cuts        cuts
	shaper      shaper
	protections protections
}

// observation is what is kept of the last Observe.
type observation struct {
	requests reclaimed.Resources
	boosted  int64
	// Peaks are dear next to the rest of a decision, so they are kept until the history or the risk changes.
	risks          [2]v1alpha1.Decimal
	peak, unproven reclaimed.Resources
	expectedCPU    int64
}

// NewLender returns the lender of a node that has never been observed.
func NewLender() *Lender {
	return &Lender{CPUHistory: forecast.NewHistory(), MemoryHistory: forecast.NewHistory(), evictions: newEvictions()}
}

// Observe feeds the forecast with the complete set of online pods. Of the sample it reads the node's size,
// the system's use and the errors. Call it every few seconds or minutes, and whenever the set changes.
func (l *Lender) Observe(now time.Time, s *Sample, pods []OnlinePod) {
	before := l.observed
	l.observed = observation{}
	systemUse := system(s.SystemUse, s.Capacity, s.Allocatable)
	cpu := append(make([]forecast.Usage, 0, len(pods)+1), forecast.Usage{ID: forecast.SystemID, Use: systemUse.CPU})
	memory := append(make([]forecast.Usage, 0, len(pods)+1), forecast.Usage{ID: forecast.SystemID, Use: systemUse.Memory})
	for _, pod := range pods {
		l.observed.requests = l.observed.requests.Add(pod.Requests)
		l.observed.boosted = reclaimed.Sum(l.observed.boosted, pod.Boost)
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
	if l.observed.requests != before.requests || l.observed.boosted != before.boosted {
		l.expected = average{}
	}
	if s.CPUError == nil {
		l.CPUHistory.Observe(now, s.Capacity.CPU, cpu)
	}
	if s.MemoryError == nil {
		l.MemoryHistory.Observe(now, s.Capacity.Memory, memory)
	}
}

// Decision is what a node should do now.
type Decision struct {
	// CPUBudget is the CPU that reclaimed pods may use together, in millicores.
	CPUBudget int64
	// IdleCPU is what they could take without a quota: all that online work does not really use.
	IdleCPU int64
	// MemoryLimit is the most that they may hold together. It lies a little past the mark for killing,
	// so that the agent picks the victim while it can, and not the kernel.
	MemoryLimit int64
	// ReclaimCache is how many bytes of reclaimed pods' page cache to take back.
	ReclaimCache int64
	// CacheBounds is the memory past which each of the sample's holders must recycle its own page cache. Nil is no bounds.
	CacheBounds map[types.UID]int64
	// DiskLimits has the limits of the pool, and of the pods outside it. It is never changed.
	DiskLimits map[types.UID]Disks
	// Network limits their traffic.
	Network Shaping
	// Evictions are new requests, in order. Tell Refused of each that fails.
	Evictions []Eviction
	// Kills are pods whose processes are to be killed on the spot.
	Kills []Eviction

	Outlook Outlook
}

// Decide takes the next sample. Call it as often as the node is sampled.
func (l *Lender) Decide(now time.Time, s *Sample, p *Policy) Decision {
	t := s.totals()
	cpuRule, memoryRule := Rules(&p.Settings, s.Capacity)
	marks := newMemoryMarks(s, &p.Settings.Thresholds)
	memoryRule.Ceiling = marks.lower
	l.forecast(&p.Settings)
	held := p.held(now)

	d := Decision{MemoryLimit: reclaimed.Saturated, Outlook: Outlook{Policy: *p, OnlineRequests: l.observed.requests}}
	needs := needs{cpuBudget: reclaimed.Saturated, marks: marks}
	if s.CPUError == nil {
		// A burst that fills the node has already left the pool nothing. A quota would only make it stop and resume, and each
		// time that it resumes it delays the service.
		busy := reclaimed.Sum(s.SystemUse.CPU, s.OnlinePodsUse.CPU)
		if s.AllPooled && busy >= percentOf(s.Capacity.CPU, 90) {
			l.budget.rideOut(now)
		}
		d.CPUBudget = l.budget.follow(now, cpuRule.Room(l.online.add(now, t.online.CPU, s.Capacity.CPU)), s.Capacity.CPU)
		lasting := l.cuts.takeCPU(&d, s, held)
		d.IdleCPU = max(s.Capacity.CPU-l.busy.add(now, busy, s.Capacity.CPU), 0)
		d.Outlook.CPU = l.cpuTerms(now, s, &t, cpuRule, p)
		d.Outlook.CPU.Budget, needs.cpuBudget = l.enforced(now, lasting, &t, cpuRule)
	} else {
		// What cannot be measured is not idle.
		d.CPUBudget = l.budget.follow(now, cpuRule.Room(reclaimed.Saturated), s.Capacity.CPU)
		d.IdleCPU = s.Capacity.CPU
	}
	if s.MemoryError == nil {
		d.Outlook.Memory = l.memoryTerms(s, &t, memoryRule, &p.Settings)
		firm, firmMarks := l.firmMemory.of(now, *s, &p.Settings.Thresholds)
		needs.memoryUse, needs.marks = reclaimed.Sum(firm, t.heldMemory), firmMarks
		d.MemoryLimit = max(firmMarks.kill+percentOf(s.Capacity.Memory, killMargin)/2-firm, 0)
		d.ReclaimCache = max(reclaimed.Sum(t.online.Memory, t.use.Memory)-(marks.lower-s.LeftoverCache), 0)
	}
	l.cuts.takeDisks(&d, s, p, held)
	l.cuts.takeCache(now, &d, s, p)
	l.hold.take(&d, s, held)
	d.Evictions, d.Kills = l.evictions.decide(now, s, p, needs)
	d.Outlook.Conditions = l.health.conditions(now, s, p, &l.cuts, needs.memoryUse > marks.lower, l.evictions.recovering(now))
	d.Network = l.shaper.decide(now, s, p)
	d.Outlook.Protections = l.protections.describe(now, s, p, &d, &l.cuts, &l.shaper, t.anyPodIsThrottled)
	describeHold(now, p, &d)
	return d
}

// enforced returns the recent mean of the budget that reclaimed pods were held to, and what it would have been
// without startup boosts: a boost takes CPU from reclaimed pods, but never costs one its place.
func (l *Lender) enforced(now time.Time, budget int64, t *totals, rule Rule) (mean, unboosted int64) {
	steady := &l.steady
	if rule != l.steadyRule {
		l.steadyRule, steady.budget, steady.unboosted = rule, average{}, average{}
	}
	withoutBoosts := budget
	if t.boosted > 0 {
		withoutBoosts = max(budget, rule.Room(max(t.online.CPU-t.boosted, 0)))
	}
	return int64(math.Round(steady.budget.add(now, float64(budget), steadySpan))),
		int64(math.Round(steady.unboosted.add(now, float64(withoutBoosts), steadySpan)))
}

func (l *Lender) forecast(settings *v1alpha1.Settings) {
	cpu, memory := settings.CPUHeadroom.RiskPercent, settings.MemoryHeadroom.RiskPercent
	if o, risks := &l.observed, [2]v1alpha1.Decimal{cpu, memory}; o.risks != risks {
		o.risks, o.expectedCPU = risks, l.CPUHistory.Expected()
		o.peak = reclaimed.Resources{CPU: l.CPUHistory.Peak(cpu.Float()), Memory: l.MemoryHistory.Peak(memory.Float())}
		o.unproven = reclaimed.Resources{CPU: l.CPUHistory.Unproven(cpu.Float()), Memory: l.MemoryHistory.Unproven(memory.Float())}
	}
}

func (l *Lender) cpuTerms(now time.Time, s *Sample, t *totals, rule Rule, p *Policy) *Terms {
	online := reclaimed.Scale(1, l.steady.online.add(now, float64(t.online.CPU), steadySpan))
	terms := &Terms{
		Capacity: s.Capacity.CPU, OnlineUse: online, SystemUse: min(t.system.CPU, online),
		OnlineForecast: max(l.observed.peak.CPU, online), NewPods: l.observed.unproven.CPU, Boosted: l.observed.boosted,
		ReclaimedRequests: t.requests.CPU, ReclaimedUse: int64(l.steady.reclaimed.add(now, float64(t.use.CPU), steadySpan)),
	}
	rate := l.oversell(now, t, p, terms.ReclaimedUse >= percentOf(rule.Room(online), 90))
	terms.complete(rule, rate)
	expected := reclaimed.Scale(1, l.expected.add(now, float64(l.observed.expectedCPU), expectedSpan))
	terms.stretch(rule, min(expected, terms.OnlineForecast), p.Settings.CPUHeadroom.AcceptedSlowdown.Float(), rate)
	return terms
}

// oversell returns the multiplier of the CPU offer. A hold leaves it as it was.
func (l *Lender) oversell(now time.Time, t *totals, p *Policy, budgetIsFull bool) float64 {
	if !p.held(now) || l.idleShare.at.IsZero() {
		idle := 0.0
		if t.requests.CPU > 0 && !l.idleShare.at.IsZero() {
			idle = max(1-float64(t.use.CPU)/float64(t.requests.CPU), 0)
		}
		l.idleShare.add(now, idle, oversellSpan)
		l.throttled.update(now, t.anyPodIsThrottled || budgetIsFull, 0, oversellSpan)
	}
	// A pod that is held back uses little because it must.
	if l.throttled.on {
		return 1
	}
	return oversellRate(p.Settings.CPUHeadroom.Oversell, 1-l.idleShare.value)
}

func (l *Lender) memoryTerms(s *Sample, t *totals, rule Rule, settings *v1alpha1.Settings) *Terms {
	keptCache := percentOf(s.OnlineCache, 100-*settings.MemoryHeadroom.CacheLendPercent)
	terms := &Terms{
		Capacity: s.Capacity.Memory, OnlineUse: t.online.Memory, SystemUse: t.system.Memory,
		OnlineForecast: reclaimed.Sum(max(l.observed.peak.Memory, t.online.Memory), keptCache),
		NewPods:        l.observed.unproven.Memory, KeptCache: keptCache,
		ReclaimedRequests: t.requests.Memory, ReclaimedUse: t.use.Memory,
	}
	return terms.complete(rule, 1)
}
