package trace

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
	"unique"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const maxJobs = 5_000_000

// Job is a batch pod, with how long it takes when nothing holds it back.
type Job struct {
	Submit   time.Time
	Duration time.Duration
	Request  Resources
	// Use is its mean CPU and its peak memory. SetJobs puts the request in place of a zero.
	Use  Resources
	Team string
	// Workload is the same for a team's jobs that are alike. Without one, those with the same request are.
	Workload string
	// Unstated means that it requests no CPU, so that SetJobs has given it the default.
	Unstated bool
	// Ran is the place in Trace.Nodes, from 1, of the node that it really ran on, or 0.
	Ran int32
	Terms
}

// Terms say how a job would be moved to lent capacity. The zero Terms are those of a job that opts in, and waits for as long as it takes.
type Terms struct {
	// Adopted means that a rule takes it only if a node could lend that much, and Ownerless only while there is ample room.
	Adopted, Ownerless bool
	// Stays says why it is not moved at all.
	Stays Reason
	// Deadline is how long it may wait before it falls back, or 0.
	Deadline time.Duration
}

// Reason is why a job stays an ordinary pod.
type Reason uint8

// The reasons. The last two depend on the room that there is.
const (
	NoRule Reason = iota + 1
	NotChosen
	Unfit
	NeedsDevice
	TooLarge
	NoAmpleRoom
	Reasons // one more than the last
)

func (r Reason) String() string {
	return [Reasons]string{
		NoRule:      "no rule of the policy matches them",
		NotChosen:   "they are not within their rule's percent",
		Unfit:       "admission would not adopt them, since they opt out, or are on the host's network, a DaemonSet's, or the like",
		NeedsDevice: "they request a GPU or another device",
		TooLarge:    "no node offered that much when they came",
		NoAmpleRoom: "they have no owner, and lent room was not ample when they came",
	}[r]
}

// ReadJobs reads a plain or gzipped CSV file. A repeated row is another job, since job arrays are like that.
func ReadJobs(path string) ([]Job, error) {
	var jobs []Job
	err := readTable(path, []string{"submit", "duration", "cpu", "memory", "team", "cpu_usage", "memory_usage", "workload"}, 4, func(r *row) error {
		if len(jobs) == maxJobs {
			return fmt.Errorf("there are more than %d jobs", maxJobs)
		}
		job := Job{Submit: time.Unix(0, int64(r.seconds(0))), Duration: r.seconds(1), Request: r.resources(2, 3), Team: Intern(r.fields[4]), Workload: Intern(r.fields[7])}
		// A use of zero is a measurement, and an empty field is none.
		if r.fields[5] != "" {
			job.Use.CPU = max(int64(math.Round(r.number(5))), 1)
		}
		if r.fields[6] != "" {
			job.Use.Memory = max(int64(r.number(6)*MiB), 1)
		}
		jobs = append(jobs, job)
		return r.err
	})
	if err == nil && len(jobs) == 0 {
		err = fmt.Errorf("%s has no rows", path)
	}
	return jobs, err
}

// Intern returns a copy that all who ask for the same text share, and that keeps no line of a file in memory.
func Intern(text string) string { return unique.Make(text).Value() }

// SetJobs puts a file's jobs on the trace's clock and in order, and notes what looks wrong with them.
func (t *Trace) SetJobs(jobs []Job) error {
	sortJobs(jobs)
	if t.Jobs = jobs; len(jobs) == 0 {
		return nil
	}
	first, last := jobs[0].Submit, jobs[len(jobs)-1].Submit
	var shift time.Duration
	switch {
	case !first.Before(t.End):
		return fmt.Errorf("the first job is submitted at %d, and the usage ends at %d: both must be in seconds, on one clock", first.Unix(), t.End.Unix())
	case last.Before(t.Start) && last.Year() < 2000:
		shift = t.Start.Sub(time.Unix(0, 0))
		t.Notes = append(t.Notes, "The jobs' submit times are not dates, so they count from the start of the usage.")
	case last.Before(t.Start):
		shift = t.Start.Sub(first)
		t.Notes = append(t.Notes, "All the jobs are older than the usage, so they are moved forward to begin with it.")
	}
	for i := range jobs {
		jobs[i].Submit = jobs[i].Submit.Add(shift)
	}
	t.noteDoubtfulJobs()
	fillIn(jobs)
	return nil
}

