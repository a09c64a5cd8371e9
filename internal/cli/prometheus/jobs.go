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

	"gleaner.dev/gleaner/internal/cli/trace"
)

// batchPod is what the series have said of one pod so far. Times are Unix seconds, and 0 if they are not known.
type batchPod struct {
	trace.Job

	reclaimed                 bool
	started, completed        float64
	firstSample, lastSample   float64
	lastRunning               float64
	coreSeconds, ratedSeconds float64
}

// jobReader follows batch pods from span to span. It asks for each pod's own times, since steps would miss a short pod, or see it for too long.
type jobReader struct {
	*reader

	open   map[podID]*batchPod
	jobs   []trace.Job
	scrape float64 // the seconds between two samples, once that is needed
	// untimed counts the pods that started in the period and have nothing to show for how long they ran.
	untimed int
}

// podID tells a pod from an earlier one of its name.
type podID struct{ name, uid string }

// readJobs is a pass of its own, since a replay needs a job's length when it starts.
func (p *reader) readJobs(ctx context.Context) error {
	r := &jobReader{reader: p}
	if err := p.eachSpan(ctx, p.period(), func(during span) error { return r.read(ctx, during) }); err != nil {
		return err
	}
	r.close(nil)
	if err := p.scope.CheckPodLabels(p.podLabels); err != nil {
		return err
	}
	if r.untimed > len(r.jobs)/10 {
		return fmt.Errorf("in %s, %d of %d batch pods have no kube_pod_completion_time, no kube_pod_status_phase and no use, so nothing says how long they ran: keep those series",
			p.name, r.untimed, r.untimed+len(r.jobs))
	}
	for _, namespace := range p.scope.BatchNamespaces {
		if !slices.ContainsFunc(r.jobs, func(job trace.Job) bool { return strings.EqualFold(job.Team, strings.TrimSpace(namespace)) }) {
			p.note("No pod ran in the batch namespace %q.", namespace)
		}
	}
	if r.untimed > 0 {
		p.note("%d batch pods left no sign of having run, and are left out.", r.untimed)
	}
	p.found.SetRecordedJobs(r.jobs)
	return nil
}

// read changes nothing unless all its queries succeed.
func (r *jobReader) read(ctx context.Context, during span) error {
	pods, err := r.list(ctx, during)
	if err == nil && len(pods) > 0 {
		err = r.measure(ctx, during, pods)
	}
	if err == nil {
		r.close(pods)
		r.open = pods
	}
	return err
}

// list returns the span's batch pods, with what earlier spans have said of them.
func (r *jobReader) list(ctx context.Context, during span) (map[podID]*batchPod, error) {
	traits, err := r.readTraits(ctx, during)
	if err != nil {
		return nil, err
	}
	infos, err := r.at(ctx, "max by (uid, "+podInfoLabels+") ("+during.over("max_over_time", r.series("kube_pod_info", `node!=""`))+")", during.end)
	pods := map[podID]*batchPod{}
	for _, series := range infos {
		m := series.Metric
		id, described := podID{podName(m), string(m["uid"])}, traits.podOf(m)
		node, known := r.nodeIndex[string(m["node"])]
		if before := r.open[id]; before != nil {
			pods[id] = new(*before)
		} else if terms, batch := r.scope.Terms(described); batch && known {
			pods[id] = &batchPod{reclaimed: described.Reclaimed, Job: trace.Job{
				Team: trace.Intern(described.Namespace), Workload: trace.Intern(described.Workload()), Ran: node + 1, Terms: terms,
			}}
		}
	}
	return pods, err
}

func (r *jobReader) measure(ctx context.Context, during span, pods map[podID]*batchPod) error {
	byName, namespaces := map[string][]*batchPod{}, map[string]bool{}
	for id, pod := range pods {
		byName[id.name], namespaces[pod.Team] = append(byName[id.name], pod), true
	}
	here := ",namespace=~" + anyOf(slices.Collect(maps.Keys(namespaces)))
	ask := func(query string, take func(*batchPod, *model.SampleStream)) error {
		matrix, err := r.at(ctx, query, during.end)
		for _, series := range matrix {
			found := byName[podName(series.Metric)]
			if uid := string(series.Metric["uid"]); uid != "" && pods[podID{podName(series.Metric), uid}] != nil {
				found = []*batchPod{pods[podID{podName(series.Metric), uid}]}
			}
			for _, pod := range found {
				if !math.IsNaN(valueOf(series)) {
					take(pod, series)
				}
			}
		}
		return err
	}
	for _, q := range r.questions(during, here) {
		if q.needed != nil && !slices.ContainsFunc(slices.Collect(maps.Values(pods)), q.needed) {
			continue
		}
		if err := ask(q.query, q.take); err != nil {
			return err
		}
	}
	return r.findScrapeInterval(ctx, during)
}

type question struct {
	query  string
	take   func(*batchPod, *model.SampleStream)
	needed func(*batchPod) bool // by any pod, or nil for always
}

