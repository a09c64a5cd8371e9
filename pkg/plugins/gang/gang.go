// Package gang is the Gang scheduler plugin. With it, the pods of a PodGroup are one claimant in the line, which finds
// seats for all of them or for none. The plugin itself holds each member back until all are ready to bind.
//
// Enable it under multiPoint, beside Headroom.
package gang

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Gang"

type plugin struct{ state *profile.State }

var (
	_ fwk.PreBindPlugin     = plugin{}
	_ fwk.PreEnqueuePlugin  = plugin{}
	_ fwk.EnqueueExtensions = plugin{}
)

// New builds the plugin, which takes no args. Pass it to app.WithPlugin.
func New(ctx context.Context, configured runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := profile.DecodeArgs(configured, &runtime.TypeMeta{}); err != nil {
		return nil, err
	}
	state, err := profile.Of(ctx, handle)
	if err != nil {
		return nil, err
	}
	return plugin{state}, state.WatchGangs()
}

func (plugin) Name() string { return Name }

// EventsToRegister has none. It refuses a profile in which a member could bind before another had its volumes and devices.
func (pl plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	whole := pl.state.Framework
	points := whole.ListPlugins()
	return nil, cmp.Or(
		upstream.Require(whole, Name, points.PreBind),
		upstream.Require(whole, profile.Headroom, points.Filter),
		upstream.RequireOrder(whole, points.PreBind, names.VolumeBinding, Name),
		upstream.RequireOrder(whole, points.PreBind, names.DynamicResources, Name),
	)
}

// PreEnqueue lets every pod by. kube-scheduler would not call EventsToRegister of a plugin that only has PreBind.
func (plugin) PreEnqueue(context.Context, *corev1.Pod) *fwk.Status { return nil }

func (plugin) PreBindPreFlight(_ context.Context, cycle fwk.CycleState, _ *corev1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if profile.AttemptIn(cycle).Start == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// PreBind holds each member until all have their nodes, volumes and devices.
// Kubernetes then binds them one at a time. If one binding is refused, the gang is short until that member has been placed again.
func (pl plugin) PreBind(ctx context.Context, cycle fwk.CycleState, _ *corev1.Pod, _ string) *fwk.Status {
	start := profile.AttemptIn(cycle).Start
	if start == nil {
		return nil
	}
	pl.state.Prepared(start)
	select {
	case <-ctx.Done():
		return fwk.AsStatus(context.Cause(ctx))
	case <-start.Decided:
	}
	if start.Failure != "" {
		return fwk.NewStatus(fwk.Unschedulable, start.Failure)
	}
	return nil
}
