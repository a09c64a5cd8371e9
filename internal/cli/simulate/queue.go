package simulate

import (
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// job is one row of the jobs, with all its copies.
type job struct {
	*trace.Job

	team      *team
	place     int // among its team's
	requests  reclaimed.Resources
	submitted float64 // on the cluster's clock
	// fresh copies have never run, and evicted ones wait to start again.
	fresh, evicted int
}

// team holds its jobs in the order of their submission.
type team struct {
	placement.Demand

	name string
	jobs []*job
	// least is a binary tree over the jobs. Each entry has the least CPU and the least memory that a waiting job
	// beneath it requests, so that a backlog that fits nowhere is passed over at once.
	least []reclaimed.Resources
	// next is the first job that may still fit in this round of placements.
	next int
}

var noneWaiting = reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated}

func (t *team) index() {
	leaves := 1
	for leaves < len(t.jobs) {
		leaves *= 2
	}
	t.least = make([]reclaimed.Resources, 2*leaves)
	for i := range t.least {
		t.least[i] = noneWaiting
	}
}

func (t *team) waits() bool { return t.least[1] != noneWaiting }

// recount follows a change in how many of a job's copies wait.
func (j *job) recount() {
	least := j.team.least
	i := len(least)/2 + j.place
	if least[i] = noneWaiting; j.fresh+j.evicted > 0 {
		least[i] = j.requests
	}
	for i /= 2; i > 0; i /= 2 {
		least[i] = reclaimed.Resources{CPU: min(least[2*i].CPU, least[2*i+1].CPU), Memory: min(least[2*i].Memory, least[2*i+1].Memory)}
	}
}

// oldest returns the first waiting job that fits, or nil. Room only shrinks in a round, so it goes on from where it last stopped.
func (t *team) oldest(fits func(reclaimed.Resources) bool) *job {
	var search func(entry, from, to int) *job
	search = func(entry, from, to int) *job {
		if to <= t.next || t.least[entry] == noneWaiting || !fits(t.least[entry]) {
			return nil
		}
		if to-from == 1 {
			t.next = from
			return t.jobs[from]
		}
		if found := search(2*entry, from, (from+to)/2); found != nil {
			return found
		}
		return search(2*entry+1, (from+to)/2, to)
	}
	return search(1, 0, len(t.least)/2)
}

func (t *team) turn(offered reclaimed.Resources) placement.Turn {
	return placement.Turn{Team: t.name, Share: t.Share(offered), Since: t.jobs[t.next].Submit}
}
