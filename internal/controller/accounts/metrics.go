package accounts

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// maxNamedTeams bounds the label's values. A team keeps its own for as long as it has a namespace.
	maxNamedTeams = 200
	otherTeams    = v1alpha1.MetricOthers
)

type teamMetrics struct {
	named    sets.Set[string]
	gauges   map[*prometheus.GaugeVec]func(sum float64, account placement.Account, now time.Time) float64
	counters map[*prometheus.CounterVec]func(installed.Totals) float64
}

func newTeamMetrics() *teamMetrics {
	const prefix = "gleaner_controller_team_"
	type account = placement.Account
	gauge := func(name, help string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, []string{"team"})
	}
	counter := func(name, help string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{"team"})
	}
	sum := func(of func(account) float64) func(float64, account, time.Time) float64 {
		return func(sum float64, a account, _ time.Time) float64 { return sum + of(a) }
	}
	m := &teamMetrics{
		named: sets.New(otherTeams),
		gauges: map[*prometheus.GaugeVec]func(float64, account, time.Time) float64{
			gauge("weight", "The team's share weight."):                                                                 sum(func(a account) float64 { return a.Weight }),
			gauge("share_ratio", "The larger of its parts of the offered CPU and memory."):                              sum(func(a account) float64 { return placement.Part(a.Lent, a.Offered) }),
			gauge("fair_share_ratio", "The part of the offer that is its due."):                                         sum(func(a account) float64 { return a.Fair }),
			gauge("lent_cores", "The CPU requests of its placed reclaimed pods."):                                       sum(func(a account) float64 { return float64(a.Lent.CPU) / 1000 }),
			gauge("lent_bytes", "The memory requests of its placed reclaimed pods, or what they hold if that is more."): sum(func(a account) float64 { return float64(a.Lent.Memory) }),
			gauge("waiting_pods", "Its reclaimed pods that wait for a node."):                                           sum(func(a account) float64 { return float64(a.WaitingPods) }),
			gauge("oldest_wait_seconds", "The age of the oldest of those."): func(longest float64, a account, now time.Time) float64 {
				if a.WaitingPods == 0 {
					return longest
				}
				return max(longest, now.Sub(a.WaitingSince).Seconds())
			},
		},
		counters: map[*prometheus.CounterVec]func(installed.Totals) float64{
			counter("lent_core_seconds_total", "The CPU lent to it, over time."):                  func(t installed.Totals) float64 { return t.CoreSeconds },
			counter("lent_byte_seconds_total", "The memory lent to it, over time."):               func(t installed.Totals) float64 { return t.ByteSeconds },
			counter("evictions_total", "Its reclaimed pods that were evicted or preempted."):      func(t installed.Totals) float64 { return float64(t.Evictions) },
			counter("fallbacks_total", "Its reclaimed pods that were removed at their deadline."): func(t installed.Totals) float64 { return float64(t.Fallbacks) },
		},
	}
	m.update(placement.Teams{}, nil, nil, time.Time{})
	return m
}

func (m *teamMetrics) register(registry prometheus.Registerer) (err error) {
	for gauge := range m.gauges {
		err = errors.Join(err, registry.Register(gauge))
	}
	for counter := range m.counters {
		err = errors.Join(err, registry.Register(counter))
	}
	return err
}

func (m *teamMetrics) label(team string) string {
	if m.named.Len() <= maxNamedTeams {
		m.named.Insert(team)
	}
	if m.named.Has(team) {
		return team
	}
	return otherTeams
}

func (m *teamMetrics) update(teams placement.Teams, accounts map[string]placement.Account, added map[string]installed.Totals, now time.Time) {
	gone := slices.DeleteFunc(m.named.UnsortedList(), func(team string) bool { return team == otherTeams || teams.Has(team) })
	m.named.Delete(gone...)
	byLabel := map[string][]placement.Account{}
	for _, team := range slices.Sorted(maps.Keys(accounts)) {
		byLabel[m.label(team)] = append(byLabel[m.label(team)], accounts[team])
	}
	for counter, of := range m.counters {
		for _, team := range gone {
			counter.DeleteLabelValues(team)
		}
		for team, more := range added {
			counter.WithLabelValues(m.label(team)).Add(of(more))
		}
		for label := range m.named {
			counter.WithLabelValues(label)
		}
	}
	for gauge, fold := range m.gauges {
		for _, team := range gone {
			gauge.DeleteLabelValues(team)
		}
		for label := range m.named {
			value := 0.0
			for _, account := range byLabel[label] {
				value = fold(value, account, now)
			}
			gauge.WithLabelValues(label).Set(value)
		}
	}
}
