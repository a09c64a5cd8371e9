package replay

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/simulate"
)

// mostRows keeps a table readable. The JSON has the rest.
const mostRows = 40

// Section is one part of the answer, for a terminal and for the page alike. A table's first row is its header.
type Section struct {
	Title  string
	Table  [][]string
	Legend []string
}

// number writes a figure to about three digits, or with separators.
func number(value float64) string {
	switch printer := message.NewPrinter(language.English); {
	case math.Abs(value) >= 100 || math.Abs(value) < 0.005:
		return printer.Sprintf("%.0f", math.Abs(value))
	case math.Abs(value) >= 10:
		return printer.Sprintf("%.1f", value)
	default:
		return printer.Sprintf("%.2f", value)
	}
}

func wait(seconds float64) string {
	switch {
	case seconds < 120:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 7200:
		return fmt.Sprintf("%.0f min", seconds/60)
	default:
		return fmt.Sprintf("%.1f h", seconds/3600)
	}
}

func (r *Result) priced() bool { return r.run.prices != Prices{} }

// Answers reports whether there was enough data for more than a summary.
func (r *Result) Answers() bool { return r.ScoredSteps > 0 || r.run.ledger.anyClosed }

// Summary says in one line what was replayed.
func (r *Result) Summary() string {
	var churn string
	if r.NodesSeen > r.Nodes {
		churn = " on average"
	}
	return fmt.Sprintf("This is from %.1f days, less a warm-up of %.3g h, in which %s with %.0f cores and %.0f GiB could lend%s.",
		r.Days, r.WarmUpHours, inspect.Count(r.Nodes, "node"), r.CPU.Capacity, r.Memory.Capacity, churn)
}

// Headline says what is saved.
func (r *Result) Headline() string {
	before, after := r.Bill.Before, r.Bill.After
	if r.Batch == nil {
		text := fmt.Sprintf("No batch work was found, so the bill stays at %s node-hours a month. There is room for %.1f nodes' worth of it", number(before.NodeHours), r.Gain.Nodes)
		if r.priced() {
			text += fmt.Sprintf(", which would cost %s a month", number(r.Gain.PerMonth))
		}
		return text + "."
	}
	saved := before.NodeHours - after.NodeHours
	text := fmt.Sprintf("A month would take %s node-hours instead of %s", number(after.NodeHours), number(before.NodeHours))
	if r.priced() {
		return text + fmt.Sprintf(", and cost %s instead of %s. That saves %s, or %.1f%%, and %.1f nodes on average.",
			number(after.Cost), number(before.Cost), number(before.Cost-after.Cost), 100*(before.Cost-after.Cost)/max(before.Cost, 1e-9), saved/hoursInAMonth)
	}
	return text + fmt.Sprintf(". That saves %.1f%%, or %.1f nodes on average.", 100*saved/max(before.NodeHours, 1e-9), saved/hoursInAMonth)
}

// Sections follow the headline: the bill, the teams, the jobs that stay, the offer and, for a comparison, the scores.
func (r *Result) Sections() []Section {
	var sections []Section
	if r.Batch != nil {
		sections = append(sections, r.billSection(), r.teamSection())
	}
	if len(r.TooLarge) > 0 {
		rows := [][]string{{"TEAM", "WORKLOAD", "JOBS", "WHY"}}
		for _, group := range r.TooLarge {
			rows = append(rows, []string{cmp.Or(group.Team, "-"), cmp.Or(group.Workload, "-"), fmt.Sprint(group.Jobs), group.Why})
		}
		sections = append(sections, shortened(Section{Title: "Jobs that could never start", Table: rows}))
	}
	sections = append(sections, r.offerSection())
	if r.run.compare {
		sections = append(sections, r.comparison()...)
	}
	return sections
}

func shortened(s Section) Section {
	if more := len(s.Table) - 1 - mostRows; more > 0 {
		s.Table, s.Legend = s.Table[:1+mostRows], append([]string{fmt.Sprintf("-o json has %d more rows.", more)}, s.Legend...)
	}
	return s
}

