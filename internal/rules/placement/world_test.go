package placement

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	highPriority, lowPriority = -100, -10000
	forEver                   = 1000 * time.Hour
	gpuReason                 = "Insufficient example.com/gpu"
)

// world plays the scheduler and the cluster around a line, and keeps plain books beside it.
type world struct {
	t      testing.TB
	line   *Line
	now    time.Time
	random *rand.Rand
	// faults is how often an attempt, a binding or an eviction goes wrong.
	faults float64

	hosts   []*host
	jobs    []*job // those that exist
	byUID   map[types.UID]*job
	quorums map[string]int
	made    int

	preempted, attempts, writes int
	// ended is told of each job that ends, and of whether it was preempted.
	ended func(j *job, preempted bool)
}

type host struct {
	name, pool  string
	cores, gpus int64
	closed      bool
}

type job struct {
	Pod
	spec
	host      *host // from Assume on
	start     *Start
	ends      time.Time // zero until it is bound
	preempted bool
	told      string
}

// spec is what a test says of a job.
type spec struct {
	team, gang, pool string
	cores, gpus      int64
	priority         int32
	life, grace      time.Duration
}

func newWorld(t testing.TB, seed uint64, takeBackAfter time.Duration) *world {
	return &world{
		t: t, now: time.Unix(1_000_000, 0), random: rand.New(rand.NewPCG(seed, 0)),
		byUID: map[types.UID]*job{}, quorums: map[string]int{}, ended: func(*job, bool) {},
		line: NewLine(Config{
			MaxReportAge: forEver, CPUShare: 0.5, NodesToScore: Sample{AtLeast: 100}, NodesToPreemptOn: Sample{AtLeast: 100},
			VictimOrder: reclaimed.Order{v1alpha1.VictimByPriority, v1alpha1.VictimByCPURequest, v1alpha1.VictimByStartTime}, TakeBackAfter: takeBackAfter,
		}),
	}
}

func (w *world) addHost(h host) *host {
	h.name = fmt.Sprint("node", len(w.hosts))
	w.hosts = append(w.hosts, &h)
	w.line.SetNode(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: h.name, Labels: map[string]string{"pool": h.pool}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}},
	})
	w.report(&h)
	return &h
}

func (w *world) report(h *host) {
	w.line.SetReport(h.name, Report{Time: w.now, Lending: !h.closed, MaxRate: reclaimed.AnyRate, Offered: amount(h.cores*1000, 1<<40)}, w.now)
}

func (w *world) newJob(s spec) *job {
	w.made++
	s.priority, s.life = cmp.Or(s.priority, defaultPriority), cmp.Or(s.life, forEver)
	name := fmt.Sprintf("%05d", w.made)
	j := &job{spec: s, Pod: Pod{
		Tenant: Tenant{Lent: amount(s.cores*1000, 1), Tolerance: reclaimed.AnyRate, Priority: s.priority},
		UID:    types.UID(name), Namespace: s.team, Name: name, MayPreempt: true, Created: w.now, Waits: true,
	}}
	if s.gang != "" {
		j.Gang = s.team + "/" + s.gang
	}
	if s.pool != "" || s.gpus > 0 {
		j.Object = &corev1.Pod{}
	}
	if s.pool != "" {
		j.Object.Spec.NodeSelector = map[string]string{"pool": s.pool}
	}
	if s.gpus > 0 {
		j.Object.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"example.com/gpu": *resource.NewQuantity(s.gpus, "")}}}}
	}
	w.jobs, w.byUID[j.UID] = append(w.jobs, j), j
	return j
}

func (w *world) submit(count int, s spec) (jobs []*job) {
	for range count {
		j := w.newJob(s)
		w.line.SetPod(j.Pod, w.now)
		jobs = append(jobs, j)
	}
	return jobs
}

// submitGang adds a gang that needs all its members.
func (w *world) submitGang(members int, s spec, minResources corev1.ResourceList) []*job {
	s.gang = fmt.Sprint("gang", w.made)
	w.quorums[s.team+"/"+s.gang] = members
	w.line.SetGroup(s.team+"/"+s.gang, &Group{PodGroup: podgroup.PodGroup{Spec: podgroup.PodGroupSpec{MinMember: int32(members), MinResources: minResources}}})
	return w.submit(members, s)
}

