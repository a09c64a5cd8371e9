// Package headroom is the Headroom scheduler plugin. It lets a reclaimed pod into the scheduling cycle when the line
// gives it a turn, and keeps it within what each node's NodeHeadroom offers.
//
// Enable it under multiPoint, in a profile whose NodeResourcesFit ignores the resource group gleaner.dev.
package headroom

import (
	"cmp"
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/rehearsal"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = profile.Headroom

type plugin struct{ state *profile.State }

var (
	_ fwk.PreEnqueuePlugin  = plugin{}
	_ fwk.PreFilterPlugin   = plugin{}
	_ fwk.FilterPlugin      = plugin{}
	_ fwk.PostFilterPlugin  = plugin{}
	_ fwk.ScorePlugin       = plugin{}
	_ fwk.ReservePlugin     = plugin{}
	_ fwk.SignPlugin        = plugin{}
	_ fwk.EnqueueExtensions = plugin{}
)

// New builds the plugin from config.HeadroomArgs. Pass it to app.WithPlugin.
func New(ctx context.Context, configured runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args := config.DefaultHeadroomArgs()
	if err := profile.DecodeArgs(configured, &args); err != nil {
		return nil, err
	}
	if errs := args.Validate(); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	state, err := profile.Of(ctx, handle)
	if err != nil {
		return nil, err
	}
	line := state.Config()
	line.MaxReportAge, line.ReservedPodSlots = args.MaxReportAge.Duration, args.ReservedPodSlots
	cpu, memory := args.ScoringStrategy.Weights()
	line.CPUShare, line.Pack = float64(cpu)/float64(cpu+memory), args.ScoringStrategy.Type == config.MostAllocated
	return plugin{state}, nil
}

func (plugin) Name() string { return Name }

// EventsToRegister has only the change by which an online pod leaves its gang, since the line wakes its own pods.
// It refuses a profile that could never place a reclaimed pod.
func (pl plugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	whole := pl.state.Framework
	points := whole.ListPlugins()
	return []fwk.ClusterEventWithHint{{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodLabel}}}, cmp.Or(
		upstream.Require(whole, Name, points.PreEnqueue, points.PreFilter, points.Filter, points.PostFilter, points.Reserve),
		upstream.CheckFit(ctx, whole),
	)
}

func (pl plugin) PreEnqueue(_ context.Context, pod *corev1.Pod) *fwk.Status {
	if pl.state.KeepsOut(pod) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "it is waiting for its turn")
	}
	return nil
}

// SignPod lets upstream reuse one search for a run of pods that are alike, unless the line has done the search.
func (pl plugin) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if pl.state.Shortlisted(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "the line has chosen its nodes")
	}
	return []fwk.SignFragment{{Key: "gleaner.dev/tenant", Value: placement.TenantOf(pod)}}, nil
}

func (plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl plugin) PreFilter(_ context.Context, cycle fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if rehearsal.Is(cycle) {
		return nil, fwk.NewStatus(fwk.Skip) // the line has seen to the room
	}
	switch attempt := pl.state.Begin(cycle, pod); {
	case attempt.OutOfTurn || attempt.Plan:
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "it has no room yet")
	case attempt.Nodes != nil:
		return &fwk.PreFilterResult{NodeNames: sets.New(attempt.Nodes...)}, nil
	default:
		return nil, nil
	}
}

func (pl plugin) Filter(_ context.Context, cycle fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	if refusal := pl.state.Admits(profile.AttemptIn(cycle), pod, node.Node().Name); refusal != placement.Admitted {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, refusal.String())
	}
	return nil
}

// PostFilter is where the line chooses victims, or a gang's seats. No other plugin may then preempt for the pod.
func (pl plugin) PostFilter(ctx context.Context, cycle fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if !pl.state.InLine(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if !profile.AttemptIn(cycle).OutOfTurn {
		pl.state.Refused(ctx, pod, statuses)
	}
	return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable)
}

// Score rates a reclaimed pod against the node's offer, and an online one against its allocatable.
// The profile can thus do without NodeResourcesFit's score, which knows nothing of lent resources.
func (pl plugin) Score(_ context.Context, cycle fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	var score float64
	switch tenant := &profile.AttemptIn(cycle).Tenant; {
	case rehearsal.Is(cycle) && reclaimed.Is(pod): // the line gives its nodes in its own order
	case tenant.Reclaimed():
		score = pl.state.Score(pod, tenant, node.Node().Name)
	default:
		score = pl.state.Config().Rate(native(node.GetRequested()).Add(tenant.Online), native(node.GetAllocatable()))
	}
	return int64(math.Round(score * float64(fwk.MaxScore))), nil
}

func (plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

func native(amounts fwk.Resource) reclaimed.Resources {
	return reclaimed.Resources{CPU: max(amounts.GetMilliCPU(), 0), Memory: max(amounts.GetMemory(), 0)}
}

func (pl plugin) Reserve(_ context.Context, cycle fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	if !rehearsal.Is(cycle) && !pl.state.Assume(profile.AttemptIn(cycle), pod, node) {
		return fwk.NewStatus(fwk.Unschedulable, "its turn has passed")
	}
	return nil
}

func (pl plugin) Unreserve(_ context.Context, cycle fwk.CycleState, pod *corev1.Pod, _ string) {
	if !rehearsal.Is(cycle) {
		pl.state.Unassume(pod)
	}
}
