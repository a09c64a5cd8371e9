package demo

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// moment is the simulated cluster's state at one time, or a sum of such states.
type moment struct {
	capacity          reclaimed.Resources
	requested, online reclaimed.Resources // by services
	offered, batch    reclaimed.Resources
}

func (m moment) plus(other moment) moment {
	return moment{
		capacity: m.capacity.Add(other.capacity), requested: m.requested.Add(other.requested), online: m.online.Add(other.online),
		offered: m.offered.Add(other.offered), batch: m.batch.Add(other.batch),
	}
}

// percent returns an amount as a share of capacity.
func (m moment) percent(amount reclaimed.Resources) (cpu, memory float64) {
	return 100 * float64(amount.CPU) / float64(m.capacity.CPU), 100 * float64(amount.Memory) / float64(m.capacity.Memory)
}

// results are what a simulation measured.
type results struct {
	total                                moment
	placed, finished, preempted, evicted int
	longestWait                          wait
	lent                                 map[string]int64 // CPU requests by team, summed over the moments
}

// wait is how long a pod waited to be placed, and the scheduler's reason.
type wait struct {
	pod, reason string
	length      time.Duration
}

func (r *results) add(m moment, pods []corev1.Pod) {
	r.total = r.total.plus(m)
	for i := range pods {
		if pod := &pods[i]; pod.Spec.NodeName != "" {
			r.lent[pod.Namespace] += reclaimed.Requests(pod).CPU
		}
	}
}

func (r *results) notePlaced(pod string, waited time.Duration, reason string) {
	r.placed++
	if reason != "" && waited > r.longestWait.length {
		r.longestWait = wait{pod, reason, waited}
	}
}

// check returns the parts of the loop that were not seen to work.
func (r *results) check() error {
	var errs []error
	for _, expectation := range []struct {
		met     bool
		failure string
	}{
		{r.total.offered.CPU > 0, "no node offered any CPU"},
		{r.placed > 0, "no batch pod was placed"},
		{r.total.batch.CPU > 0, "no batch pod got any CPU"},
		{r.finished > 0, "no batch pod finished"},
		{r.preempted > 0, "no batch pod was preempted"},
		{len(r.lent) == len(teams()) && slices.Min(slices.Collect(maps.Values(r.lent))) > 0, "a team was lent nothing"},
		{r.longestWait.reason != "", "no batch pod was placed after a wait"},
	} {
		if !expectation.met {
			errs = append(errs, errors.New(expectation.failure))
		}
	}
	return errors.Join(errs...)
}

const barWidth = 30

func printProgressHeader(out console) {
	out.say("    Time  %-*s  Services  Batch  Running  Waiting", barWidth, "CPU: █ services ▒ batch")
}

func printProgress(out console, elapsed time.Duration, m moment, running, waiting int) {
	online, _ := m.percent(m.online)
	batch, _ := m.percent(m.batch)
	cells := func(percent float64) int { return min(int(math.Round(percent*barWidth/100)), barWidth) }
	bar := strings.Repeat("█", cells(online)) + strings.Repeat("▒", cells(online+batch)-cells(online)) + strings.Repeat("·", barWidth-cells(online+batch))
	out.say("   %2d:%02d  %s  %7.0f%%  %4.0f%%  %7d  %7d", int(elapsed.Hours()), int(elapsed.Minutes())%60, bar, online, batch, running, waiting)
}

func (r *results) print(out console) {
	out.say("\n   %-28s  %4s  %6s", "Mean share of capacity", "CPU", "Memory")
	for _, row := range []struct {
		name   string
		amount reclaimed.Resources
	}{
		{"Requested by services", r.total.requested},
		{"Offered to batch pods", r.total.offered},
		{"Utilization without Gleaner", r.total.online},
		{"Utilization with Gleaner", r.total.online.Add(r.total.batch)},
	} {
		cpu, memory := r.total.percent(row.amount)
		out.say("   %-28s  %3.0f%%  %5.0f%%", row.name, cpu, memory)
	}
	var lent, weights float64
	for _, team := range teams() {
		lent, weights = lent+float64(r.lent[team.name]), weights+float64(team.weight)
	}
	out.say("\n   Team      Weight  Pods kept waiting  Fair share  Share of the lent CPU")
	for _, team := range teams() {
		out.say("   %-8s  %6d  %17d  %9.0f%%  %20.0f%%", team.name, team.weight, team.backlog, 100*float64(team.weight)/weights, 100*float64(r.lent[team.name])/lent)
	}
	out.say("\n   Batch pods: %d placed, %d finished, %d preempted by urgent ones, %d evicted for services.", r.placed, r.finished, r.preempted, r.evicted)
	if wait := r.longestWait; wait.reason != "" {
		out.say("   %s waited longest, %.0f minutes. The scheduler's reason:\n     %s", wait.pod, wait.length.Minutes(), wait.reason)
	}
}
