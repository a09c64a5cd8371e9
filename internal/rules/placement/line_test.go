package placement

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

func (w *world) expectCores(want map[string]int64) {
	w.t.Helper()
	for team, cores := range want {
		if got := w.cores(team); got != cores {
			w.t.Fatalf("team %s has %d cores, want %d%s", team, got, cores, w)
		}
	}
}

// endOldest ends the team's job that has run longest on the host, and lets a second pass.
func (w *world) endOldest(h *host, team string) {
	running := slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.host != h || j.team != team })
	w.end(slices.MinFunc(running, func(a, b *job) int { return a.Started.Compare(b.Started) }))
	w.pass(time.Second, w.check)
}

func TestATeamOfLargerPodsGetsItsShareFromAFloodAndNoMore(t *testing.T) {
	w := newWorld(t, 0, 0)
	hosts := []*host{w.addHost(host{cores: 8}), w.addHost(host{cores: 8})}
	w.submit(200, spec{team: "flood", cores: 1})
	w.settle()
	w.submit(20, spec{team: "large", cores: 2})
	for ended := range 64 {
		if h := hosts[ended%2]; slices.ContainsFunc(w.jobs, func(j *job) bool { return j.host == h && j.team == "flood" }) {
			w.endOldest(h, "flood")
		}
	}
	w.expectCores(map[string]int64{"flood": 8, "large": 8})
}

func TestAGangGathersWhereRoomComesFree(t *testing.T) {
	for name, test := range map[string]struct {
		endedBesideLong bool
		exits           int
	}{
		"and not beside a long pod":              {exits: 8},
		"and moves from where it has stopped to": {endedBesideLong: true, exits: 16},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0, 0)
			still, busy := w.addHost(host{cores: 8}), w.addHost(host{pool: "busy", cores: 8})
			w.run(still, 1, spec{team: "long", cores: 5})
			w.submit(100, spec{team: "flood", pool: "busy", cores: 1})
			w.settle()
			short := w.run(still, 1, spec{team: "long", cores: 3})
			if !test.endedBesideLong {
				w.end(short[0])
			}
			w.submitGang(2, spec{team: "gang", cores: 4}, nil)
			if w.settle(); test.endedBesideLong {
				w.end(short[0])
			}
			for ended := 0; ended < test.exits && w.cores("gang") == 0; ended++ {
				w.endOldest(busy, "flood")
			}
			w.expectCores(map[string]int64{"gang": 8})
		})
	}
}

func TestAGatheringThatComesNoNearerEndsAndStandsBack(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 4})
	w.run(h, 1, spec{team: "long", cores: 1})
	w.submit(100, spec{team: "flood", cores: 3})
	w.settle()
	w.submit(1, spec{team: "large", cores: 4})
	w.pass(time.Second, nil)
	w.endOldest(h, "flood") // the flood has waited as long, and its pod is the older
	w.endOldest(h, "flood")
	w.pass(29*time.Minute, w.check)
	w.expectCores(map[string]int64{"flood": 0})
	w.pass(2*time.Minute, w.check)
	w.endOldest(h, "flood")
	w.expectCores(map[string]int64{"flood": 3})
	w.pass(30*time.Minute, w.check)
	w.endOldest(h, "flood")
	w.pass(59*time.Minute, w.check)
	w.expectCores(map[string]int64{"flood": 0})
}

func TestEachPoolOfNodesHasAGatheringOfItsOwn(t *testing.T) {
	w := newWorld(t, 0, 0)
	a, b := w.addHost(host{pool: "a", cores: 2}), w.addHost(host{pool: "b", cores: 2})
	w.submit(100, spec{team: "flood", cores: 1})
	w.settle()
	w.submit(1, spec{team: "x", pool: "a", cores: 2})
	w.submit(1, spec{team: "y", pool: "b", cores: 2})
	for _, h := range []*host{a, b, b} {
		w.endOldest(h, "flood")
	}
	w.expectCores(map[string]int64{"flood": 1, "y": 2})
}

