package headroom

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// attempt is one pod's scheduling cycle.
type attempt struct {
	waitline.Shape
	pod        *corev1.Pod
	freshSince time.Time
	takesTurns bool // room that is kept for others is not its to take
	takesBack  bool // it may preempt pods of its own priority
	gathering  bool
	searched   bool // the other plugins had their say on each node
}

func (a *attempt) Clone() fwk.StateData { return a }

func attemptIn(state fwk.CycleState) *attempt {
	data, _ := state.Read(Name)
	current, _ := data.(*attempt)
	return current
}

// PreFilter turns a pod away at once if no node could take it. A full cluster with a long backlog is the normal state
// of batch, and this costs a small fraction of running every filter, and then preemption, on every node.
func (pl *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	pl.catchUp()
	current := &attempt{Shape: waitline.ShapeOf(pod), pod: pod, freshSince: pl.ledger.FreshSince(), gathering: profile.Gathering.On(state)}
	if !current.Tenant.Reclaimed() {
		state.Write(Name, current)
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if _, err := reclaimed.Tolerance(pod); err != nil {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	state.Write(Name, current)
	upstream.HideFromFit(state)
	rehearsal := profile.Rehearsal.On(state)
	if book := pl.waker.Book(); book != nil && !current.gathering && !profile.Ganged.On(state) {
		pl.waker.Settle(klog.FromContext(ctx))
		current.takesTurns, current.takesBack = true, book.MayTakeBack(pod)
	}
	if state.IsPodGroupSchedulingCycle() {
		pl.waker.WakeOnAnyRoom(pod)
	} else if !rehearsal {
		pl.waker.AttemptBegan(pod, current.Shape)
	}

	var refused [placement.Refusals]int
	for i := range nodes {
		index := (pl.lastOpen + i) % len(nodes)
		refusal, resolvable := pl.judge(current, nodes[index])
		if refusal == placement.Admitted || resolvable {
			pl.lastOpen, current.searched = index, true
			return nil, nil
		}
		refused[refusal]++
	}
	// Worded as upstream words the filters' reasons, so that the pod's status is the same either way.
	var reasons []string
	for refusal, count := range refused {
		switch {
		case count == 0:
		case rehearsal: // a count would change the status of every member of the gang, each time it moved
			reasons = append(reasons, placement.Refusal(refusal).String())
		default:
			reasons = append(reasons, fmt.Sprintf("%d %s", count, placement.Refusal(refusal)))
		}
	}
	slices.Sort(reasons)
	return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
}

func (pl *plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	switch refusal, resolvable := pl.judge(attemptIn(state), node); {
	case refusal == placement.Admitted:
		return nil
	case resolvable:
		return fwk.NewStatus(fwk.Unschedulable, refusal.String())
	default:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, refusal.String())
	}
}

// judge applies the admission rule, and says whether preemption might lift a refusal.
func (pl *plugin) judge(current *attempt, node fwk.NodeInfo) (refusal placement.Refusal, resolvable bool) {
	report, occupancy := pl.ledger.lookUp(node)
	if current.gathering {
		occupancy = pl.vacated(node, current.Gang)
	}
	fit := func() placement.Refusal {
		return placement.Fit(&current.Tenant, &report, &occupancy, current.freshSince).Refusal
	}
	lowest := occupancy.LowestPriority
	if refusal = fit(); refusal == placement.Admitted && current.takesTurns {
		if name := node.Node().Name; name != current.pod.Status.NominatedNodeName &&
			pl.waker.AddKept(&occupancy, name, current.pod.UID, current.Shape) && fit() != placement.Admitted {
			refusal = placement.KeptForOthers
		}
	}
	outranks := lowest < current.Tenant.Priority || current.takesBack && lowest == current.Tenant.Priority
	if refusal == placement.Admitted || !current.MayPreempt || !outranks {
		return refusal, false
	}
	emptied := placement.Vacant(1, 0)
	emptied.Online = occupancy.Online
	return refusal, placement.Fit(&current.Tenant, &report, &emptied, current.freshSince).Refusal == placement.Admitted
}

// vacated is the node's occupancy once all reclaimed pods but the gang's own have ended.
func (pl *plugin) vacated(node fwk.NodeInfo, gang string) placement.Occupancy {
	occupancy := pl.ledger.Vacant(node.GetAllocatable().GetAllowedPodNumber())
	for _, info := range node.GetPods() {
		if pod := info.GetPod(); !reclaimed.Is(pod) || podgroups.Key(pod) == gang {
			occupancy.Add(placement.TenantOf(pod))
		}
	}
	return occupancy
}

// PostFilter only tells the waker that the attempt failed, and where.
func (pl *plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	current := attemptIn(state)
	if current == nil || !current.Tenant.Reclaimed() {
		pl.waker.Forget(pod.UID) // it waits for something other than room
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	var unsuitable []string
	if current.searched {
		nodes, err := pl.handle.SnapshotSharedLister().NodeInfos().List()
		if err != nil {
			return nil, fwk.AsStatus(err)
		}
		for _, node := range nodes {
			// Preemption may lift another plugin's refusal too, but then that plugin's hint wakes the pod.
			if name := node.Node().Name; statuses.Get(name).Plugin() != Name {
				unsuitable = append(unsuitable, name)
			}
		}
	}
	pl.waker.AttemptFailed(pod.UID, unsuitable)
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

func (pl *plugin) Reserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	if !profile.Rehearsal.On(state) {
		pl.waker.Hold(pod.UID, node)
	}
	return nil
}

func (pl *plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	if !profile.Rehearsal.On(state) {
		pl.waker.Hold(pod.UID, "")
	}
}
