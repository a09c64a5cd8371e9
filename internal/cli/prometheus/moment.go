package prometheus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// around is how far before and after a time a Moment reaches.
	around = 5 * time.Minute
	// A stall stays in the agent's metric for a minute, and is scraped some time after that.
	stallLingers = 90 * time.Second
)

// Moment is what happened around one pod at one time. Its JSON form is explain's.
type Moment struct {
	Pod  string    `json:"pod"`
	Node string    `json:"node"`
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Reclaimed is whether the pod is itself.
	Reclaimed  bool        `json:"reclaimed,omitempty"`
	Neighbours []Neighbour `json:"reclaimedPods"`
	// Stalls is by cpu, memory and io. One that was not measured is absent.
	Stalls map[string]Stall `json:"stalls"`
	// OwnLimit is the share of its CPU periods in which it ran into its own limit.
	OwnLimit float64 `json:"throttledByOwnLimit"`
	// Agent is absent if Prometheus has none of its series.
	Agent *Agent `json:"agent,omitempty"`
}

// Neighbour is a reclaimed pod, with its mean rates and its peak memory. Those that were not measured are absent.
type Neighbour struct {
	Pod          string   `json:"pod"`
	Cores        *float64 `json:"cores,omitempty"`
	MemoryBytes  *float64 `json:"memoryBytes,omitempty"`
	DiskBytes    *float64 `json:"diskBytesPerSecond,omitempty"`
	NetworkBytes *float64 `json:"networkBytesPerSecond,omitempty"`
}

// Stall is the largest share of ten seconds for which the pod's workload waited on its node.
type Stall struct {
	Ratio float64 `json:"ratio"`
	// AtMost means that the ratio is that of the worst among the workloads which the agent did not name.
	AtMost bool `json:"atMost,omitempty"`
	// Beside is the ratio in the times when a reclaimed pod was on the node.
	Beside float64 `json:"besideReclaimedPods"`
	// Before is the share of the hour before, as far as that was measured, in which it had such stalls too.
	Before *float64 `json:"before,omitempty"`
}

// Agent is what the node's agent saw and did.
type Agent struct {
	Cores            float64            `json:"nodeCores"`
	MostOnlineCores  float64            `json:"mostOnlineCores"`
	MostLentCores    float64            `json:"mostReclaimedCores"`
	LeastBudgetCores float64            `json:"leastBudgetCores"`
	MostBudgetCores  float64            `json:"mostBudgetCores"`
	MostPods         int                `json:"mostReclaimedPods"`
	Protections      map[string]string  `json:"protections"` // each resource's most telling state
	Evictions        map[string]float64 `json:"evictions"`   // by reason
}

// ReadMoment needs neither the pod nor its node to exist any more.
func (s *Server) ReadMoment(ctx context.Context, namespace, name string, at, now time.Time) (*Moment, error) {
	during := span{at.Add(-around), slices.MinFunc([]time.Time{at.Add(around), now}, time.Time.Compare).Truncate(time.Second)}
	during.start = during.start.Truncate(time.Second)
	info, err := s.findPod(ctx, namespace, name, at, during)
	if err != nil {
		return nil, err
	}
	m := &Moment{Pod: podName(info), Node: string(info["node"]), Neighbours: []Neighbour{}, Stalls: map[string]Stall{}}
	if _, err := s.checkOneCluster(ctx, during.over("max_over_time", s.series("kube_node_status_capacity", fmt.Sprintf("node=%q", m.Node))), during); err != nil {
		return nil, err
	}
	r := &momentReader{Server: s, Moment: m, during: during, onNode: fmt.Sprintf(",node=%q", m.Node)}
	r.narrow(ctx, namespace, name)
	r.readNeighbours(ctx)
	r.readAgent(ctx)
	r.readStalls(ctx, cmp.Or(workloadOf(info), namespace+"/Pod/"+name))
	periods := func(metric string) string {
		return "max by (container) (" + r.during.over("increase", s.series(metric, fmt.Sprintf("namespace=%q,pod=%q", namespace, name))) + ")"
	}
	r.each(ctx, "max("+periods("container_cpu_cfs_throttled_periods_total")+" / ("+periods("container_cpu_cfs_periods_total")+" > 0))", func(_ model.Metric, v float64) { m.OwnLimit = v })
	return m, r.err
}