// run puts jobs on a host past the scheduler.
func (w *world) run(h *host, count int, s spec) (jobs []*job) {
	for range count {
		j := w.newJob(s)
		j.host = h
		w.bind(j)
		jobs = append(jobs, j)
	}
	return jobs
}

func (w *world) bind(j *job) {
	j.Node, j.Waits, j.Placed, j.Started, j.ends, j.start = j.host.name, false, w.now, w.now, w.now.Add(j.life), nil
	w.line.SetPod(j.Pod, w.now)
}

func (w *world) end(j *job) {
	w.jobs = without(w.jobs, j)
	delete(w.byUID, j.UID)
	w.line.RemovePod(j.UID, w.now)
	w.ended(j, j.preempted)
}

// used sums the jobs that are on a host, but for these.
func (w *world) used(h *host, but []Pod) (cores, gpus int64) {
	for _, j := range w.jobs {
		if j.host == h && !slices.ContainsFunc(but, func(p Pod) bool { return p.UID == j.UID }) {
			cores, gpus = cores+j.cores, gpus+j.gpus
		}
	}
	return cores, gpus
}

// cores sums a team's jobs that run and are staying.
func (w *world) cores(team string) (sum int64) {
	for _, j := range w.jobs {
		if j.team == team && j.Node != "" && !j.Leaving {
			sum += j.cores
		}
	}
	return sum
}

func (w *world) faulty() bool { return w.faults > 0 && w.random.Float64() < w.faults }

// settle does all that the line asks, at this instant.
func (w *world) settle() {
	for round := 0; ; round++ {
		d := w.line.Next(w.now)
		if round > 1000 {
			w.t.Fatalf("the line does not come to rest%s", w)
		}
		for i := range d.Notices {
			if j := w.byUID[d.Notices[i].Pod.UID]; !d.Notices[i].Holds(j.told) {
				j.told = d.Notices[i].Message
				w.writes++
			}
		}
		for _, pod := range d.Cancelled {
			w.reject(w.byUID[pod.UID])
		}
		for _, preemption := range d.Preemptions {
			w.preempt(&preemption)
		}
		for _, attempt := range d.Attempts {
			w.try(attempt.Pod.UID)
		}
		if len(d.Attempts)+len(d.Cancelled)+len(d.Preemptions) == 0 && d.Wake.After(w.now) {
			return
		}
	}
}

func (w *world) preempt(preemption *Preemption) {
	for _, pod := range preemption.Victims {
		switch victim := w.byUID[pod.UID]; {
		case victim == nil:
		case w.faulty():
			w.line.Failed(preemption.Pod.UID, "the eviction failed", w.now)
		default:
			w.preempted++
			victim.Leaving, victim.preempted, victim.ends = true, true, w.now.Add(victim.grace)
			if w.line.SetPod(victim.Pod, w.now); victim.grace == 0 {
				w.end(victim)
			}
		}
	}
}

// try is one scheduling cycle.
func (w *world) try(uid types.UID) {
	attempt, has := w.line.Turn(uid)
	if !has || w.faulty() { // it never comes
		return
	}
	w.attempts++
	if w.faulty() {
		w.line.Failed(uid, "a plugin failed", w.now)
		return
	}
	j := w.byUID[uid]
	var refusals []NodeRefusal
	var best *host
	for _, h := range w.hosts {
		_, gpus := w.used(h, nil)
		switch {
		case attempt.Plan || attempt.Nodes != nil && !slices.Contains(attempt.Nodes, h.name) || !j.suits(h):
		case j.gpus > 0 && gpus+j.gpus > h.gpus:
			refusals = append(refusals, NodeRefusal{Node: h.name, Reason: gpuReason, Busy: j.gpus <= h.gpus})
		case w.line.Admits(uid, &j.Tenant, h.name) != Admitted:
		case best == nil || w.line.Score(uid, &j.Tenant, h.name) > w.line.Score(uid, &j.Tenant, best.name):
			best = h
		}
	}
	if best == nil {
		w.line.Refused(uid, refusals, &gpuJudge{world: w}, w.now)
		return
	}
	if cores, _ := w.used(best, nil); best.closed || cores+j.cores > best.cores {
		w.t.Fatalf("%s, which has lent %d of %d cores, admits %d more", best.name, cores, best.cores, j.cores)
	}
	j.host = best
	j.start = w.line.Assume(uid, best.name, w.now)
	w.prepare(j)
}

