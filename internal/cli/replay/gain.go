package replay

import (
	"fmt"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/cli/simulate"
)

const hoursInAMonth = 730

// Prices are in any one currency.
type Prices struct{ CoreHour, GiBHour float64 }

// Gain is what the jobs would otherwise have needed or, without jobs, the mean offer.
type Gain struct {
	// Nodes counts nodes of the cluster's mean size.
	Nodes float64 `json:"nodes"`
	Cores float64 `json:"cores"`
	GiB   float64 `json:"gib"`
	// PerMonth is what the cores and GiB cost in 730 hours, if prices are given.
	PerMonth float64 `json:"perMonth,omitempty"`
}

// supply is the cluster's offer of one resource over the scored time.
type supply struct {
	amounts       simulate.Distribution
	sums, seconds [24]float64
}

func (s *supply) add(from time.Time, length time.Duration, offer float64) {
	hour := from.UTC().Hour()
	s.amounts.Add(offer, length.Seconds())
	s.sums[hour], s.seconds[hour] = s.sums[hour]+offer*length.Seconds(), s.seconds[hour]+length.Seconds()
}

func (s *supply) byHour() (means [24]float64) {
	for hour, seconds := range s.seconds {
		if seconds > 0 {
			means[hour] = s.sums[hour] / seconds
		}
	}
	return means
}

func (r *Result) gain(nodes float64, prices Prices) Gain {
	g := Gain{Cores: r.CPU.Methods[byPolicy].Gained, GiB: r.Memory.Methods[byPolicy].Gained}
	inNodes := func(amount, capacity float64) float64 { return nodes * amount / max(capacity, 1e-9) }
	// An offer is worth its scarcer resource, and work would need nodes for its larger one.
	g.Nodes = min(inNodes(g.Cores, r.CPU.Capacity), inNodes(g.GiB, r.Memory.Capacity))
	if r.Batch != nil {
		var seconds float64
		for _, inHour := range r.run.cpu.seconds {
			seconds += inHour
		}
		g.Cores, g.GiB = r.Batch.CoreHours*3600/max(seconds, 1), r.Batch.GiBHours*3600/max(seconds, 1)
		g.Nodes = max(inNodes(g.Cores, r.CPU.Capacity), inNodes(g.GiB, r.Memory.Capacity))
	}
	g.PerMonth = hoursInAMonth * (g.Cores*prices.CoreHour + g.GiB*prices.GiBHour)
	return g
}

// Headline says what is gained, in one sentence.
func (r *Result) Headline() string {
	g, format := r.Gain, "The jobs would get %.1f nodes' worth of work done on lent capacity: %.1f cores and %.1f GiB on average"
	if r.Batch == nil {
		format = "There is room for %.1f nodes' worth of batch work: %.1f cores and %.1f GiB on average"
	}
	text := fmt.Sprintf(format, g.Nodes, g.Cores, g.GiB)
	if g.PerMonth > 0 {
		text += fmt.Sprintf(", which cost %.0f a month at your prices", g.PerMonth)
	}
	return text + "."
}

// Findings answer a buyer's next questions, a sentence to a line.
func (r *Result) Findings() []string {
	lines := []string{fmt.Sprintf("An offer of %.1f cores holds 95%% of the time, and so does one of %.1f GiB.", r.CPU.Reliable, r.Memory.Reliable)}
	if hours := r.CPU.ByHour[:]; !slices.Contains(r.run.cpu.seconds[:], 0) {
		low, high := slices.Min(hours), slices.Max(hours)
		lines = append(lines, fmt.Sprintf("By hour of day it goes from %.1f cores at %02d:00 UTC to %.1f at %02d:00.", low, slices.Index(hours, low), high, slices.Index(hours, high)))
	}
	b := r.Batch
	if b == nil {
		return append(lines, "Give --jobs to see how much of it real jobs would use, and how they would fare.")
	}
	if b.Started > 0 {
		lines = append(lines, fmt.Sprintf("Of the %d jobs that start, half wait at most %s, and nine in ten at most %s.", b.Started, wait(b.WaitSeconds.P50), wait(b.WaitSeconds.P90)))
	}
	if b.Started < b.Submitted {
		lines = append(lines, fmt.Sprintf("Of the %d that are submitted, %d are still waiting at the end, and are not in the waits.", b.Submitted, b.Submitted-b.Started))
	}
	if b.Finished > 0 {
		lines = append(lines, fmt.Sprintf("Of the %d that finish, nine in ten take at most %.2f times as long as on their own node.", b.Finished, b.Slowdown.P90))
	}
	return append(lines, fmt.Sprintf("There are %d evictions, or %.2f for each 100 jobs that start, and they throw away %.2f%% of the work.",
		b.Evictions, 100*float64(b.Evictions)/float64(max(b.Started, 1)), 100*b.Lost))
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

// BatchTable compares what became of the jobs. Its first row is the header.
func (r *Result) BatchTable() [][]string {
	row := func(name string, o *simulate.Outcome) []string {
		return []string{
			name, fmt.Sprintf("%.3f", o.Goodput), fmt.Sprintf("%.2f%%", 100*o.Lost), fmt.Sprintf("%d of %d", o.Finished, o.Submitted), fmt.Sprint(o.Evictions),
			wait(o.WaitSeconds.P50) + ", " + wait(o.WaitSeconds.P90), fmt.Sprintf("%.2f, %.2f", o.Slowdown.P50, o.Slowdown.P90),
		}
	}
	return [][]string{
		{"METHOD", "GOODPUT", "LOST", "FINISHED", "EVICTIONS", "WAIT p50, p90", "SLOWDOWN p50, p90"},
		row("Gleaner", r.Batch), row("Koordinator's default", r.KoordinatorBatch),
	}
}

// BatchLegend explains that table.
func (r *Result) BatchLegend() []string {
	return []string{
		"Goodput is the batch work that was kept, as a share of all the CPU time that services left idle.",
		"Lost is the share of batch work that evictions threw away. Every job uses all that it requests.",
	}
}
