package simulate

import (
	"cmp"
	"container/heap"
	"fmt"
	"math/bits"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// inLineAtOnce is more of one backlog's pods than the line gives turns to at once, so the rest could not be next.
	inLineAtOnce = 64
	// The line's work for each pod grows with the number of sizes that wait. Past exactBacklogs, a team's jobs whose requests
	// are within a factor of two share a backlog, and go in their order.
	exactBacklogs = 256
)

// waiter is some copies of a job that wait together. It is small, since millions may.
type waiter struct {
	job, copies int32
	since       float64 // on the cluster's clock
	evicted     bool    // it has run before
}

// backlog is one team's jobs that are alike, the oldest first. They become pods only as the line gets near them.
type backlog struct {
	key    backlogKey
	jobs   []waiter
	inLine int
}

type backlogKey struct {
	team, workload string
	requests       reclaimed.Resources // or, if it is coarse, their orders of magnitude
	coarse         bool
}

// pod is one copy of a job, in the line.
type pod struct {
	waiter

	size    reclaimed.Resources
	backlog *backlog
}

// oversized is a waiter that no node could hold now. The line would pass it over, so it is kept out, where it holds up no backlog.
type oversized struct {
	waiter

	size reclaimed.Resources
}

func (c *Cluster) submit(index int, at float64) {
	job, w := &c.jobs[index], waiter{job: int32(index), copies: int32(c.copies), since: at}
	c.count(job, func(t *tally) { t.submitted += c.copies })
	stays := job.Stays
	if job.Adopted {
		stays = c.whyNoRoom(job, c.size(job))
	}
	if c.fates[index].Stays = stays; stays != 0 {
		c.count(job, func(t *tally) { t.ordinary += c.copies })
		return
	}
	c.wait(w)
}

func (c *Cluster) wait(w waiter) {
	b := c.backlogOf(&c.jobs[w.job])
	b.jobs = append(b.jobs, w)
	c.topUp(b)
}

func (c *Cluster) backlogOf(job *trace.Job) *backlog {
	magnitude := func(amount int64) int64 { return int64(bits.Len64(uint64(amount))) }
	key := backlogKey{team: job.Team, workload: job.Workload, requests: reclaimed.Resources(job.Request)}
	coarse := backlogKey{team: job.Team, requests: reclaimed.Resources{CPU: magnitude(job.Request.CPU), Memory: magnitude(job.Request.Memory)}, coarse: true}
	if c.backlogs[key] == nil && (c.backlogs[coarse] != nil || len(c.backlogs) >= exactBacklogs) {
		key = coarse
	}
	if c.backlogs[key] == nil {
		c.backlogs[key] = &backlog{key: key}
	}
	return c.backlogs[key]
}

func (c *Cluster) topUp(b *backlog) {
	for len(b.jobs) > 0 && (b.inLine == 0 || b.inLine < inLineAtOnce && !b.key.coarse) {
		w := &b.jobs[0]
		switch size := c.size(&c.jobs[w.job]); {
		case c.overdue(w):
			c.fallBack(w)
			w.copies = 0
		case !c.offers.holds(size):
			c.oversized = append(c.oversized, oversized{*w, size})
			w.copies = 0
		default:
			c.enqueue(*w, size, b)
			w.copies--
		}
		if w.copies == 0 {
			b.jobs = b.jobs[1:]
		}
	}
	if b.inLine == 0 {
		delete(c.backlogs, b.key)
	}
}

// enqueue makes a pod that is as old as its job, so an evicted one keeps its place.
func (c *Cluster) enqueue(w waiter, size reclaimed.Resources, b *backlog) {
	c.pods++
	job, name := &c.jobs[w.job], strconv.Itoa(c.pods)
	w.copies = 1
	c.waiting[types.UID(name)] = pod{w, size, b}
	b.inLine++
	if job.Deadline > 0 {
		heap.Push(&c.deadlines, deadline{w.since + job.Deadline.Seconds(), types.UID(name)})
	}
	c.line.SetPod(placement.Pod{
		Tenant: placement.Tenant{Lent: size, Tolerance: reclaimed.AnyRate, Priority: reclaimed.DefaultPriority},
		UID:    types.UID(name), Namespace: job.Team, Name: name, Created: job.Submit, Waits: true,
	}, c.now())
}

func (c *Cluster) dequeue(uid types.UID) pod {
	p := c.waiting[uid]
	delete(c.waiting, uid)
	p.backlog.inLine--
	c.topUp(p.backlog)
	return p
}

// sortBySize follows a change of the offers. It takes out of the line what no node could hold, and brings back what one could.
func (c *Cluster) sortBySize() {
	var unfit []types.UID
	for uid, p := range c.waiting {
		if p.backlog.key.coarse && len(p.backlog.jobs) > 0 && !c.offers.holds(p.size) {
			unfit = append(unfit, uid)
		}
	}
	slices.Sort(unfit)
	for _, uid := range unfit {
		c.line.RemovePod(uid, c.now())
		p := c.dequeue(uid)
		c.oversized = append(c.oversized, oversized{p.waiter, p.size})
	}
	var back []waiter
	c.oversized = slices.DeleteFunc(c.oversized, func(o oversized) bool {
		fits := c.offers.holds(o.size)
		if fits {
			back = append(back, o.waiter)
		}
		return fits
	})
	for _, w := range back {
		b := c.backlogOf(&c.jobs[w.job])
		at, _ := slices.BinarySearchFunc(b.jobs, w, func(a, b waiter) int { return cmp.Compare(a.job, b.job) })
		b.jobs = slices.Insert(b.jobs, at, w)
		c.topUp(b)
	}
}

func workloadOf(job *trace.Job) string {
	if job.Workload == "" {
		return fmt.Sprint(job.Request)
	}
	return job.Workload
}

// size is what admission would lend a new pod of the job.
func (c *Cluster) size(job *trace.Job) reclaimed.Resources {
	var record sizing.Record
	if c.records != nil {
		record = c.records.Of(c.now(), job.Team, workloadOf(job))
	}
	unlimited := reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated}
	return record.Size(&sizing.Ask{Requested: reclaimed.Resources(job.Request), Unstated: job.Unstated, Limits: unlimited, LargestOffer: c.offers.most})
}

// learn has the controller hear of a run.
func (c *Cluster) learn(r *run, ending v1alpha1.RunEnding) {
	if job := &c.jobs[r.job]; c.records != nil {
		reported := r.meter.Run(reclaimed.Resources(job.Request), r.Requests, ending)
		reported.Namespace, reported.Workload = job.Team, workloadOf(job)
		c.records.Learn(c.now(), &reported)
	}
}