func (s *spec) suits(h *host) bool { return s.pool == "" || s.pool == h.pool }

// prepare is the binding cycle.
func (w *world) prepare(j *job) {
	start := j.start
	switch {
	case w.faulty():
		w.reject(j)
	case start == nil:
		w.bind(j)
	default:
		w.line.Prepared(start, w.now)
		select {
		case <-start.Decided:
		default:
			return
		}
		live := 0
		for _, member := range slices.Clone(w.jobs) {
			if member.start == start {
				w.bind(member)
			}
			live += oneIf(member.Gang == j.Gang && member.Node != "")
		}
		if live < w.quorums[j.Gang] {
			w.t.Fatalf("%d of the %d members of %s are bound", live, w.quorums[j.Gang], j.Gang)
		}
	}
}

func (w *world) reject(j *job) {
	j.host, j.start = nil, nil
	w.line.Failed(j.UID, "its binding was rejected", w.now)
}

// pass plays so much time, and calls check each time that the line has come to rest.
func (w *world) pass(span time.Duration, check func()) {
	for end := w.now.Add(span); ; {
		w.settle()
		if check != nil {
			check()
		}
		if !w.now.Before(end) {
			return
		}
		next := slices.MinFunc([]time.Time{end, w.now.Add(time.Minute)}, time.Time.Compare)
		for _, c := range w.line.active {
			next = slices.MinFunc([]time.Time{next, c.until}, time.Time.Compare)
		}
		for _, j := range w.jobs {
			if !j.ends.IsZero() && j.ends.Before(next) {
				next = j.ends
			}
		}
		w.now = slices.MaxFunc([]time.Time{next, w.now.Add(time.Millisecond)}, time.Time.Compare)
		for _, j := range slices.Clone(w.jobs) {
			if w.byUID[j.UID] != nil && !j.ends.IsZero() && !j.ends.After(w.now) {
				w.end(j)
			}
		}
	}
}

// gpuJudge stands for the plugins that know of something which the line does not.
type gpuJudge struct {
	*world
	placed  map[string]int64
	away    []Pod
	refused bool
}

func (g *gpuJudge) Begin() { *g = gpuJudge{world: g.world, placed: map[string]int64{}} }

func (g *gpuJudge) Accepts(pod Pod, node string, away []Pod) bool {
	h, wanted := g.hosts[slices.IndexFunc(g.hosts, func(h *host) bool { return h.name == node })], g.byUID[pod.UID].gpus
	_, used := g.used(h, slices.Concat(g.away, away))
	accepts := wanted == 0 || used+g.placed[node]+wanted <= h.gpus
	g.refused = g.refused || !accepts
	return accepts
}

func (g *gpuJudge) Place(pod Pod, node string, away []Pod) (Cue, bool) {
	g.placed[node] += g.byUID[pod.UID].gpus
	g.away = append(g.away, away...)
	return AtOnce, true
}

func (g *gpuJudge) Obstacles() []string {
	if g.refused {
		return []string{gpuReason}
	}
	return nil
}

func (*gpuJudge) Prefers(_ Pod, nodes []string) string                                  { return nodes[0] }
func (*gpuJudge) Violations(victims []Pod) []bool                                       { return make([]bool, len(victims)) }
func (*gpuJudge) Lacks(corev1.ResourceList, func(*corev1.Pod) bool) corev1.ResourceName { return "" }

// String lists the hosts with their jobs and rows.
func (w *world) String() (text string) {
	for _, h := range w.hosts {
		text += fmt.Sprintf("\n%+v:", *h)
		for _, j := range w.jobs {
			if j.host == h {
				text += fmt.Sprintf(" %s/%s:%d@%d", j.team, j.gang, j.cores, j.priority)
			}
		}
		for _, r := range w.line.byName[h.name].rows {
			text += fmt.Sprintf(" [kind %d for %s: %d]", r.kind, r.namespace.name, r.Lent.CPU)
		}
	}
	return text
}
