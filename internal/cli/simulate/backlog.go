package simulate

import (
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// inLineAtOnce is more of one backlog's pods than the line gives turns to at once, so the rest could not be next.
const inLineAtOnce = 64

// job is one row of the jobs, with all its copies.
type job struct {
	*trace.Job

	requests  reclaimed.Resources
	workload  string
	submitted float64 // on the cluster's clock
	unsent    int     // the copies that are not pods yet
	backlog   *backlog
}

// backlog is one team's jobs of one workload and request, the oldest first. They become pods only as the line gets near them,
// since millions of copies would not fit in memory.
type backlog struct {
	jobs   []*job
	inLine int
}

type backlogKey struct {
	team, workload string
	requests       reclaimed.Resources
}

// waiter is a pod in the line.
type waiter struct {
	job     *job
	evicted bool // it has run before
}

func (c *Cluster) submit(row *trace.Job, at float64) {
	key := backlogKey{row.Team, row.Workload, reclaimed.Resources(row.Request)}
	if key.workload == "" {
		key.workload = fmt.Sprint(key.requests)
	}
	if c.backlogs[key] == nil {
		c.backlogs[key] = &backlog{}
	}
	b := c.backlogs[key]
	b.jobs = append(b.jobs, &job{Job: row, requests: key.requests, workload: key.workload, submitted: at, unsent: c.copies, backlog: b})
	c.tally.submitted += c.copies
	c.topUp(b)
}

func (c *Cluster) topUp(b *backlog) {
	for b.inLine < inLineAtOnce && len(b.jobs) > 0 {
		j := b.jobs[0]
		c.enqueue(waiter{job: j})
		j.unsent--
		if j.unsent == 0 {
			b.jobs = b.jobs[1:]
		}
	}
}

// enqueue makes a pod that is as old as its job, so an evicted one keeps its place.
func (c *Cluster) enqueue(w waiter) {
	c.pods++
	name := strconv.Itoa(c.pods)
	pod := placement.Pod{
		Tenant:    placement.Tenant{Lent: c.size(w.job), Tolerance: reclaimed.AnyRate, Priority: reclaimed.DefaultPriority},
		UID:       types.UID(name),
		Namespace: w.job.Team,
		Name:      name,
		Created:   w.job.Submit,
		Waits:     true,
	}
	c.waiting[pod.UID] = w
	w.job.backlog.inLine++
	c.line.SetPod(pod, c.now())
}

// size is what admission would lend a new pod of the job.
func (c *Cluster) size(j *job) reclaimed.Resources {
	record := c.records.Of(c.now(), j.Team, j.workload)
	unlimited := reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated}
	return record.Size(&sizing.Ask{Requested: j.requests, Unstated: j.Unstated, Limits: unlimited, LargestOffer: c.largestOffer})
}

// learn has the controller hear of a run.
func (c *Cluster) learn(r *run, ending v1alpha1.RunEnding) {
	if c.records != nil {
		reported := r.meter.Run(r.job.requests, r.Requests, ending)
		reported.Namespace, reported.Workload = r.job.Team, r.job.workload
		c.records.Learn(c.now(), &reported)
	}
}

func (c *Cluster) dequeue(pod types.UID) waiter {
	w := c.waiting[pod]
	delete(c.waiting, pod)
	w.job.backlog.inLine--
	c.topUp(w.job.backlog)
	return w
}
