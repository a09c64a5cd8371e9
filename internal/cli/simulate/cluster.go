package simulate

import (
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// Room that frees is filled at the next multiple of pace, in seconds. A real pod takes about as long to start.
	pace = 10.0
	// Like kube-scheduler, a placement chooses among the first so many nodes that fit.
	enoughNodes = 100
)

// Cluster places jobs, slows them, and starts the evicted ones again from nothing. Its clock counts seconds for which there is data.
type Cluster struct {
	hosts  []*host
	teams  []*team
	coming []job // not yet submitted
	copies int

	clock   float64
	scored  bool
	grown   bool // more jobs wait than at the last round of placements
	started int
	tally   tally
}

// NewCluster takes jobs in the order of their submission, and submits each so many times.
func NewCluster(nodes []*Node, jobs []trace.Job, copies int) *Cluster {
	c := &Cluster{coming: make([]job, len(jobs)), copies: copies}
	for _, node := range nodes {
		c.hosts = append(c.hosts, &host{Node: node, nextEnd: math.Inf(1)})
	}
	teams := map[string]*team{}
	for i := range jobs {
		t := teams[jobs[i].Team]
		if t == nil {
			t = &team{name: jobs[i].Team, Demand: placement.Demand{Weight: 1}}
			teams[t.name], c.teams = t, append(c.teams, t)
		}
		c.coming[i] = job{Job: &jobs[i], team: t, place: len(t.jobs), requests: reclaimed.Resources(jobs[i].Request)}
		t.jobs = append(t.jobs, &c.coming[i])
	}
	for _, t := range c.teams {
		t.index()
	}
	return c
}

// Report takes a node's latest decision: what it offers, and which pods it has evicted.
func (c *Cluster) Report(node int, report placement.Report, victims []types.UID) {
	h := c.hosts[node]
	h.report, h.measured = report, true
	c.evict(h, func(r *run) bool { return slices.Contains(victims, r.UID) })
}

// Miss stops time on a node that has no data. If it is gone, so is its work.
func (c *Cluster) Miss(node int, gone bool) {
	h := c.hosts[node]
	if h.measured || gone && len(h.runs) > 0 {
		h.report, h.measured = placement.Report{}, false
		c.evict(h, func(*run) bool { return gone })
	}
}

func (c *Cluster) evict(h *host, victim func(*run) bool) {
	h.remove(func(r *run) bool {
		if !victim(r) {
			return false
		}
		c.tally.evicted(r)
		r.job.evicted, c.grown = r.job.evicted+1, true
		r.job.recount()
		return true
	})
}

// Advance plays the time up to now, under the last reports. Only scored time counts towards goodput.
func (c *Cluster) Advance(now time.Time, elapsed time.Duration, scored bool) {
	var offered reclaimed.Resources
	for _, h := range c.hosts {
		if offered = offered.Add(h.report.Offered); h.measured && scored {
			c.tally.idle += float64(h.IdleCPU()) * elapsed.Seconds()
		}
	}
	start, end := c.clock, c.clock+elapsed.Seconds()
	clockAt := func(at time.Time) float64 { return max(end-now.Sub(at).Seconds(), start) }
	for c.scored = scored; c.clock < end; {
		for ; len(c.coming) > 0 && clockAt(c.coming[0].Submit) <= c.clock; c.coming = c.coming[1:] {
			j := &c.coming[0]
			j.submitted, j.fresh, c.grown = clockAt(j.Submit), c.copies, true
			c.tally.submitted += c.copies
			j.recount()
		}
		c.place(offered)
		next := end
		if len(c.coming) > 0 {
			next = min(next, clockAt(c.coming[0].Submit))
		}
		for _, h := range c.hosts {
			next = min(next, h.nextEnd)
		}
		c.clock = min(math.Ceil(next/pace)*pace, end)
		for _, h := range c.hosts {
			if h.nextEnd <= c.clock || c.clock == end {
				c.work(h)
			}
		}
	}
}

// work brings a node up to the clock.
func (c *Cluster) work(h *host) {
	elapsed, anyEnded := c.clock-h.updated, h.nextEnd <= c.clock
	if h.updated = c.clock; !h.measured {
		return
	}
	for _, r := range h.runs {
		c.tally.worked(r, r.work(elapsed), c.scored)
	}
	if anyEnded {
		h.remove(func(r *run) bool {
			if r.done() {
				c.tally.finished(r)
			}
			return r.done()
		})
	}
}

// place gives room to the team with the least share that has a job that fits, as FairShare does.
func (c *Cluster) place(offered reclaimed.Resources) {
	var open []*host
	smallest := noneWaiting
	waiting := slices.DeleteFunc(slices.Clone(c.teams), func(t *team) bool { return !t.waits() })
	for _, t := range waiting {
		t.next, smallest = 0, reclaimed.Resources{CPU: min(smallest.CPU, t.least[1].CPU), Memory: min(smallest.Memory, t.least[1].Memory)}
	}
	for _, h := range c.hosts {
		if (h.changed || c.grown) && h.fits(smallest) {
			open = append(open, h)
		}
		h.changed = false
	}
	fits := func(requests reclaimed.Resources) bool {
		return slices.ContainsFunc(open, func(h *host) bool { return h.fits(requests) })
	}
	c.grown, waiting = false, slices.DeleteFunc(waiting, func(t *team) bool { return t.oldest(fits) == nil })
	for len(waiting) > 0 && len(open) > 0 {
		first := slices.MinFunc(waiting, func(a, b *team) int { return a.turn(offered).Compare(b.turn(offered)) })
		j := first.oldest(fits)
		if j == nil {
			waiting = slices.DeleteFunc(waiting, func(t *team) bool { return t == first })
			continue
		}
		h := emptiest(open, j.requests)
		if c.start(j, h); !h.fits(smallest) {
			open = slices.DeleteFunc(open, func(other *host) bool { return other == h })
		}
	}
}

func emptiest(hosts []*host, requests reclaimed.Resources) (best *host) {
	least, seen := math.Inf(1), 0
	for _, h := range hosts {
		if !h.fits(requests) {
			continue
		}
		if full := placement.Fullness(h.occupancy.Lent.Add(requests), h.report.Offered, 0.5); full < least {
			best, least = h, full
		}
		if seen++; seen == enoughNodes {
			break
		}
	}
	return best
}

func (c *Cluster) start(j *job, h *host) {
	if j.evicted > 0 {
		j.evicted--
	} else {
		j.fresh--
		c.tally.started(c.clock - j.submitted)
	}
	j.recount()
	c.started++
	r := &run{job: j, Pod: Pod{Demand: j.requests}, left: j.Duration.Seconds() * float64(j.requests.CPU)}
	name := strconv.Itoa(c.started)
	r.Tolerance, r.ReclaimedPod.Pod = reclaimed.AnyRate, reclaimed.Pod{UID: types.UID(name), Name: name, Requests: j.requests, Started: time.Unix(int64(c.clock), 0)}
	c.work(h)
	h.runs, j.team.Lent = append(h.runs, r), j.team.Lent.Add(j.requests)
	h.refresh()
}
