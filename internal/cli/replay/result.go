package replay

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/cli/simulate"
)

// Result is what a replay found. Its JSON form is the command's.
type Result struct {
	// Nodes is how many could lend on average, and NodesSeen how many ever could.
	Nodes     int     `json:"nodes"`
	NodesSeen int     `json:"nodesSeen"`
	Days      float64 `json:"days"`
	// WarmUpHours is the start of the trace that is not scored.
	WarmUpHours float64 `json:"warmUpHours"`
	// ScoredSteps counts each node's steps after the warm-up whose next hour is known.
	ScoredSteps int     `json:"scoredSteps"`
	CPU         Outcome `json:"cpu"`
	Memory      Outcome `json:"memory"`
	Gain        Gain    `json:"gain"`
	Bill        Bill    `json:"bill"`
	Teams       []Team  `json:"teams,omitempty"`
	// TooLarge are the jobs that could never start, and Ordinary counts those that would not be moved, by the reason.
	TooLarge []TooLarge     `json:"tooLarge,omitempty"`
	Ordinary map[string]int `json:"ordinary,omitempty"`
	// Batch is what became of the jobs, if there are any, and KoordinatorBatch the same under Koordinator's defaults.
	Batch            *simulate.Outcome `json:"batch,omitempty"`
	KoordinatorBatch *simulate.Outcome `json:"koordinatorBatch,omitempty"`
	// Notes say what would make the figures misleading.
	Notes []string `json:"notes,omitempty"`

	run *run
}

// Outcome is the cluster's result for one resource, in cores or GiB.
type Outcome struct {
	Unit string `json:"unit"`
	// Capacity is the cluster's mean.
	Capacity float64 `json:"capacity"`
	// Reliable is the offer that holds 95% of the time, and ByHour the mean offer in each hour of the day, by UTC.
	Reliable float64     `json:"reliable"`
	ByHour   [24]float64 `json:"byHour"`
	// Methods are Gleaner under the policy, then the peers' formulas.
	Methods []Score `json:"methods"`
	// ByRisk is Gleaner at other risks, the lowest first. For CPU, it gains only the firm part of the offer.
	ByRisk []Score `json:"byRisk"`
}

// Score is how one method did over the scored steps.
type Score struct {
	Method      string  `json:"method"`
	RiskPercent float64 `json:"riskPercent,omitempty"`
	// Gained is the mean offer.
	Gained float64 `json:"gained"`
	// Captured is the share of requested but unneeded resources that the forecast freed.
	Captured float64 `json:"captured"`
	// ViolationPercent is the share of forecasts that the next hour beat.
	ViolationPercent float64 `json:"violationPercent"`
}

func (r *run) result() *Result {
	result := &Result{Days: r.trace.End.Sub(r.trace.Start).Hours() / 24, WarmUpHours: r.scoredFrom.Sub(r.trace.Start).Hours(), run: r}
	r.batch.each((*simulate.Cluster).Close)
	demand := result.settle()
	unknown := 0
	for i := range r.nodes {
		if n := &r.nodes[i]; len(n.pods) == 0 && n.closed == 0 {
			unknown++
		}
	}
	r.nodes = slices.DeleteFunc(r.nodes, func(n node) bool { return len(n.pods) == 0 })
	result.NodesSeen = len(r.nodes)
	var cpu, memory []*scorer
	var nodes float64
	for i := range r.nodes {
		n := &r.nodes[i]
		cpu, memory = append(cpu, &n.cpu), append(memory, &n.memory)
		result.ScoredSteps += n.cpu.sums[byPolicy].steps
		share := 1.0
		if r.clock > 0 {
			share = min(float64(n.open+n.interval-n.opened)/float64(r.clock), 1)
		}
		nodes += share
		result.CPU.Capacity += share * float64(n.Capacity.CPU) / cpuKind.perUnit
		result.Memory.Capacity += share * float64(n.Capacity.Memory) / memoryKind.perUnit
	}
	result.Nodes = max(int(math.Round(nodes)), min(len(r.nodes), 1))
	// Time in which there were nodes and none lent counts as an offer of nothing.
	var whole time.Duration
	if r.ledger.anyClosed {
		whole = r.ledger.length
	}
	result.CPU.fill(cpuKind, cpu, &r.cpu, whole, r.compare)
	result.Memory.fill(memoryKind, memory, &r.memory, whole, r.compare)
	if r.batch != nil {
		result.Batch = r.batch.own.Outcome()
	}
	if r.batch != nil && r.compare {
		result.KoordinatorBatch = r.batch.peer.Outcome()
	}
	result.Gain = result.gain(nodes, demand)
	result.Notes = slices.Concat(r.trace.Notes, r.sieve.Notes(), r.notes(unknown, result.ScoredSteps > 0))
	return result
}

func (o *Outcome) fill(k kind, nodes []*scorer, offered *supply, whole time.Duration, compare bool) {
	o.Unit, o.Reliable, o.ByHour = k.unit, offered.amounts.Quantile(0.05), offered.byHour()
	for method, name := range []string{byPolicy: "Gleaner", byKoordinator: "Koordinator's default", byKatalyst: "Katalyst's multipliers"} {
		o.Methods = append(o.Methods, k.score(name, method, whole, nodes...))
	}
	if !compare {
		return
	}
	for i, risk := range curveRisks {
		score := k.score(fmt.Sprintf("Gleaner at %g%% risk", risk), byRisk+i, whole, nodes...)
		score.RiskPercent = risk
		o.ByRisk = append(o.ByRisk, score)
	}
}

func (r *run) notes(unknown int, scored bool) (notes []string) {
	var off, partial, gapped, steps, strangers int
	var gaps time.Duration
	for i := range r.nodes {
		n := &r.nodes[i]
		steps, strangers = steps+n.steps, strangers+n.strangers
		if !n.lends() {
			off++
		}
		if n.first.Sub(r.trace.Start) > maxStep || r.now.Sub(n.last) > maxStep {
			partial++
		}
		if n.gaps > 0 {
			gapped, gaps = gapped+1, max(gaps, n.gaps)
		}
	}
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(len(r.nodes) == 0, "No node could lend: each has no services, is tainted, or is not selected.")
	note(!scored && len(r.nodes) > 0, "Nothing was scored: that takes at least an hour and a half of usage, with steps less than an hour apart and times in seconds.")
	note(scored && r.clock < 7*24*time.Hour, "The trace's data is shorter than a week, if its times are in seconds. The forecast is still learning, and a few bursts decide the violations.")
	note(gapped > 0, fmt.Sprintf("The usage of %d of %d nodes has gaps, of up to %.1f hours in all. Time without data does not count.", gapped, len(r.nodes), gaps.Hours()))
	note(partial > 0 && !r.ledger.anyClosed, fmt.Sprintf("The usage of %d of %d nodes starts late or ends early. They count as absent then, and gain nothing.", partial, len(r.nodes)))
	note(strangers > steps/2, "Most pods are missing from their node's previous step, so they count as new. A node's rows must share their times.")
	note(unknown > 0, fmt.Sprintf("The trace has no usage for %d of its %d nodes, so they are left out.", unknown, len(r.trace.Nodes)))
	note(off > 0, fmt.Sprintf("The policy sets enableReclaim to false on %d of %d nodes, which gain nothing.", off, len(r.nodes)))
	return notes
}
