package prometheus

import (
	"context"
	"slices"
	"strings"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/sizing"
)

// readJobs turns each unbroken run of a batch pod into a job. It is a pass of its own, since a replay needs a job's length when it starts.
func (p *reader) readJobs(ctx context.Context) (jobs []trace.Job, _ error) {
	running := map[string]int{}
	for span := range p.spans {
		if possible, err := p.mayHaveJobs(ctx, span); err != nil {
			return nil, err
		} else if !possible {
			continue
		}
		b, err := p.fetch(ctx, span)
		if err != nil {
			return nil, err
		}
		for _, name := range b.podNames {
			for i := range b.pods[name] {
				r, at := &b.pods[name][i], span.Start.Add(time.Duration(i)*interval)
				if _, known := p.nodeIndex[r.node]; !known || !r.batch || !r.measured() {
					continue
				}
				index, seen := running[name]
				if !seen || !jobs[index].Submit.Add(jobs[index].Duration).Equal(at) {
					namespace, _, _ := strings.Cut(name, "/")
					index, running[name], jobs = len(jobs), len(jobs), append(jobs, trace.Job{Submit: at, Team: namespace, Workload: batchWorkload(r.workload)})
				}
				job := &jobs[index]
				job.Duration += interval
				job.Request = trace.Resources{CPU: max(job.Request.CPU, r.request.CPU), Memory: max(job.Request.Memory, r.request.Memory)}
				job.Use = trace.Resources{CPU: job.Use.CPU + r.use.CPU, Memory: max(job.Use.Memory, r.use.Memory, 1)}
			}
		}
	}
	for i := range jobs {
		jobs[i].Use.CPU = max(jobs[i].Use.CPU/int64(jobs[i].Duration/interval), 1) // from the sum of its steps
	}
	return jobs, nil
}

// batchWorkload names a reading's workload as admission would.
func batchWorkload(described string) string {
	parts := strings.SplitN(described, "/", 3)
	if len(parts) < 3 {
		return ""
	}
	return sizing.OfOwner(parts[1], parts[2])
}

// mayHaveJobs costs one small query, and can save nine large ones.
func (p *reader) mayHaveJobs(ctx context.Context, span promv1.Range) (bool, error) {
	if len(p.scope.BatchNamespaces) > 0 {
		return true, nil
	}
	kinds, err := p.query(ctx, "count by (created_by_kind) ("+p.series("kube_pod_info", `node!=""`)+")", span)
	return slices.ContainsFunc(kinds, func(s *model.SampleStream) bool { return p.scope.isBatch("", string(s.Metric["created_by_kind"])) }), err
}