func (r *Result) billSection() Section {
	s := Section{Title: "Nodes, for a month of 730 hours", Table: [][]string{{"NODE POOL", "MEAN NODES", "PEAK NODES", "NODE-HOURS", "COST"}}}
	change := func(before, after float64) string { return number(before) + " → " + number(after) }
	var whole []string
	for _, pool := range r.Bill.Pools {
		peak := fmt.Sprint(pool.Before.PeakNodes, " → ", pool.After.PeakNodes)
		if pool.Name == ownNodes {
			peak = "-"
			s.Legend = append(s.Legend, "Jobs that had no node in the recording are charged for nodes of the mean size, perfectly packed.")
		} else if pool.After.NodeHours == 0 {
			whole = append(whole, pool.Name)
		}
		s.Table = append(s.Table, []string{
			pool.Name, change(pool.Before.NodeHours/hoursInAMonth, pool.After.NodeHours/hoursInAMonth), peak,
			change(pool.Before.NodeHours, pool.After.NodeHours), change(pool.Before.Cost, pool.After.Cost),
		})
	}
	if len(whole) > 0 {
		s.Legend = append(s.Legend, "These node pools could go altogether: "+strings.Join(whole, "; ")+".")
	}
	if names := r.Bill.NodesThatGo; len(names) > 0 {
		const named = 5
		list := strings.Join(names[:min(len(names), named)], ", ")
		if len(names) > named {
			list += fmt.Sprintf(" and %d more", len(names)-named)
		}
		s.Legend = append(s.Legend, "These nodes had no service, and all their jobs would move: "+list+".")
	}
	if r.Bill.FreedNodeHours >= 1 {
		s.Legend = append(s.Legend, fmt.Sprintf("Jobs that move also free %s node-hours of requests on nodes that services keep. That is not counted, since it saves money only if services are packed onto fewer nodes.",
			number(r.Bill.FreedNodeHours)))
	}
	if !r.priced() {
		s.Table, s.Legend = withoutColumns(s.Table, "COST"), append(s.Legend, "Give --core-hour-price and --gib-hour-price to see this in money.")
	}
	return shortened(s)
}

func withoutColumns(table [][]string, names ...string) [][]string {
	for _, name := range names {
		at := slices.Index(table[0], name)
		for i := range table {
			table[i] = slices.Delete(table[i], at, at+1)
		}
	}
	return table
}

func (r *Result) teamSection() Section {
	s := Section{Title: "Teams", Table: [][]string{{
		"TEAM", "JOBS", "MOVED", "CORE-HOURS", "GiB-HOURS", "WORTH", "WAIT p50, p90", "SLOWDOWN p90", "EVICTIONS", "FALL BACK", "WHICH COSTS",
	}}}
	for _, t := range r.Teams {
		waits, slowdown, fallback := "-", "-", number(t.Fallback.CoreHours)+" core-hours"
		if t.Submitted > t.Ordinary {
			waits = wait(t.WaitSeconds.P50) + ", " + wait(t.WaitSeconds.P90)
		}
		if t.Finished > 0 {
			slowdown = fmt.Sprintf("%.2f", t.Slowdown.P90)
		}
		if r.priced() {
			fallback = number(t.Fallback.Cost)
		}
		s.Table = append(s.Table, []string{
			cmp.Or(t.Name, "-"), fmt.Sprint(t.Submitted), fmt.Sprintf("%.0f%%", 100*t.Moved.CoreHours/max(t.All.CoreHours, 1e-9)), number(t.Moved.CoreHours), number(t.Moved.GiBHours),
			number(t.Moved.Cost), waits, slowdown, fmt.Sprint(t.Evictions), fmt.Sprint(t.FellBack), fallback,
		})
	}
	if !r.priced() {
		s.Table = withoutColumns(s.Table, "WORTH")
	}
	b := r.Batch
	s.Legend = []string{
		"MOVED is the part of a team's work that would run on lent capacity, and the hours are what that reserves. Hours and money are for a month, and counts for the whole recording.",
		fmt.Sprintf("Of %d jobs, %d would start and %d finish there. %s would throw away %.2f%% of the work.", b.Submitted, b.Started, b.Finished, inspect.Count(b.Evictions, "eviction"), 100*b.Lost),
	}
	if b.Waiting > 0 {
		s.Legend = append(s.Legend, fmt.Sprintf("%d would still be waiting at the end. They stay on the bill, and count in the waits with their time so far.", b.Waiting))
	}
	for _, reason := range slices.Sorted(maps.Keys(r.Ordinary)) {
		s.Legend = append(s.Legend, fmt.Sprintf("%d would stay ordinary, because %s.", r.Ordinary[reason], reason))
	}
	if len(r.run.spec.Adopt) == 0 {
		s.Table = withoutColumns(s.Table, "FALL BACK", "WHICH COSTS")
		s.Legend = append(s.Legend, "Every job is taken to opt in, and to wait for as long as it takes. Give a policy with rules in spec.adopt, with -f, to see what those would do.")
	} else {
		s.Legend = append(s.Legend, "A recording does not show all that keeps a pod ordinary, such as backoffLimit: 0 or a node selector. kubectl gleaner preview checks that.")
	}
	return shortened(s)
}

