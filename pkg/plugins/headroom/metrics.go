package headroom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gleaner.dev/gleaner/internal/rules/placement"
)

func (pl *plugin) metrics() []prometheus.Collector {
	collectors := []prometheus.Collector{
		pl.waker.Wakeups,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "waiting_pods",
			Help: "Reclaimed pods that have been tried and are not yet bound.",
		}, func() float64 { return float64(pl.waker.Waiting()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "oldest_report_age_seconds",
			Help: "Time since the scheduler saw the least recent of the nodes' reports change.",
		}, func() float64 {
			_, oldest := pl.ledger.survey()
			return oldest.Seconds()
		}),
	}
	for state, refusal := range map[string]placement.Refusal{"lending": placement.Admitted, "not_lending": placement.NotLending, "outdated": placement.OutdatedReport} {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "reports",
			Help:        "Nodes' headroom reports, by whether they admit reclaimed pods.",
			ConstLabels: prometheus.Labels{"state": state},
		}, func() float64 {
			counts, _ := pl.ledger.survey()
			return float64(counts[refusal])
		}))
	}
	return collectors
}

func (l *ledger) survey() (counts [placement.Refusals]int, oldest time.Duration) {
	now, freshSince := l.clock.Now(), l.FreshSince()
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, account := range l.accounts {
		if report := &account.report; !report.Time.IsZero() {
			counts[report.Closed(freshSince)]++
			oldest = max(oldest, now.Sub(report.Time))
		}
	}
	return counts, oldest
}
