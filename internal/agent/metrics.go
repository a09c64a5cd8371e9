package agent

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

type metrics struct {
	registry *prometheus.Registry
	observed time.Time
	counted  map[prometheus.Counter]uint64

	capacity, onlineUse, onlineForecast, budget, lendable, offered, lent, used *prometheus.GaugeVec

	protection, uplink, networkBudget *prometheus.GaugeVec
	condition, pods                   *prometheus.GaugeVec
	throttledPods, lastReport         prometheus.Gauge
	evictions, misses                 *prometheus.CounterVec
	repairs                           prometheus.Counter
	stalls                            *stallMetrics
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	prefixed := prometheus.WrapRegistererWithPrefix("gleaner_agent_", registry)
	factory := promauto.With(prefixed)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	amount := func(name, help string) *prometheus.GaugeVec {
		return gauge(name, help+" In cores or bytes.", "resource")
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		registry: registry, counted: map[prometheus.Counter]uint64{}, stalls: newStallMetrics(),

		capacity:       amount("capacity", "The node's capacity."),
		onlineUse:      amount("online_use", "What online pods and the system use."),
		onlineForecast: amount("online_forecast", "The expected online peak over the next hour."),
		budget:         amount("budget", "What reclaimed pods may use. For CPU, what they were held to in the last few seconds."),
		lendable:       amount("lendable", "What the node offers while it is Lending, and would offer in a dry run."),
		offered:        amount("offered", "What the node offers."),
		lent:           amount("lent", "What reclaimed pods request."),
		used:           amount("used", "What reclaimed pods use."),

		condition:     gauge("condition", "1 while a NodeHeadroom condition is True, else 0.", "type"),
		protection:    gauge("protection", "1 for the state that each resource's protection is in, else 0.", "resource", "state"),
		uplink:        gauge("uplink_bytes_per_second", "The traffic on the node's uplink.", "direction"),
		networkBudget: gauge("network_budget_bytes_per_second", "What online traffic leaves reclaimed pods, or 0 while the bandwidth is not known.", "direction"),
		pods:          gauge("reclaimed_pods", "Reclaimed pods on the node.", "mode"),
		throttledPods: gauge("throttled_pods", "Reclaimed pods that ran out of CPU quota, their own or the pool's, in the last second.").WithLabelValues(),
		lastReport:    gauge("last_report_timestamp_seconds", "When the NodeHeadroom was last written.").WithLabelValues(),
		evictions:     counter("evictions_total", "Evictions and local kills, by their event's reason.", "reason", "result"),
		misses:        counter("forecast_misses_total", "Five-minute periods whose forecast was beaten by online use in the hour after.", "resource"),
		repairs:       counter("drift_repaired_total", "Cgroup values that something else had overwritten.").WithLabelValues(),
	}
	prefixed.MustRegister(m.stalls)
	// A counter that starts at its first event hides that event from increase().
	for _, reason := range []string{v1alpha1.EventEvictedForMemory, v1alpha1.EventEvictedForSuppression, v1alpha1.EventKilledForMemory} {
		for _, result := range []string{"done", "refused"} {
			m.evictions.WithLabelValues(reason, result)
		}
	}
	return m
}

func (m *metrics) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	return mux
}

// observe takes a nil writer while the cgroups have not been found.
func (m *metrics) observe(s *sense.Snapshot, d *decide.Decision, lender *decide.Lender, writer *cgroup.Writer) {
	if s.Census != nil && s.Census.Stalls != nil {
		m.stalls.observe(s.Census.Stalls)
	}
	if s.Now.Sub(m.observed) < time.Second {
		return
	}
	m.observed = s.Now
	outlook := &d.Outlook
	for _, p := range outlook.Protections.List() {
		for _, state := range []string{v1alpha1.ProtectionReady, v1alpha1.ProtectionLimiting, v1alpha1.ProtectionOff, v1alpha1.ProtectionUnavailable} {
			m.protection.WithLabelValues(p.Resource, state).Set(oneIf(p.State == state))
		}
	}
	for way, direction := range []string{"send", "receive"} {
		m.uplink.WithLabelValues(direction).Set(float64(s.Sample.Uplink.Traffic[way]) / 8)
		m.networkBudget.WithLabelValues(direction).Set(float64(d.Network.Budget[way]) / 8)
	}
	m.observeResource("cpu", 1000, outlook.CPU, outlook.Lending(), lender.CPUHistory)
	m.observeResource("memory", 1, outlook.Memory, outlook.Lending(), lender.MemoryHistory)
	for _, condition := range outlook.Conditions.List() {
		m.condition.WithLabelValues(condition.Type).Set(oneIf(condition.Status == metav1.ConditionTrue))
	}
	var inPlace, pooled, throttled float64
	for i, t := range s.Tenants {
		inPlace += oneIf(t.InPlace)
		pooled += oneIf(t.InPool())
		throttled += oneIf(s.Sample.Reclaimed[i].Throttled)
	}
	m.pods.WithLabelValues(string(v1alpha1.IsolationInPlace)).Set(inPlace)
	m.pods.WithLabelValues(string(v1alpha1.IsolationPool)).Set(pooled)
	m.throttledPods.Set(throttled)
	if writer != nil {
		m.raise(m.repairs, writer.Repairs)
	}
}

func (m *metrics) observeResource(resource string, unit float64, terms *offer.Terms, isLending bool, history *forecast.History) {
	if terms == nil {
		terms = &offer.Terms{}
	}
	for gauge, value := range map[*prometheus.GaugeVec]int64{
		m.capacity: terms.Capacity, m.onlineUse: terms.OnlineUse, m.onlineForecast: terms.OnlineForecast,
		m.budget: terms.Budget, m.lendable: terms.Offer, m.lent: terms.ReclaimedRequests, m.used: terms.ReclaimedUse,
	} {
		gauge.WithLabelValues(resource).Set(float64(value) / unit)
	}
	m.offered.WithLabelValues(resource).Set(oneIf(isLending) * float64(terms.Offer) / unit)
	m.raise(m.misses.WithLabelValues(resource), history.Misses())
}

// raise brings a counter up to a total that is kept elsewhere.
func (m *metrics) raise(counter prometheus.Counter, total uint64) {
	counter.Add(float64(total - m.counted[counter]))
	m.counted[counter] = total
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