// questions come in an order in which each can go by the answers before it.
func (r *jobReader) questions(during span, here string) []question {
	largest := func(metric, matchers string) string {
		return during.over("max_over_time", r.series(metric, matchers+here))
	}
	// timestamp gives a sample's own time, and not that of a later moment at which it is still returned.
	sampled := func(extreme, metric, matchers, condition string) string {
		selector := r.series(metric, matchers+here)
		if condition != "" {
			condition = " and " + selector + condition
		}
		return fmt.Sprintf("%s by (namespace, pod, uid) (%[1]s_over_time((timestamp(%s)%s)[%s:1m]))", extreme, selector, condition, during.window())
	}
	latest := func(field func(*batchPod) *float64) func(*batchPod, *model.SampleStream) {
		return func(pod *batchPod, s *model.SampleStream) { *field(pod) = max(*field(pod), valueOf(s)) }
	}
	const named = `pod!=""`
	return []question{
		{query: "max by (namespace, pod, uid) (" + largest("kube_pod_start_time", named) + ")", take: latest(func(p *batchPod) *float64 { return &p.started })},
		{query: "max by (namespace, pod, uid) (" + largest("kube_pod_completion_time", named) + ")", take: latest(func(p *batchPod) *float64 { return &p.completed })},
		{query: sampled("max", memoryUse, named, ""), take: latest(func(p *batchPod) *float64 { return &p.lastSample })},
		{
			query: sampled("min", memoryUse, named, ""), needed: func(p *batchPod) bool { return p.started == 0 && p.firstSample == 0 },
			take: func(p *batchPod, s *model.SampleStream) { p.firstSample = cmp.Or(p.firstSample, valueOf(s)) },
		},
		{
			query: sampled("max", "kube_pod_status_phase", `phase="Running"`, " == 1"), needed: func(p *batchPod) bool { return p.completed == 0 },
			take: latest(func(p *batchPod) *float64 { return &p.lastRunning }),
		},
		{
			query: fmt.Sprintf("sum by (namespace, pod, uid, resource) (max by (namespace, pod, uid, container, resource) (%s or (%s and on (namespace, pod, container) %s)))",
				largest("kube_pod_container_resource_requests", cpuOrMemory), largest("kube_pod_init_container_resource_requests", cpuOrMemory),
				largest("kube_pod_init_container_info", `restart_policy="Always"`)),
			take: func(p *batchPod, s *model.SampleStream) {
				setAmount(&p.Request, s.Metric["resource"], s.Values[0].Value)
			},
		},
		{
			query: r.podUse(memoryUse, here, func(gauge string) string { return during.over("max_over_time", gauge) }),
			take: func(p *batchPod, s *model.SampleStream) {
				p.Use.Memory = max(p.Use.Memory, whole(s.Values[0].Value), 1)
			},
		},
		{
			// deriv goes by the samples alone, where rate would spread a short pod's work over the whole span.
			query: r.podUse(cpuUse, here, func(counter string) string { return during.over("deriv", counter) + " >= 0" }),
			take: func(p *batchPod, s *model.SampleStream) {
				seconds := max(p.lastSample-max(p.started, p.firstSample, float64(during.start.Unix())), 1)
				p.coreSeconds, p.ratedSeconds = p.coreSeconds+seconds*valueOf(s), p.ratedSeconds+seconds
			},
		},
	}
}

// findScrapeInterval counts the samples of the series that has most in the span's last hour.
func (r *jobReader) findScrapeInterval(ctx context.Context, during span) error {
	if r.scrape > 0 {
		return nil
	}
	last := span{during.end.Add(-min(during.end.Sub(during.start), time.Hour)), during.end}
	counts, err := r.at(ctx, "max("+last.over("count_over_time", r.series(memoryUse, `pod!=""`))+")", during.end)
	if len(counts) > 0 {
		r.scrape = last.end.Sub(last.start).Seconds() / max(valueOf(counts[0]), 1)
	}
	return err
}

// close makes jobs of the open pods that are not among these.
func (r *jobReader) close(still map[podID]*batchPod) {
	successors := map[string][]float64{} // the starts of the pods of each name
	for _, pods := range []map[podID]*batchPod{r.open, still} {
		for id, pod := range pods {
			successors[id.name] = append(successors[id.name], pod.started)
		}
	}
	from, until := float64(r.found.Start.Unix()), float64(r.found.End.Unix())
	for id, pod := range r.open {
		if still[id] != nil {
			continue
		}
		start, end := pod.times(min(r.scrape, interval.Seconds()))
		for _, next := range successors[id.name] {
			if pod.started > 0 && next > pod.started && pod.completed == 0 {
				end = min(end, next)
			}
		}
		if end == 0 && start >= from {
			r.untimed++
		}
		if start, end = max(start, from), min(end, until); start > end || start == until {
			continue
		}
		job := pod.Job
		job.Submit, job.Duration = time.UnixMilli(int64(1000*start)), time.Duration((end-start)*float64(time.Second)).Round(time.Second)
		if pod.ratedSeconds > 0 {
			job.Use.CPU = max(millicores(model.SampleValue(pod.coreSeconds/pod.ratedSeconds)), 1)
		}
		if pod.reclaimed {
			// It keeps no node as it is, and would need room for its use without Gleaner.
			job.Request, job.Ran = job.Use, 0
		}
		r.jobs = append(r.jobs, job)
	}
}

// times returns an end of 0 for a pod that has left no sign of running. A sample comes, on average, half a scrape after a start or before an end.
func (p *batchPod) times(scrape float64) (start, end float64) {
	lastSeen := max(p.lastSample, p.lastRunning)
	switch {
	// One container's end gives a pod a completion time, even while others run on.
	case p.completed > 0 && p.completed > lastSeen-interval.Seconds():
		end = p.completed
	case lastSeen > 0:
		end = lastSeen + scrape/2
	}
	switch {
	case p.started > 0:
		return p.started, end
	case p.firstSample > 0:
		return p.firstSample - scrape/2, end
	case p.completed > 0:
		return p.completed, 0
	default:
		return math.MaxInt64, 0
	}
}