func TestSharesCountOnlyDemandAndRoomThatCanMeet(t *testing.T) {
	for name, distort := range map[string]func(*world){
		"pods that are too large": func(w *world) {
			for _, team := range []string{"p", "q", "r", "s"} {
				w.submit(1, spec{team: team, cores: 500})
			}
		},
		"pods that select no node":     func(w *world) { w.submit(50, spec{team: "p", pool: "none", cores: 1}) },
		"pods for a GPU that none has": func(w *world) { w.submit(50, spec{team: "p", cores: 1, gpus: 1}) },
		"a gang that is too large":     func(w *world) { w.submitGang(25, spec{team: "p", cores: 1}, nil) },
		"pods of a low priority":       func(w *world) { w.submit(50, spec{team: "p", pool: "a", cores: 1, priority: lowPriority}) },
		"a node that nobody selects":   func(w *world) { w.addHost(host{pool: "other", cores: 500}) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0, time.Minute)
			w.addHost(host{pool: "a", cores: 24})
			w.submit(50, spec{team: "first", pool: "a", cores: 1})
			w.settle()
			distort(w)
			w.submit(50, spec{team: "second", pool: "a", cores: 1})
			w.pass(10*time.Minute, w.check)
			w.expectCores(map[string]int64{"first": 12, "second": 12})
		})
	}
}

func TestThoseWhoWaitForOneSmallNodeCountForLittleMoreThanIt(t *testing.T) {
	w := newWorld(t, 0, time.Minute)
	w.addHost(host{pool: "a", cores: 24})
	w.addHost(host{pool: "small", cores: 1})
	w.submit(50, spec{team: "first", pool: "a", cores: 1})
	for _, team := range []string{"p", "q", "r", "s"} {
		w.submit(50, spec{team: team, pool: "small", cores: 1})
	}
	w.settle()
	w.submit(50, spec{team: "second", pool: "a", cores: 1})
	w.pass(10*time.Minute, w.check)
	// The small node counts once as lent and once as waited for.
	w.expectCores(map[string]int64{"first": 13, "second": 11})
}

func TestTakingBackLeavesWholeGangs(t *testing.T) {
	for name, test := range map[string]struct {
		arrive func(*world)
		want   map[string]int64
	}{
		"a gang of four": {func(w *world) { w.submitGang(4, spec{team: "owed", cores: 1}, nil) }, map[string]int64{"gangs": 4, "owed": 4}},
		"two lone pods":  {func(w *world) { w.submit(2, spec{team: "owed", cores: 1}) }, map[string]int64{"gangs": 6, "owed": 2}},
		"one lone pod":   {func(w *world) { w.submit(1, spec{team: "owed", cores: 1}) }, map[string]int64{"gangs": 8, "owed": 0}},
		"a gang beyond its share, beside a third team": {func(w *world) {
			w.submitGang(6, spec{team: "owed", cores: 1}, nil)
			w.submit(2, spec{team: "third", cores: 1})
		}, map[string]int64{"gangs": 6, "owed": 0, "third": 2}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0, time.Minute)
			for range 4 {
				w.addHost(host{cores: 2})
			}
			for range 4 {
				w.submitGang(2, spec{team: "gangs", cores: 1, grace: 30 * time.Second}, nil)
			}
			w.settle()
			test.arrive(w)
			w.pass(10*time.Minute, w.check)
			w.expectCores(test.want)
			for gang := range w.quorums {
				if members := slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.Gang != gang }); len(members)%2 != 0 {
					t.Errorf("half of %s is left", gang)
				}
			}
		})
	}
}

func TestAHighPriorityCountsOnlyWithinTheTeamsShare(t *testing.T) {
	w := newWorld(t, 0, 0)
	w.addHost(host{cores: 8})
	w.submit(20, spec{team: "plain", cores: 1})
	w.settle()
	w.submit(20, spec{team: "pushy", cores: 1, priority: highPriority, grace: time.Minute})
	w.pass(10*time.Minute, w.check)
	w.expectCores(map[string]int64{"plain": 4, "pushy": 4})
	if w.preempted != 4 {
		t.Errorf("%d pods were preempted, want 4", w.preempted)
	}
}

func TestAPreemptorWhoseNodeClosesIsPlannedAgainAtOnce(t *testing.T) {
	w := newWorld(t, 0, 0)
	first, second := w.addHost(host{cores: 2}), w.addHost(host{cores: 2})
	w.run(first, 1, spec{team: "x", cores: 2, priority: lowPriority, grace: time.Hour})
	w.run(second, 1, spec{team: "x", cores: 2})
	urgent := w.submit(1, spec{team: "x", cores: 2, priority: highPriority})[0]
	w.settle()
	first.closed = true
	w.report(first)
	if w.settle(); urgent.host != second {
		t.Errorf("it was told %q%s", urgent.told, w)
	}
}