// SetRecordedJobs takes jobs that ran on the trace's own nodes.
func (t *Trace) SetRecordedJobs(jobs []Job) {
	sortJobs(jobs)
	fillIn(jobs)
	t.Jobs = jobs
}

func sortJobs(jobs []Job) {
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(a.Submit.Compare(b.Submit), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Duration, b.Duration),
			cmp.Compare(a.Request.CPU, b.Request.CPU), cmp.Compare(a.Request.Memory, b.Request.Memory),
			cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Use.CPU, b.Use.CPU), cmp.Compare(a.Use.Memory, b.Use.Memory), cmp.Compare(a.Ran, b.Ran))
	})
}

func fillIn(jobs []Job) {
	for i := range jobs {
		j := &jobs[i]
		j.Duration, j.Unstated = max(j.Duration, time.Second), j.Unstated || j.Request.CPU == 0
		j.Request = Resources{cmp.Or(j.Request.CPU, reclaimed.DefaultCPU), cmp.Or(j.Request.Memory, reclaimed.DefaultMemory)}
		j.Use = Resources(reclaimed.Resources(j.Use).Or(reclaimed.Resources(j.Request)))
	}
}

func (t *Trace) noteDoubtfulJobs() {
	var node Resources
	for _, n := range t.Nodes {
		node = node.atLeast(n.Capacity)
	}
	for _, doubt := range []struct {
		// A wrong unit shows only in all jobs together.
		ifAll bool
		holds func(*Job) bool
		text  string
	}{
		{false, func(j *Job) bool { return j.Submit.Before(t.Start) }, "are older than the usage, and are submitted at its start"},
		{false, func(j *Job) bool { return !j.Submit.Before(t.End) }, "come after the usage ends, and are left out"},
		{false, func(j *Job) bool { return j.Request.CPU > node.CPU || j.Request.Memory > node.Memory }, "are larger than any node, and never start: cpu must be in millicores, and memory in MiB"},
		{false, func(j *Job) bool { return j.Duration > t.End.Sub(t.Start) }, "last longer than the usage, and never finish: duration must be in seconds"},
		{false, func(j *Job) bool { return j.Request.CPU == 0 || j.Request.Memory == 0 }, "request no CPU or no memory, and get what admission gives such a pod"},
		{false, func(j *Job) bool { return j.Use.CPU > node.CPU || j.Use.Memory > node.Memory }, "use more than any node has: cpu_usage must be in millicores, and memory_usage in MiB"},
		{true, func(j *Job) bool { return j.Use.CPU > 0 && j.Use.CPU*50 < j.Request.CPU }, "use under 2% of their cpu: cpu_usage must be in millicores, not cores"},
		{true, func(j *Job) bool { return j.Use.Memory > 0 && j.Use.Memory*500 < j.Request.Memory }, "use next to none of their memory: memory_usage must be in MiB, not GiB"},
		{true, func(j *Job) bool { return j.Request.CPU < 100 }, "request under 100 of cpu: it must be in millicores, not cores"},
		{true, func(j *Job) bool { return j.Request.Memory <= 64*MiB }, "request at most 64 of memory: it must be in MiB, not GiB"},
	} {
		count := 0
		for i := range t.Jobs {
			if doubt.holds(&t.Jobs[i]) {
				count++
			}
		}
		if count == len(t.Jobs) || count > 0 && !doubt.ifAll {
			t.Notes = append(t.Notes, fmt.Sprintf("Of the %d jobs, %d %s.", len(t.Jobs), count, doubt.text))
		}
	}
}
