package agent

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// A stall stays in the metric for a minute of censuses, so that it meets a scrape.
	censusesKept = 6
	// Only so many workloads get a series for each resource, and only for a stall that a service could feel.
	namedWorkloads = 10
	notableStall   = 0.05
)

// stallMetrics exports services' stalls, with a bounded number of series.
type stallMetrics struct {
	desc   *prometheus.Desc
	recent []sense.ServiceStalls
	// series is replaced whole, so that a scrape never sees half of them.
	series atomic.Pointer[[]prometheus.Metric]
}

func newStallMetrics() *stallMetrics {
	m := &stallMetrics{desc: prometheus.NewDesc("service_stall_ratio",
		"The largest share of 10 seconds, in the last minute, for which an online pod waited for cpu, memory or io."+
			" The ten worst workloads from 0.05 up are named, and (other) is the worst of the rest.", []string{"resource", "workload"}, nil)}
	m.series.Store(new([]prometheus.Metric))
	return m
}

func (m *stallMetrics) Describe(to chan<- *prometheus.Desc) { to <- m.desc }

func (m *stallMetrics) Collect(to chan<- prometheus.Metric) {
	for _, series := range *m.series.Load() {
		to <- series
	}
}

func (m *stallMetrics) observe(stalls sense.ServiceStalls) {
	m.recent = append(m.recent[max(len(m.recent)+1-censusesKept, 0):], stalls)
	var series []prometheus.Metric
	for resource := range stalls {
		worst := map[string]float64{}
		for _, census := range m.recent {
			for workload, share := range census[resource] {
				worst[workload] = max(worst[workload], share)
			}
		}
		for workload, share := range nameTheWorst(worst) {
			series = append(series, prometheus.MustNewConstMetric(m.desc, prometheus.GaugeValue, share, resource, workload))
		}
	}
	m.series.Store(&series)
}

func nameTheWorst(shares map[string]float64) map[string]float64 {
	ranked := slices.SortedFunc(maps.Keys(shares), func(a, b string) int { return cmp.Or(cmp.Compare(shares[b], shares[a]), cmp.Compare(a, b)) })
	named := map[string]float64{v1alpha1.MetricOthers: 0}
	for i, workload := range ranked {
		if i == namedWorkloads || shares[workload] < notableStall {
			named[v1alpha1.MetricOthers] = shares[workload]
			break
		}
		named[workload] = shares[workload]
	}
	return named
}
