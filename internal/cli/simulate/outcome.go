package simulate

import (
	"cmp"

	"gleaner.dev/gleaner/internal/cli/trace"
)

// Jobs is what became of some jobs. Its JSON form is replay's.
type Jobs struct {
	Submitted int `json:"submitted"`
	Started   int `json:"started"`
	Finished  int `json:"finished"`
	// Waiting have not started by the end, FellBack were removed at a deadline, and Ordinary were never moved.
	Waiting   int `json:"waiting"`
	FellBack  int `json:"fellBack"`
	Ordinary  int `json:"ordinary"`
	Evictions int `json:"evictions"`
	// EvictedTwice counts the evictions that were not their job's first.
	EvictedTwice int `json:"evictedTwice"`
	// WaitSeconds is the time to a job's first start, its deadline or the end. Leaving out those that never start would flatter a smaller offer.
	WaitSeconds Spread `json:"waitSeconds"`
	// Slowdown is a finished job's last run, divided by its duration.
	Slowdown Spread `json:"slowdown"`
}

// Outcome is what became of all jobs.
type Outcome struct {
	Jobs

	// Goodput is the CPU time of the work that was not thrown away, as a share of all that services left idle.
	Goodput float64 `json:"goodput"`
	// Lost is the share of batch CPU time that was thrown away.
	Lost float64 `json:"lost"`
	// CoreHours and GiBHours are what the work that was kept would have reserved on other nodes.
	CoreHours float64 `json:"coreHours"`
	GiBHours  float64 `json:"gibHours"`
}

// Spread is a median and a 90th percentile.
type Spread struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
}

// tally counts CPU time in millicore-seconds, and memory in byte-seconds.
type tally struct {
	submitted, starts, ends, evictions, twice int
	waiting, fellBack, ordinary               int
	idle, kept, lost                          float64
	reservedCPU, reservedMemory               float64 // what the work that is kept requests or, if that is more, uses
	waits, slowdowns                          Distribution
}

func (t *tally) started(wait float64) {
	t.starts++
	t.waits.Add(wait, 1)
}

func (t *tally) worked(r *run, work float64, scored bool) {
	if scored {
		r.scored += work
		t.keep(r, work)
	}
}

func (t *tally) keep(r *run, work float64) {
	t.kept += work
	seconds, reserved := work/float64(r.Demand.CPU), r.Written.Most(r.Demand)
	t.reservedCPU += seconds * float64(reserved.CPU)
	t.reservedMemory += seconds * float64(reserved.Memory)
}

func (t *tally) finished(slowdown float64) {
	t.ends++
	t.slowdowns.Add(slowdown, 1)
}

func (t *tally) evicted(again bool) {
	if t.evictions++; again {
		t.twice++
	}
}

func (t *tally) lose(r *run) {
	t.lost += r.scored
	t.keep(r, -r.scored)
}

// count adds to the whole cluster's tally, and to that of the job's team.
func (c *Cluster) count(job *trace.Job, add func(*tally)) {
	team := c.teams.Of(job.Team)
	if c.byTeam[team] == nil {
		c.byTeam[team] = &tally{}
	}
	add(&c.tally)
	add(c.byTeam[team])
}

// Close ends the simulation. Jobs that still run count as work that is kept, and those that still wait as having waited until now.
func (c *Cluster) Close() {
	leave := func(w *waiter) {
		job := &c.jobs[w.job]
		if c.overdue(w) {
			c.fallBack(w)
		} else if !w.evicted {
			c.count(job, func(t *tally) {
				t.waiting += int(w.copies)
				t.waits.Add(c.clock-w.since, float64(w.copies))
			})
		}
	}
	for _, p := range c.waiting {
		leave(&p.waiter)
	}
	for _, b := range c.backlogs {
		for i := range b.jobs {
			leave(&b.jobs[i])
		}
	}
	for i := range c.oversized {
		leave(&c.oversized[i].waiter)
	}
	for _, h := range c.hosts {
		for _, r := range h.runs {
			c.fates[r.job].Done += float32(c.jobs[r.job].Duration.Seconds() - r.left/float64(r.Demand.CPU))
		}
	}
	for i := range c.submitted {
		fate := &c.fates[i]
		fate.NeverFits = fate.Done == 0 && c.jobs[i].Stays == 0 && !c.everOffered.holds(c.size(&c.jobs[i]))
	}
}

// Fate is what became of all the copies of one job.
type Fate struct {
	// Done is how many seconds of their durations were done on lent capacity.
	Done     float32
	FellBack int32
	Stays    trace.Reason
	// NeverFits means that no node ever offered what it would be lent.
	NeverFits bool
}

// Fates are in the order of the trace's jobs.
func (c *Cluster) Fates() []Fate { return c.fates }

// TeamOf names the team of a job's namespace.
func (c *Cluster) TeamOf(job *trace.Job) string { return c.teams.Of(job.Team) }

// Team returns what became of one team's jobs.
func (c *Cluster) Team(name string) Jobs { return cmp.Or(c.byTeam[name], &tally{}).jobs() }

func (t *tally) jobs() Jobs {
	return Jobs{
		Submitted: t.submitted, Started: t.starts, Finished: t.ends, Waiting: t.waiting, FellBack: t.fellBack, Ordinary: t.ordinary,
		Evictions: t.evictions, EvictedTwice: t.twice,
		WaitSeconds: Spread{t.waits.Quantile(0.5), t.waits.Quantile(0.9)},
		Slowdown:    Spread{t.slowdowns.Quantile(0.5), t.slowdowns.Quantile(0.9)},
	}
}

// Outcome returns what became of all jobs.
func (c *Cluster) Outcome() *Outcome {
	t := &c.tally
	kept := max(t.kept, 0)
	return &Outcome{
		Jobs: t.jobs(), Goodput: kept / max(t.idle, 1), Lost: t.lost / max(kept+t.lost, 1),
		CoreHours: max(t.reservedCPU, 0) / 1000 / 3600, GiBHours: max(t.reservedMemory, 0) / (1 << 30) / 3600,
	}
}
