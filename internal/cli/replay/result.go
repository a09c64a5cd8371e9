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
	// Nodes is how many the cluster had on average, and NodesSeen how many it ever had.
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
	listed := len(r.nodes)
	r.nodes = slices.DeleteFunc(r.nodes, func(n node) bool { return len(n.pods) == 0 })
	result := &Result{NodesSeen: len(r.nodes), Days: r.trace.End.Sub(r.trace.Start).Hours() / 24, WarmUpHours: r.scoredFrom.Sub(r.trace.Start).Hours(), run: r}
	var cpu, memory []*scorer
	var nodes float64
	for i := range r.nodes {
		n := &r.nodes[i]
		cpu, memory = append(cpu, &n.cpu), append(memory, &n.memory)
		result.ScoredSteps += n.cpu.sums[byPolicy].steps
		share := 1.0
		if r.clock > 0 {
			share = min(float64(n.to+n.interval-n.from)/float64(r.clock), 1)
		}
		nodes += share
		result.CPU.Capacity += share * float64(n.Capacity.CPU) / cpuKind.perUnit
		result.Memory.Capacity += share * float64(n.Capacity.Memory) / memoryKind.perUnit
	}
	result.Nodes = max(int(math.Round(nodes)), 1)
	result.CPU.fill(cpuKind, cpu, &r.cpu)
	result.Memory.fill(memoryKind, memory, &r.memory)
	if r.batch != nil {
		result.Batch, result.KoordinatorBatch = r.batch.own.Outcome(), r.batch.peer.Outcome()
	}
	result.Gain = result.gain(nodes, r.prices)
	result.Notes = slices.Concat(r.trace.Notes, r.sieve.Notes(), r.notes(listed, result.ScoredSteps > 0))
	return result
}

func (o *Outcome) fill(k kind, nodes []*scorer, offered *supply) {
	o.Unit, o.Reliable, o.ByHour = k.unit, offered.amounts.Quantile(0.05), offered.byHour()
	for method, name := range []string{byPolicy: "Gleaner", byKoordinator: "Koordinator's default", byKatalyst: "Katalyst's multipliers"} {
		o.Methods = append(o.Methods, k.score(name, method, nodes...))
	}
	for i, risk := range curveRisks {
		score := k.score(fmt.Sprintf("Gleaner at %g%% risk", risk), byRisk+i, nodes...)
		score.RiskPercent = risk
		o.ByRisk = append(o.ByRisk, score)
	}
}

func (r *run) notes(listed int, scored bool) (notes []string) {
	var off, partial, gapped int
	var gaps time.Duration
	for i := range r.nodes {
		n := &r.nodes[i]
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
	note(!scored, "Nothing was scored: a score needs steps after the warm-up that have more samples within the next hour, and times in seconds.")
	note(scored && r.clock < 7*24*time.Hour, "The trace's data is shorter than a week, if its times are in seconds. The forecast is still learning, and a few bursts decide the violations.")
	note(gapped > 0, fmt.Sprintf("The usage of %d of %d nodes has gaps, of up to %.1f hours in all. Time without data does not count.", gapped, len(r.nodes), gaps.Hours()))
	note(partial > 0, fmt.Sprintf("The usage of %d of %d nodes starts late or ends early. They count as absent then, and gain nothing.", partial, len(r.nodes)))
	note(r.strangers > r.steps/2, "Most pods are missing from their node's previous step, so they count as new. A node's rows must share their times.")
	note(listed > len(r.nodes), fmt.Sprintf("The trace has no usage for %d of its %d nodes, so they are left out.", listed-len(r.nodes), listed))
	note(off > 0, fmt.Sprintf("The policy sets enableReclaim to false on %d of %d nodes, which gain nothing.", off, len(r.nodes)))
	note(len(r.spec.NodePools) > 0, "A trace's nodes have only the label kubernetes.io/hostname, so node pools that select by others match none.")
	return notes
}

// Summary says in one line what was replayed.
func (r *Result) Summary() string {
	var churn string
	if r.NodesSeen > r.Nodes {
		churn = " on average"
	}
	return fmt.Sprintf("%d nodes, %.0f cores and %.0f GiB%s over %.1f days; %d forecasts scored after a warm-up of %.3g h.",
		r.Nodes, r.CPU.Capacity, r.Memory.Capacity, churn, r.Days, r.ScoredSteps, r.WarmUpHours)
}

// Table compares the methods. Its first row is the header.
func (r *Result) Table() [][]string { return table("METHOD", r.CPU.Methods, r.Memory.Methods) }

// Legend explains the table, a sentence to a line.
func (r *Result) Legend() []string {
	return []string{
		"Gained is the mean offer. Gleaner's follows the policy's ceilings and acceptedSlowdown, and the peers' stop at capacity.",
		"Captured is the share of what pods requested and did not need in the next hour that the forecast freed.",
		"A violation is a forecast that the next hour's peak beat; gain means nothing without it.",
		"The peers' rows model their formulas. Katalyst's leaves out its load averages and reserves, so it overstates.",
	}
}

func table(first string, cpu, memory []Score) [][]string {
	rows := [][]string{{first, "CORES GAINED", "CPU CAPTURED", "CPU VIOLATIONS", "GiB GAINED", "MEMORY CAPTURED", "MEMORY VIOLATIONS"}}
	for i := range cpu {
		row := []string{cpu[i].Method}
		for _, s := range []Score{cpu[i], memory[i]} {
			row = append(row, fmt.Sprintf("%.1f", s.Gained), fmt.Sprintf("%.3f", s.Captured), fmt.Sprintf("%.2f%%", s.ViolationPercent))
		}
		rows = append(rows, row)
	}
	return rows
}
