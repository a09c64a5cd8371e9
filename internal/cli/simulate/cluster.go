package simulate

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Room that frees is filled at the next multiple of pace, in seconds. A real pod takes about as long to start.
	pace = 10.0
	// Beside a line of many sizes, which is dear to serve, room is left for up to this part of the mean job's length.
	idleShare = 0.005
)

// Cluster has the scheduler's line place jobs, slows them, and starts the evicted ones again from nothing.
// Its clock counts seconds for which there is data.
type Cluster struct {
	line   *placement.Line
	teams  placement.Teams
	hosts  []*host
	byName map[string]*host
	names  []string

	jobs      []trace.Job
	fates     []Fate
	submitted int // how many of jobs
	copies    int
	slowPace  float64

	backlogs  map[backlogKey]*backlog
	oversized []oversized
	waiting   map[types.UID]pod
	deadlines deadlines
	pods      int // made so far

	records             sizing.Records // nil if pods are lent what they request
	offers, everOffered frontier

	clock  float64
	scored bool
	tally  tally
	byTeam map[string]*tally
}

// NewCluster takes a trace's jobs, and submits each so many times.
func NewCluster(nodes []*Node, t *trace.Trace, copies int, mode v1alpha1.SizingMode) *Cluster {
	c := &Cluster{
		line: placement.NewLine(lineConfig()), teams: placement.TeamsOf(slices.Collect(maps.Values(t.Namespaces))), byName: map[string]*host{},
		jobs: t.Jobs, fates: make([]Fate, len(t.Jobs)), copies: copies,
		backlogs: map[backlogKey]*backlog{}, waiting: map[types.UID]pod{}, byTeam: map[string]*tally{},
	}
	c.line.SetTeams(c.teams)
	if mode != v1alpha1.SizingAsRequested {
		c.records = sizing.Records{}
	}
	for i := range t.Jobs {
		c.slowPace += idleShare * t.Jobs[i].Duration.Seconds() / float64(len(t.Jobs))
	}
	c.slowPace = pace * max(math.Floor(c.slowPace/pace), 1)
	for i, node := range nodes {
		h := &host{Node: node, name: strconv.Itoa(i), nextEnd: math.Inf(1)}
		c.hosts = append(c.hosts, h)
		c.names = append(c.names, h.name)
		c.byName[h.name] = h
	}
	return c
}

// lineConfig is the shipped scheduler's, but that nobody preempts.
func lineConfig() placement.Config {
	return placement.Config{
		MaxReportAge:     math.MaxInt64, // Miss withdraws a report
		ReservedPodSlots: new(int32),    // Report takes them off
		CPUShare:         0.5,
		NodesToScore:     placement.Sample{Percent: 5, AtLeast: 100},
		SurveyEvery:      5 * time.Minute, // as often as most traces change an offer
		Quiet:            true,
	}
}

func (c *Cluster) now() time.Time { return time.Unix(int64(c.clock), 0) }

// Report takes a node's latest decision: what it offers, how many pods it has room for, and which it has evicted.
func (c *Cluster) Report(node int, report placement.Report, slots int, victims []types.UID) {
	h := c.hosts[node]
	h.measured, h.offered = true, reclaimed.Resources{}
	if report.Lending {
		h.offered = report.Offered
	}
	if h.slots != slots {
		h.slots = slots
		c.line.SetNode(h.object())
	}
	c.line.SetReport(h.name, report, c.now())
	c.evict(h, func(r *run) bool { return slices.Contains(victims, r.UID) })
}

// Miss stops time on a node that has no data. If it is gone, so is its work.
func (c *Cluster) Miss(node int, gone bool) {
	h := c.hosts[node]
	if h.measured || gone && len(h.runs) > 0 {
		h.measured, h.offered = false, reclaimed.Resources{}
		c.line.SetReport(h.name, placement.Report{}, c.now())
		c.evict(h, func(*run) bool { return gone })
	}
}

