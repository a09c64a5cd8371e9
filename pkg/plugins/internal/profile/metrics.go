package profile

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"

	"gleaner.dev/gleaner/internal/rules/placement"
)

// figures is what the metrics read of the line.
type figures struct {
	pods, gangs int
	reports     [placement.Refusals]int
	oldest      time.Duration
}

func (s *State) figures() (f figures) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.gate.isClosed() { // so that the replicas' gauges add up
		f.pods, f.gangs = s.line.Waiting()
	}
	f.reports, f.oldest = s.line.Reports(time.Now())
	return f
}

// registerMetrics adds to kube-scheduler's /metrics, with a prefix and the profile as a label.
func (s *State) registerMetrics() error {
	s.wakeups = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "wakeups_total",
		Help: "Turns that the line has given to waiting pods.",
	})
	collectors := []prometheus.Collector{
		s.wakeups,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "waiting_pods",
			Help: "Reclaimed pods that wait in the line.",
		}, func() float64 { return float64(s.figures().pods) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "waiting_gangs",
			Help: "Gangs that wait in the line.",
		}, func() float64 { return float64(s.figures().gangs) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "oldest_report_age_seconds",
			Help: "Time since the scheduler saw the least recent of the nodes' reports change.",
		}, func() float64 { return s.figures().oldest.Seconds() }),
	}
	for state, refusal := range map[string]placement.Refusal{"lending": placement.Admitted, "not_lending": placement.NotLending, "outdated": placement.OutdatedReport} {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "reports",
			Help:        "Nodes' headroom reports, by whether they admit reclaimed pods.",
			ConstLabels: prometheus.Labels{"state": state},
		}, func() float64 { return float64(s.figures().reports[refusal]) }))
	}
	registry := prometheus.WrapRegistererWith(prometheus.Labels{"profile": s.Framework.ProfileName()},
		prometheus.WrapRegistererWithPrefix("gleaner_scheduler_", legacyregistry.Registerer()))
	for _, collector := range collectors {
		registry.Unregister(collector) // that of an earlier scheduler in this process
		if err := registry.Register(collector); err != nil {
			return err
		}
	}
	return nil
}
