package replay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/simulate"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// mostTooLarge bounds the list of jobs that could never start.
const mostTooLarge = 100

// Team is what becomes of one team's jobs.
type Team struct {
	Name string `json:"name"`
	simulate.Jobs

	// All is what its jobs reserve, Moved the part that is done on lent capacity, and Fallback the part that falls back at a deadline.
	All      Work `json:"all"`
	Moved    Work `json:"moved"`
	Fallback Work `json:"fallback"`
}

// Work is what jobs reserve in a month of 730 hours.
type Work struct {
	CoreHours float64 `json:"coreHours"`
	GiBHours  float64 `json:"gibHours"`
	Cost      float64 `json:"cost,omitempty"`
}

// TooLarge is one workload's jobs that no node ever offered enough for. Its figures are those of the largest.
type TooLarge struct {
	Team     string  `json:"team"`
	Workload string  `json:"workload,omitempty"`
	Jobs     int     `json:"jobs"`
	Cores    float64 `json:"cores"`
	GiB      float64 `json:"gib"`
	Why      string  `json:"why"`

	request reclaimed.Resources
}

// settle goes through the jobs once, for the bill, the teams and those that are not moved. It returns all that they reserve in the scored time.
func (r *Result) settle() (demand amount) {
	run := r.run
	books := newBooks(&run.ledger, run.trace.Nodes)
	defer func() { r.Bill = books.bill(run.prices) }()
	if run.batch == nil {
		return demand
	}
	cluster, copies := run.batch.own, float64(run.copies)
	type hours struct{ all, moved, fallback amount }
	byTeam, tooLarge := map[string]*hours{}, map[[2]string]*TooLarge{}
	r.Ordinary = map[string]int{}
	for i, fate := range cluster.Fates() {
		job := &run.trace.Jobs[i]
		team := cluster.TeamOf(job)
		if byTeam[team] == nil {
			byTeam[team] = &hours{}
		}
		reserved := amountOf(trace.Resources(reclaimed.Resources(job.Request).Most(reclaimed.Resources(job.Use))))
		moved, length := movedPart(job, float64(fate.Done)/copies, run.trace.End), run.ledger.hours(job.Submit, job.Duration)
		books.add(job, run.copies, reserved, moved)
		demand.add(reserved, copies*length)
		byTeam[team].all.add(reserved, copies*length)
		byTeam[team].moved.add(reserved, copies*run.ledger.hours(job.Submit, moved))
		byTeam[team].fallback.add(reserved, float64(fate.FellBack)*length)
		if key := [2]string{team, job.Workload}; fate.NeverFits {
			group := cmp.Or(tooLarge[key], &TooLarge{Team: team, Workload: job.Workload})
			group.Jobs, group.request, tooLarge[key] = group.Jobs+run.copies, group.request.Most(reclaimed.Resources(job.Request)), group
		} else if fate.Stays != 0 {
			r.Ordinary[fate.Stays.String()] += run.copies
		}
	}
	perMonth := hoursInAMonth / max(run.ledger.length, time.Second).Hours()
	work := func(a amount) Work {
		return Work{perMonth * a.cores, perMonth * a.gib, perMonth * run.prices.Of(a.cores, a.gib)}
	}
	for name, h := range byTeam {
		r.Teams = append(r.Teams, Team{Name: name, Jobs: cluster.Team(name), All: work(h.all), Moved: work(h.moved), Fallback: work(h.fallback)})
	}
	slices.SortFunc(r.Teams, func(a, b Team) int {
		return cmp.Or(cmp.Compare(b.All.CoreHours, a.All.CoreHours), cmp.Compare(a.Name, b.Name))
	})
	r.TooLarge = listTooLarge(tooLarge, cluster.LargestOffer())
	return demand
}

// movedPart takes the seconds of a job that were done. One that started late, and runs on as the trace ends, loses nothing by that.
func movedPart(job *trace.Job, done float64, end time.Time) time.Duration {
	const lateStart = time.Minute
	moved := time.Duration(done * float64(time.Second))
	if moved > 0 && (moved >= job.Duration-job.Duration/1000 || moved >= end.Sub(job.Submit)-lateStart) {
		return job.Duration
	}
	return moved
}

func listTooLarge(groups map[[2]string]*TooLarge, largest reclaimed.Resources) (list []TooLarge) {
	ranked := slices.SortedFunc(maps.Values(groups), func(a, b *TooLarge) int {
		return cmp.Or(cmp.Compare(b.Jobs, a.Jobs), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Workload, b.Workload))
	})
	for _, group := range ranked[:min(len(ranked), mostTooLarge)] {
		request, size := group.request, amountOf(trace.Resources(group.request))
		cpu, memory := inspect.Cores(request.CPU)+" CPU", inspect.Bytes(request.Memory)+" of memory"
		switch group.Cores, group.GiB = size.cores, size.gib; {
		case request.Memory > largest.Memory:
			group.Why = fmt.Sprintf("requests %s, and no node ever lent more than %s", memory, inspect.Bytes(largest.Memory))
		case request.CPU > largest.CPU:
			group.Why = fmt.Sprintf("requests %s, and no node ever lent more than %s", cpu, inspect.Cores(largest.CPU))
		default:
			group.Why = fmt.Sprintf("requests %s and %s, and no node ever lent both at once", cpu, memory)
		}
		list = append(list, *group)
	}
	return list
}
