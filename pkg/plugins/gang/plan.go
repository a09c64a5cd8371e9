package gang

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
	"sigs.k8s.io/scheduler-plugins/pkg/util"

	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
)

const firstPause, maxPause = 250 * time.Millisecond, 30 * time.Second

// plan is a seat for each member that a gang needs. One with victims only holds the room until they have left.
// One without is under way: it ends with every member let through to binding, or with none.
type plan struct {
	seats      map[types.UID]*seat
	hasVictims bool

	timeout   time.Duration
	deadline  *time.Timer
	leaders   int           // members without a required pod affinity
	permitted int           // members that have reached Permit
	prepared  int           // members that have reached PreBind
	decided   chan struct{} // closed once failure is final
	failure   string
}

type seat struct {
	member  fwk.PodInfo
	node    string
	victims preemption.Candidate // nil if the room is free
	lacking float64              // for a gang that gathers, the part of the seat that is not free yet
}

func (p *plan) underWay() bool { return p != nil && !p.hasVictims }

// tooEarlyFor holds back a member whose affinity may be to another member, until that one has its place.
func (p *plan) tooEarlyFor(member *corev1.Pod) bool {
	return follows(member) && p.permitted < p.leaders
}

func follows(member *corev1.Pod) bool { return len(fwk.GetPodAffinityTerms(member.Spec.Affinity)) > 0 }

func (p *plan) Clone() fwk.StateData { return p }

// planIn returns the plan that seats the pod of this cycle, if any.
func planIn(state fwk.CycleState) *plan {
	data, _ := state.Read(Name)
	seated, _ := data.(*plan)
	return seated
}

// The methods from here to Reserve need mu.

func (pl *plugin) adopt(g *gang, group *podgroup.PodGroup, seats []*seat) {
	adopted := &plan{seats: map[types.UID]*seat{}, decided: make(chan struct{}), timeout: util.GetWaitTimeDuration(group, nil)}
	if adopted.timeout <= 0 {
		adopted.timeout = util.DefaultWaitTime
	}
	for _, seat := range seats {
		adopted.seats[seat.member.GetPod().UID] = seat
		adopted.hasVictims = adopted.hasVictims || seat.victims != nil
		if !follows(seat.member.GetPod()) {
			adopted.leaders++
		}
	}
	g.plan, pl.keeping.stale = adopted, true
	pl.nominate(adopted)
	fail := func(reason string) {
		pl.mu.Lock()
		defer pl.mu.Unlock()
		if g.plan == adopted {
			pl.abandon(g, reason)
		}
	}
	if adopted.underWay() {
		adopted.deadline = time.AfterFunc(adopted.timeout, func() { fail("its members took longer than scheduleTimeoutSeconds") })
		return
	}
	for _, seat := range seats {
		if seat.victims != nil {
			pl.preemptor.Doom(seat.member.GetPod(), seat.victims.Victims().Pods)
		}
	}
	go pl.whole.Parallelizer().Until(pl.ctx, len(seats), func(i int) {
		if seats[i].victims == nil {
			return
		}
		if err := pl.preemptor.Evict(pl.ctx, seats[i].member.GetPod(), seats[i].victims); err != nil {
			fail(err.Error())
		}
	}, Name)
}

func (pl *plugin) nominate(p *plan) {
	for _, seat := range p.seats {
		pl.whole.AddNominatedPod(pl.logger, seat.member, &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride, NominatedNodeName: seat.node})
	}
}

// anyPresent reports whether one of the plan's victims is still on its node.
func (pl *plugin) anyPresent(p *plan) bool {
	for _, seat := range p.seats {
		node, err := pl.whole.SnapshotSharedLister().NodeInfos().Get(seat.node)
		if seat.victims == nil || err != nil {
			continue
		}
		for _, victim := range seat.victims.Victims().Pods {
			if slices.ContainsFunc(node.GetPods(), func(info fwk.PodInfo) bool { return info.GetPod().UID == victim.UID }) {
				return true
			}
		}
	}
	return false
}