func (r *Result) offerSection() Section {
	s := Section{Title: "What the nodes would offer", Legend: []string{fmt.Sprintf("They would offer %.1f cores and %.1f GiB on average, and at least %.1f cores and %.1f GiB for 95%% of the time.",
		r.CPU.Methods[byPolicy].Gained, r.Memory.Methods[byPolicy].Gained, r.CPU.Reliable, r.Memory.Reliable)}}
	if hours := r.CPU.ByHour[:]; !slices.Contains(r.run.cpu.seconds[:], 0) {
		low, high := slices.Min(hours), slices.Max(hours)
		s.Legend = append(s.Legend, fmt.Sprintf("By hour of day that goes from %.1f cores at %02d:00 UTC to %.1f at %02d:00.", low, slices.Index(hours, low), high, slices.Index(hours, high)))
	}
	if r.Batch == nil {
		s.Legend = append(s.Legend, "Give --jobs, or name your batch pods with --batch-namespaces or --batch-owner-kinds, to see what would be saved.")
	}
	return s
}

func (r *Result) comparison() (sections []Section) {
	if r.Batch != nil {
		row := func(name string, o *simulate.Outcome) []string {
			return []string{
				name, fmt.Sprintf("%.3f", o.Goodput), fmt.Sprintf("%.2f%%", 100*o.Lost), fmt.Sprintf("%d of %d", o.Finished, o.Submitted), fmt.Sprint(o.Waiting), fmt.Sprint(o.Evictions),
				wait(o.WaitSeconds.P50) + ", " + wait(o.WaitSeconds.P90), fmt.Sprintf("%.2f, %.2f", o.Slowdown.P50, o.Slowdown.P90),
			}
		}
		sections = append(sections, Section{"The jobs, beside a model of Koordinator", [][]string{
			{"METHOD", "GOODPUT", "LOST", "FINISHED", "NEVER STARTED", "EVICTIONS", "WAIT p50, p90", "SLOWDOWN p50, p90"},
			row("Gleaner", r.Batch), row("Koordinator's default", r.KoordinatorBatch),
		}, []string{
			"Goodput is the batch work that was kept, as a share of all the CPU time that services left idle. Lost is the share that evictions threw away.",
			"Koordinator's default stops at 60% of a node's CPU and 65% of its memory, and lends each job its request.",
		}})
	}
	return append(sections, Section{"The forecast, beside the peers' formulas", scoreTable("METHOD", r.CPU.Methods, r.Memory.Methods), []string{
		"Gained is the mean offer. Gleaner's follows the policy's ceilings and acceptedSlowdown, and the peers' stop at capacity.",
		"Captured is the share of what pods requested and did not need in the next hour that the forecast freed.",
		fmt.Sprintf("A violation is one of the %d forecasts that the next hour's peak beat; gain means nothing without it.", r.ScoredSteps),
		"The peers' rows model their formulas. Katalyst's leaves out its load averages and reserves, so it overstates.",
	}})
}

func scoreTable(first string, cpu, memory []Score) [][]string {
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