// findPod returns its kube_pod_info. A StatefulSet's pod may have been on two nodes within the span.
func (s *Server) findPod(ctx context.Context, namespace, name string, at time.Time, during span) (model.Metric, error) {
	selector := s.series("kube_pod_info", fmt.Sprintf(`namespace=%q,pod=%q,node!=""`, namespace, name))
	found, err := s.checkOneCluster(ctx, during.over("max_over_time", selector), during)
	if err != nil {
		return nil, err
	}
	if len(found) > 0 {
		if then, err := s.at(ctx, selector, at); err != nil || len(then) > 0 {
			found = append(then, found...)
			return found[0].Metric, err
		}
		return found[0].Metric, nil
	}
	others, err := s.at(ctx, "max by (pod) ("+during.over("max_over_time", s.series("kube_pod_info", fmt.Sprintf("namespace=%q", namespace)))+")", during.end)
	stem, _, _ := strings.Cut(name, "-")
	var alike []string
	for _, other := range others {
		if pod := string(other.Metric["pod"]); strings.HasPrefix(pod, stem) && len(alike) < 5 {
			alike = append(alike, pod)
		}
	}
	advice := "check the name, -n and the time, and that it scrapes kube-state-metrics"
	if len(alike) > 0 {
		advice = "the namespace then had " + strings.Join(alike, ", ")
	}
	return nil, cmp.Or(err, s.lacks(fmt.Sprintf("kube_pod_info of %s/%s on a node at %s", namespace, name, at.Format("2006-01-02 15:04 MST")), advice))
}

// momentReader does nothing more after an error.
type momentReader struct {
	*Server
	*Moment

	during    span
	onNode    string
	agentPods []string
	err       error
}

func (r *momentReader) each(ctx context.Context, query string, take func(model.Metric, float64)) {
	if r.err != nil {
		return
	}
	var matrix model.Matrix
	matrix, r.err = r.at(ctx, query, r.during.end)
	for _, series := range matrix {
		if !math.IsNaN(valueOf(series)) {
			take(series.Metric, valueOf(series))
		}
	}
}

// atAnyStep is the most or the least that a query gives within the span.
func (r *momentReader) atAnyStep(extreme, query string) string {
	return fmt.Sprintf("%s_over_time((%s)[%s:15s])", extreme, query, r.during.window())
}

// narrow leaves out the time before and after the pod. The stalls then were those of its workload's other pods.
func (r *momentReader) narrow(ctx context.Context, namespace, name string) {
	seen, life := "timestamp("+r.series("kube_pod_info", fmt.Sprintf("namespace=%q,pod=%q", namespace, name)+r.onNode)+")", r.during
	r.each(ctx, "min("+r.atAnyStep("min", seen)+")", func(_ model.Metric, first float64) {
		life.start = life.start.Add(max(time.Unix(int64(first), 0).Sub(life.start)-time.Minute, 0))
	})
	r.each(ctx, "max("+r.atAnyStep("max", seen)+")", func(_ model.Metric, last float64) {
		life.end = life.end.Add(min(time.Unix(int64(last), 0).Sub(life.end)+stallLingers, 0))
	})
	if life.end.After(life.start) {
		r.during = life
	}
	r.From, r.To = r.during.start, r.during.end
}

func (r *momentReader) readNeighbours(ctx context.Context) {
	if r.err != nil {
		return
	}
	var reclaimed map[string]bool
	reclaimed, r.err = r.reclaimedPods(ctx, r.during, r.onNode)
	r.Reclaimed = reclaimed[r.Pod]
	found, names := map[string]*Neighbour{}, map[string]bool{}
	ended := fmt.Sprintf("%s < %d", r.during.over("max_over_time", r.series("kube_pod_completion_time", "")), r.during.start.Unix())
	running := r.during.over("max_over_time", r.series("kube_pod_status_phase", `phase="Running"`)) + " == 1"
	r.each(ctx, fmt.Sprintf("max by (namespace, pod) (%s unless on (namespace, pod) (%s unless on (namespace, pod) %s))",
		r.during.over("max_over_time", r.series("kube_pod_info", r.onNode[1:])), ended, running), func(m model.Metric, _ float64) {
		if name := podName(m); reclaimed[name] && name != r.Pod {
			found[name], names[string(m["pod"])] = &Neighbour{Pod: name}, true
		} else if strings.HasPrefix(string(m["pod"]), "gleaner-agent-") {
			r.agentPods = append(r.agentPods, string(m["pod"]))
		}
	})
	if len(found) == 0 {
		return
	}
	these := ",pod=~" + anyOf(slices.Collect(maps.Keys(names)))
	rates := func(first, second string) string {
		sum := func(metric string) string {
			return r.podUse(metric, these, func(counter string) string {
				return "sum without (device, interface) (" + r.during.over("deriv", counter) + " >= 0)"
			})
		}
		return sum(first) + " + " + sum(second)
	}
	for query, field := range map[string]func(*Neighbour) **float64{
		r.podUse(cpuUse, these, func(counter string) string { return r.during.over("deriv", counter) + " >= 0" }): func(n *Neighbour) **float64 { return &n.Cores },
		r.podUse(memoryUse, these, func(gauge string) string { return r.during.over("max_over_time", gauge) }):    func(n *Neighbour) **float64 { return &n.MemoryBytes },
		rates("container_fs_reads_bytes_total", "container_fs_writes_bytes_total"):                                func(n *Neighbour) **float64 { return &n.DiskBytes },
		rates("container_network_receive_bytes_total", "container_network_transmit_bytes_total"):                  func(n *Neighbour) **float64 { return &n.NetworkBytes },
	} {
		r.each(ctx, query, func(m model.Metric, v float64) {
			if neighbour := found[podName(m)]; neighbour != nil {
				*field(neighbour) = &v
			}
		})
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		r.Neighbours = append(r.Neighbours, *found[name])
	}
	slices.SortStableFunc(r.Neighbours, func(a, b Neighbour) int { return cmp.Compare(*cmp.Or(b.Cores, new(0.0)), *cmp.Or(a.Cores, new(0.0))) })
}