// dropPlan gives up the gang's seats. Members that never reached theirs leave no event behind, so it wakes other pods.
func (pl *plugin) dropPlan(g *gang) {
	if g.plan == nil {
		return
	}
	for _, seat := range g.plan.seats {
		pl.whole.DeleteNominatedPodIfExists(seat.member.GetPod())
		if pl.lender != nil {
			pl.lender.Line().RoomGrew(seat.node)
		}
	}
	g.plan, pl.keeping.stale = nil, true
	pl.changed()
}

// abandon sends every member back to the queue. The gang pauses, longer each time, so that a fault which
// the rehearsal cannot foresee does not hold room in a tight loop.
func (pl *plugin) abandon(g *gang, reason string) {
	pl.logger.V(1).Info("Gang gave up its seats", "podGroup", g.key, "reason", reason)
	g.refusal = "will try again: " + reason
	failed := g.plan
	failed.failure = fmt.Sprintf("PodGroup %q %s", g.key, g.refusal)
	close(failed.decided)
	if failed.underWay() {
		failed.deadline.Stop()
	}
	pl.dropPlan(g)
	pl.activateMembers(g, "") // to clear the nominations in their status
	reject := func() {
		for member := range failed.seats {
			if waiting := pl.whole.GetWaitingPod(member); waiting != nil {
				waiting.Reject(Name, failed.failure)
			} else if preparing := pl.whole.GetPodInPreBind(member); preparing != nil {
				preparing.CancelPod(failed.failure) // it may wait minutes for a volume
			}
		}
	}
	reject()
	time.AfterFunc(firstPause/2, reject) // for a member that had left Permit, and was not yet listed as waiting
	pause := min(firstPause<<min(g.setbacks, 10), maxPause)
	g.setbacks++
	g.pausedTill = time.Now().Add(pause)
	time.AfterFunc(pause, pl.changed)
}

func (pl *plugin) Reserve(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status {
	return nil
}

func (pl *plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	seated := planIn(state)
	if seated == nil {
		return
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	switch g := pl.gangs[podgroups.Key(pod)]; {
	case g == nil:
	case g.plan == seated:
		pl.abandon(g, "a member lost its place")
	case seated.failure == "":
		g.binding.Delete(pod.UID) // the binding itself failed, and the member will be planned again
	}
}

// Permit holds each member until the last has its place.
func (pl *plugin) Permit(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) (*fwk.Status, time.Duration) {
	seated := planIn(state)
	if seated == nil {
		return nil, 0
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if seated.failure != "" {
		return fwk.NewStatus(fwk.Unschedulable, seated.failure), 0
	}
	if seated.permitted++; seated.permitted < len(seated.seats) {
		if seated.permitted == seated.leaders {
			pl.activateMembers(pl.gangs[podgroups.Key(pod)], pod.UID)
		}
		return fwk.NewStatus(fwk.Wait), seated.timeout
	}
	seated.deadline.Stop()
	for member := range seated.seats {
		if waiting := pl.whole.GetWaitingPod(member); waiting != nil {
			waiting.Allow(Name)
		}
	}
	return nil, 0
}

// PreBindPreFlight's success makes the scheduler write the member's node into its status.
func (pl *plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if planIn(state) == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// PreBind holds each member again, until all have their volumes and devices, and their node in their status.
// Should this scheduler die between two bindings, those nominations keep the room for the rest of the gang.
func (pl *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	seated := planIn(state)
	if seated == nil {
		return nil
	}
	pl.prepared(podgroups.Key(pod), seated)
	select {
	case <-ctx.Done():
		return fwk.AsStatus(context.Cause(ctx))
	case <-seated.decided:
	}
	if seated.failure != "" {
		return fwk.NewStatus(fwk.Unschedulable, seated.failure)
	}
	return nil
}

func (pl *plugin) prepared(key string, seated *plan) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if seated.prepared++; seated.prepared < len(seated.seats) || seated.failure != "" {
		return
	}
	g := pl.gangs[key]
	for member := range seated.seats {
		g.binding.Insert(member)
	}
	g.plan, g.setbacks = nil, 0
	close(seated.decided)
	pl.activateMembers(g, "")
}