func (c *Cluster) evict(h *host, victim func(*run) bool) {
	for _, r := range h.remove(victim) {
		c.count(&c.jobs[r.job], func(t *tally) { t.evicted(r.again) })
		c.tally.lose(r)
		r.meter.Hold(r.Demand.Memory)
		if r.meter.Outgrew(r.Requests) {
			c.learn(r, v1alpha1.RunOutgrown)
		}
		c.line.RemovePod(r.UID, c.now())
		job := &c.jobs[r.job]
		c.enqueue(waiter{job: r.job, since: c.clock, evicted: true}, c.size(job), c.backlogOf(job))
	}
}

// Advance plays the time up to now, under the last reports. Only scored time counts towards goodput.
func (c *Cluster) Advance(now time.Time, elapsed time.Duration, scored bool) {
	for _, h := range c.hosts {
		if h.measured && scored {
			c.tally.idle += float64(h.IdleCPU()) * elapsed.Seconds()
		}
	}
	c.surveyOffers()
	start, end := c.clock, c.clock+elapsed.Seconds()
	clockAt := func(at time.Time) float64 { return max(end-now.Sub(at).Seconds(), start) }
	for c.scored = scored; c.clock < end; {
		for ; c.submitted < len(c.jobs) && clockAt(c.jobs[c.submitted].Submit) <= c.clock; c.submitted++ {
			c.submit(c.submitted, clockAt(c.jobs[c.submitted].Submit))
		}
		c.place()
		next := min(end, c.expire())
		if c.submitted < len(c.jobs) {
			next = min(next, clockAt(c.jobs[c.submitted].Submit))
		}
		for _, h := range c.hosts {
			next = min(next, h.nextEnd)
		}
		step := pace
		if len(c.backlogs) >= exactBacklogs {
			step = c.slowPace
		}
		c.clock = min(math.Ceil(next/step)*step, end)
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
	if !anyEnded {
		return
	}
	for _, r := range h.remove((*run).done) {
		job := &c.jobs[r.job]
		c.count(job, func(t *tally) { t.finished(r.seconds / job.Duration.Seconds()) })
		c.fates[r.job].Done += float32(job.Duration.Seconds())
		c.learn(r, v1alpha1.RunWhole)
		c.line.RemovePod(r.UID, c.now())
	}
}

// place plays the scheduler: it binds each pod to which the line gives a turn, until the line has no more to do.
func (c *Cluster) place() {
	for now := c.now(); len(c.waiting) > 0; {
		decisions := c.line.Next(now)
		for _, attempt := range decisions.Attempts {
			if h := c.best(&attempt); h != nil {
				c.start(attempt.Pod, h)
			} else {
				c.line.Failed(attempt.Pod.UID, "no node admits it", now)
			}
		}
		if len(decisions.Attempts) == 0 && decisions.Wake.After(now) {
			return
		}
	}
}

// best is the scheduler's filter and score. It returns nil if no node admits the pod.
func (c *Cluster) best(attempt *placement.Attempt) *host {
	pod, nodes := &attempt.Pod, attempt.Nodes
	if nodes == nil {
		nodes = c.names
	}
	best, highest := "", math.Inf(-1)
	for _, node := range nodes {
		if c.line.Admits(pod.UID, &pod.Tenant, node) != placement.Admitted {
			continue
		}
		if score := c.line.Score(pod.UID, &pod.Tenant, node); score > highest {
			best, highest = node, score
		}
	}
	return c.byName[best]
}

func (c *Cluster) start(pod placement.Pod, h *host) {
	c.line.Assume(pod.UID, h.name, c.now())
	pod.Node, pod.Waits = h.name, false
	c.line.SetPod(pod, c.now())
	w := c.dequeue(pod.UID)
	job := &c.jobs[w.job]
	if !w.evicted {
		c.count(job, func(t *tally) { t.started(c.clock - w.since) })
	}
	r := &run{job: w.job, Pod: Pod{Demand: reclaimed.Resources(job.Use)}, left: job.Duration.Seconds() * float64(job.Use.CPU)}
	r.Tolerance, r.Written, r.again = pod.Tolerance, reclaimed.Resources(job.Request), w.evicted
	r.ReclaimedPod.Pod = reclaimed.Pod{UID: pod.UID, Name: pod.Name, Requests: pod.Lent, Started: c.now()}
	c.work(h)
	h.runs = append(h.runs, r)
	h.refresh()
}