// ofAgent applies a function to one of the agent's metrics. Where they have no node label, its pod's name leads to them.
func (r *momentReader) ofAgent(during span, function, metric, matchers string) string {
	query := during.over(function, r.series("gleaner_agent_"+metric, matchers+r.onNode))
	if len(r.agentPods) > 0 {
		query += " or " + during.over(function, r.series("gleaner_agent_"+metric, matchers+",pod=~"+anyOf(r.agentPods)))
	}
	return "(" + query + ")"
}

func (r *momentReader) readAgent(ctx context.Context) {
	const cpu = `resource="cpu"`
	a := &Agent{Protections: map[string]string{}, Evictions: map[string]float64{}}
	for _, figure := range []struct {
		extreme, metric string
		into            *float64
	}{
		{"max", "capacity", &a.Cores}, {"max", "online_use", &a.MostOnlineCores}, {"max", "used", &a.MostLentCores},
		{"min", "budget", &a.LeastBudgetCores}, {"max", "budget", &a.MostBudgetCores},
	} {
		r.each(ctx, figure.extreme+r.ofAgent(r.during, figure.extreme+"_over_time", figure.metric, cpu), func(_ model.Metric, v float64) { *figure.into, r.Agent = v, a })
	}
	r.each(ctx, "sum(max by (mode) "+r.ofAgent(r.during, "max_over_time", "reclaimed_pods", "")+")", func(_ model.Metric, v float64) { a.MostPods = int(v) })
	telling := []string{v1alpha1.ProtectionReady, v1alpha1.ProtectionOff, v1alpha1.ProtectionUnavailable, v1alpha1.ProtectionLimiting}
	r.each(ctx, "max by (resource, state) "+r.ofAgent(r.during, "max_over_time", "protection", "")+" == 1", func(m model.Metric, _ float64) {
		if resource, state := string(m["resource"]), string(m["state"]); slices.Index(telling, state) > slices.Index(telling, a.Protections[resource]) {
			a.Protections[resource] = state
		}
	})
	r.each(ctx, "max by (reason) "+r.ofAgent(r.during, "increase", "evictions_total", `result="done"`)+" > 0", func(m model.Metric, v float64) {
		a.Evictions[string(m["reason"])] = math.Round(v)
	})
}

func (r *momentReader) readStalls(ctx context.Context, workload string) {
	const metric = "service_stall_ratio"
	own, others := fmt.Sprintf("workload=%q", workload), fmt.Sprintf("workload=%q", v1alpha1.MetricOthers)
	r.each(ctx, "max by (resource) "+r.ofAgent(r.during, "max_over_time", metric, others), func(m model.Metric, v float64) {
		r.Stalls[string(m["resource"])] = Stall{Ratio: v, AtMost: true}
	})
	r.each(ctx, "max by (resource) "+r.ofAgent(r.during, "max_over_time", metric, own), func(m model.Metric, v float64) {
		r.Stalls[string(m["resource"])] = Stall{Ratio: v}
	})
	lately := span{r.during.end.Add(-stallLingers), r.during.end}
	unshared := "max" + r.ofAgent(lately, "max_over_time", "reclaimed_pods", "") + " == 0"
	stalled := "max by (resource) " + r.ofAgent(span{r.during.end.Add(-time.Minute), r.during.end}, "max_over_time", metric, own)
	r.each(ctx, r.atAnyStep("max", stalled+" unless on () ("+unshared+")"), func(m model.Metric, v float64) {
		stall := r.Stalls[string(m["resource"])]
		stall.Beside = min(v, stall.Ratio)
		r.Stalls[string(m["resource"])] = stall
	})
	// The whole less the span is the hour before.
	whole := span{r.during.start.Add(-time.Hour), r.during.end}
	samples := func(matchers string) string {
		count := func(during span) string {
			return "max by (resource) " + r.ofAgent(during, "count_over_time", metric, matchers)
		}
		return "(" + count(whole) + " - " + count(r.during) + ")"
	}
	r.each(ctx, samples(own)+" / ("+samples(others)+" > 0)", func(m model.Metric, v float64) {
		stall := r.Stalls[string(m["resource"])]
		stall.Before = new(min(v, 1))
		r.Stalls[string(m["resource"])] = stall
	})
}