func TestPodsThatAreAlikeShareOneAttemptAndAreToldOnce(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 2, gpus: 1})
	w.run(h, 1, spec{team: "holder", cores: 1, gpus: 1})
	w.run(h, 1, spec{team: "plain", cores: 1})
	waiting := w.submit(500, spec{team: "x", cores: 1, gpus: 1})
	w.settle()
	if w.attempts != 1 || w.writes != 500 || !strings.Contains(waiting[499].told, gpuReason) {
		t.Fatalf("%d attempts and %d writes told them %q", w.attempts, w.writes, waiting[499].told)
	}
	w.endOldest(h, "plain")
	w.endOldest(h, "holder")
	w.pass(time.Hour, w.check)
	if w.expectCores(map[string]int64{"x": 1}); w.writes != 500 {
		t.Errorf("%d statuses were rewritten", w.writes-500)
	}
}

func TestAReportShowsOnlyItsNodeToThoseWhoWait(t *testing.T) {
	w := newWorld(t, 0, 0)
	for range 300 {
		w.addHost(host{cores: 1})
	}
	w.submit(1000, spec{team: "x", pool: "none", cores: 1})
	w.settle()
	reach := w.line.pods[w.jobs[0].UID].shape.reach
	clear(reach.bySlot)
	w.hosts[7].cores++
	w.report(w.hosts[7])
	only := make([]verdict, len(w.hosts))
	only[7] = unselected
	if w.settle(); !slices.Equal(reach.bySlot, only) {
		t.Errorf("it looked at the nodes %v", reach.bySlot)
	}
}

func TestAPodThatNoNodeSuitsIsToldThatAndNotOfItsTurn(t *testing.T) {
	w := newWorld(t, 0, 0)
	w.addHost(host{cores: 2})
	w.submit(2, spec{team: "x", cores: 1})
	w.settle()
	w.submit(1, spec{team: "y", cores: 1})
	behind, lost := w.submit(1, spec{team: "x", cores: 1})[0], w.submit(1, spec{team: "x", pool: "none", cores: 1})[0]
	w.settle()
	if want := "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."; lost.told != want {
		t.Errorf("it was told %q, want %q", lost.told, want)
	}
	if !strings.Contains(behind.told, "waiting for its turn") {
		t.Errorf("the pod that is behind another team's was told %q", behind.told)
	}
}

func TestMinResourcesKeepNoMoreThanTheTeamsShareFromOthers(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 8})
	hoard := func() {
		w.submitGang(1, spec{team: "hoard", cores: 1}, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")})
	}
	hoard()
	w.settle()
	w.submit(100, spec{team: "other", cores: 1})
	w.settle()
	w.expectCores(map[string]int64{"hoard": 1, "other": 4})
	hoard()
	w.endOldest(h, "hoard")
	for range 8 {
		w.endOldest(h, "other")
	}
	w.expectCores(map[string]int64{"other": 8})
}

func TestAPodThatKeepsPreemptingPausesForLongerEachTime(t *testing.T) {
	var brake Brake
	now := time.Unix(1_000_000, 0)
	for round, want := range []time.Duration{0, 0, 30, 60, 120, 240, 480, 600, 600} {
		if brake.Count(now); max(brake.Until.Sub(now), 0) != want*time.Second {
			t.Errorf("after round %d it pauses until %v, want %d s", round+1, brake.Until, want)
		}
	}
}

func TestAPreemptorGivesUpOnAVictimThatNeverEnds(t *testing.T) {
	w := newWorld(t, 0, 0)
	first, second := w.addHost(host{cores: 2}), w.addHost(host{cores: 2})
	w.run(first, 1, spec{team: "x", cores: 2, priority: lowPriority, grace: forEver})
	w.run(second, 1, spec{team: "x", cores: 2})
	urgent := w.submit(1, spec{team: "x", cores: 2, priority: highPriority})[0]
	if w.pass(nominationLife+time.Second, w.check); urgent.host != second {
		t.Errorf("it was told %q%s", urgent.told, w)
	}
}

func TestAGangOutlivesItsGroupWhileItGoesToItsSeats(t *testing.T) {
	w := newWorld(t, 0, time.Second)
	w.addHost(host{cores: 2})
	member := w.submitGang(2, spec{team: "x", cores: 1}, nil)[0]
	w.try(w.line.Next(w.now).Attempts[0].Pod.UID)
	w.line.SetGroup(member.Gang, nil)
	w.submit(1, spec{team: "y", cores: 2})
	w.line.Next(w.now) // with the members' attempts, which never come
	w.pass(2*defaultSeatingTime, w.check)
	if w.expectCores(map[string]int64{"x": 0, "y": 2}); !strings.HasSuffix(member.told, "not found") {
		t.Errorf("a member was told %q", member.told)
	}
}

