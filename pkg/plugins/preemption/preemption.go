// Package preemption is the HeadroomPreemption scheduler plugin. With it, the line preempts for reclaimed pods and for
// gangs, in Gleaner's order of victims. For any other pod the plugin preempts as upstream does, but keeps gangs whole.
//
// Enable it under multiPoint, beside Headroom, and disable DefaultPreemption there.
package preemption

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	upstreamconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomPreemption"

type plugin struct {
	base   *defaultpreemption.DefaultPreemption // not embedded: its preemption for native pod groups ignores our rules
	state  *profile.State
	clock  clock.WithDelayedExecution
	brakes *cache.Expiring // of placement.Brake, by the pod's UID
}

var (
	_ fwk.PostFilterPlugin  = &plugin{}
	_ fwk.PreEnqueuePlugin  = &plugin{}
	_ fwk.EnqueueExtensions = &plugin{}
)

// New builds the plugin from config.HeadroomPreemptionArgs. Pass it to app.WithPlugin.
func New(ctx context.Context, configured runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args := config.DefaultHeadroomPreemptionArgs()
	if err := profile.DecodeArgs(configured, &args); err != nil {
		return nil, err
	}
	order := reclaimed.Order(args.VictimOrder)
	if len(order) == 0 {
		order = policy.Defaults().VictimOrder
	}
	if errs := order.Validate(field.NewPath("victimOrder")); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	base, err := defaultpreemption.New(ctx, &upstreamconfig.DefaultPreemptionArgs{
		MinCandidateNodesPercentage: args.MinCandidateNodesPercentage,
		MinCandidateNodesAbsolute:   args.MinCandidateNodesAbsolute,
	}, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	state, err := profile.Of(ctx, handle)
	if err != nil {
		return nil, err
	}
	base.Evaluator.PluginName, base.Evaluator.Interface = Name, sparing{base, state}
	line := state.Config()
	line.VictimOrder = order
	line.NodesToPreemptOn = placement.Sample{Percent: int(args.MinCandidateNodesPercentage), AtLeast: int(args.MinCandidateNodesAbsolute)}
	state.Preemption = base
	return &plugin{base: base, state: state, clock: clock.RealClock{}, brakes: cache.NewExpiring()}, nil
}

func (pl *plugin) Name() string { return Name }

func (pl *plugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	whole := pl.state.Framework
	points := whole.ListPlugins()
	if upstream.Enabled(defaultpreemption.Name, points.PostFilter) {
		return nil, fmt.Errorf("profile %q would preempt without regard to %s: add %s to plugins.multiPoint.disabled",
			whole.ProfileName(), Name, defaultpreemption.Name)
	}
	if err := cmp.Or(upstream.Require(whole, Name, points.PreEnqueue, points.PostFilter), upstream.Require(whole, profile.Headroom, points.Filter)); err != nil {
		return nil, err
	}
	return pl.base.EventsToRegister(ctx)
}

func (pl *plugin) PreEnqueue(ctx context.Context, pod *corev1.Pod) *fwk.Status {
	return pl.base.PreEnqueue(ctx, pod)
}

func (pl *plugin) PostFilter(ctx context.Context, cycle fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if pl.state.InLine(pod) || reclaimed.Is(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	known, _ := pl.brakes.Get(pod.UID)
	brake, _ := known.(placement.Brake)
	if pl.clock.Now().Before(brake.Until) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: backing off, because other pods keep taking the room that it frees")
	}
	result, status := pl.base.PostFilter(ctx, cycle, pod, statuses)
	if !status.IsSuccess() {
		return result, status
	}
	brake.Count(pl.clock.Now())
	pl.brakes.Set(pod.UID, brake, 2*placement.LongestBrake)
	if pause := brake.Until.Sub(pl.clock.Now()); pause > 0 {
		pl.clock.AfterFunc(pause, func() { pl.state.Framework.Activate(klog.FromContext(ctx), map[string]*corev1.Pod{pod.Name: pod}) })
	}
	return result, status
}
