package replay

import (
	"time"

	"gleaner.dev/gleaner/internal/cli/simulate"
)

const hoursInAMonth = 730

// Prices are in any one currency.
type Prices struct{ CoreHour, GiBHour float64 }

// Of is the cost of so many core-hours and GiB-hours.
func (p Prices) Of(cores, gib float64) float64 { return cores*p.CoreHour + gib*p.GiBHour }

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

// gain takes what the jobs would have reserved in the scored time. Work that is left over from the warm-up does not add to that.
func (r *Result) gain(nodes float64, demand amount) Gain {
	g := Gain{Cores: r.CPU.Methods[byPolicy].Gained, GiB: r.Memory.Methods[byPolicy].Gained}
	inNodes := func(amount, capacity float64) float64 { return nodes * amount / max(capacity, 1e-9) }
	// An offer is worth its scarcer resource, and work would need nodes for its larger one.
	g.Nodes = min(inNodes(g.Cores, r.CPU.Capacity), inNodes(g.GiB, r.Memory.Capacity))
	if r.Batch != nil {
		hours := max(r.run.ledger.length, time.Second).Hours()
		g.Cores, g.GiB = min(r.Batch.CoreHours, demand.cores)/hours, min(r.Batch.GiBHours, demand.gib)/hours
		g.Nodes = max(inNodes(g.Cores, r.CPU.Capacity), inNodes(g.GiB, r.Memory.Capacity))
	}
	g.PerMonth = hoursInAMonth * r.run.prices.Of(g.Cores, g.GiB)
	return g
}