func TestJobsOfOnePodEachAreOneShapeUntilTheirLabelsAreRefused(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 1})
	var jobs []*job
	for _, name := range []string{"shunned", "welcome", "last"} {
		j := w.newJob(spec{team: "x", cores: 1})
		j.Object = &corev1.Pod{}
		j.Object.Labels = map[string]string{"job-name": name}
		w.line.SetPod(j.Pod, w.now)
		jobs = append(jobs, j)
	}
	if len(w.line.shapes) != 1 {
		t.Fatalf("they have %d shapes", len(w.line.shapes))
	}
	for range 2 {
		w.line.Next(w.now)
		w.line.Refused(jobs[0].UID, []NodeRefusal{{Node: h.name, Reason: "anti-affinity", ByLabels: true}}, &gpuJudge{world: w}, w.now)
	}
	if w.settle(); jobs[1].host != h || !strings.Contains(jobs[0].told, "anti-affinity") {
		t.Errorf("the first was told %q%s", jobs[0].told, w)
	}
}

// The cases are those that a reader of docs/concepts/scheduling.md should be able to predict.
func TestWhoStartsNext(t *testing.T) {
	for name, test := range map[string]struct {
		waiting spec    // one pod of team b, beside team a's flood on a node of 8 cores
		want    []int64 // the cores of a and b together, after each of a's pods has ended
	}{
		"a small pod of a team with less":       {spec{cores: 1}, []int64{8}},
		"a large one gathers":                   {spec{cores: 3}, []int64{7, 6, 8}},
		"one that could never fit does not":     {spec{cores: 9}, []int64{8, 8}},
		"nor does one of a low priority":        {spec{cores: 2, priority: lowPriority}, []int64{8, 8}},
		"a high priority beyond the fair share": {spec{cores: 6, priority: highPriority}, []int64{7, 6, 5, 4, 3, 8}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0, 0)
			h := w.addHost(host{cores: 8})
			w.submit(30, spec{team: "a", cores: 1})
			w.settle()
			test.waiting.team = "b"
			w.submit(1, test.waiting)
			w.settle()
			for ended, want := range test.want {
				if w.endOldest(h, "a"); w.cores("a")+w.cores("b") != want || w.preempted > 0 {
					t.Fatalf("after %d have ended, want %d cores in use and nobody preempted%s", ended+1, want, w)
				}
			}
			if starts := test.waiting.cores <= 8 && test.waiting.priority != lowPriority; starts != (w.cores("b") > 0) {
				t.Errorf("team b has %d cores", w.cores("b"))
			}
		})
	}
}

func TestTheLastRunsSuccessesDoNotCountForANewRun(t *testing.T) {
	for owner, want := range map[types.UID]int64{"last-job": 1, "new-job": 0} {
		w := newWorld(t, 0, 0)
		w.addHost(host{cores: 4})
		group := &Group{}
		group.Spec.MinMember = 3
		group.Status = podgroup.PodGroupStatus{Phase: podgroup.PodGroupRunning, Succeeded: 2, OccupiedBy: "last-job"}
		w.line.SetGroup("x/nightly", group)
		j := w.newJob(spec{team: "x", gang: "nightly", cores: 1})
		j.Object = &corev1.Pod{}
		j.Object.OwnerReferences = []metav1.OwnerReference{{UID: owner, Controller: new(true)}}
		w.line.SetPod(j.Pod, w.now)
		w.settle()
		w.expectCores(map[string]int64{"x": want})
	}
}

func TestPreemptorsThatComeAtOnceEachPreemptOnce(t *testing.T) {
	w := newWorld(t, 0, 0)
	h := w.addHost(host{cores: 16})
	w.run(h, 16, spec{team: "x", cores: 1, grace: time.Second})
	for range 4 {
		w.submit(1, spec{team: "x", cores: 4, priority: highPriority})
		w.settle()
	}
	if w.preempted != 16 {
		t.Errorf("%d pods were preempted, want all 16%s", w.preempted, w)
	}
	w.pass(time.Second, w.check)
	w.expectCores(map[string]int64{"x": 16})
}
