// Package preemption is the HeadroomPreemption scheduler plugin: upstream's preemption, with Gleaner's victim order.
// A reclaimed pod never preempts an online one. For an online pod it chooses as upstream does, but keeps gangs whole.
//
// Enable it under multiPoint, and disable DefaultPreemption there.
package preemption

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	upstreamconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomPreemption"

type plugin struct {
	base   *defaultpreemption.DefaultPreemption // not embedded: its preemption for native pod groups ignores our rules
	handle fwk.Handle
	order  reclaimed.Order
	groups *podgroups.Directory
	brake  *brake
	lender waitline.Lender // nil without Headroom
}

var (
	_ fwk.PostFilterPlugin  = &plugin{}
	_ fwk.PreEnqueuePlugin  = &plugin{}
	_ fwk.EnqueueExtensions = &plugin{}
	_ profile.Preemptor     = &plugin{}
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
	base.IsEligiblePod, base.Evaluator.PluginName = eligible, Name
	groups, err := podgroups.Open(handle)
	return &plugin{base: base, handle: handle, order: order, groups: groups, brake: newBrake(clock.RealClock{})}, err
}

func (pl *plugin) Name() string { return Name }

// eligible adds to upstream's rule that the victim has the lower priority.
func eligible(_ fwk.NodeInfo, victim preemption.Victim, preemptor *corev1.Pod) bool {
	lentOnly, gang := reclaimed.Is(preemptor), podgroups.Key(preemptor)
	return !slices.ContainsFunc(victim.Pods(), func(info fwk.PodInfo) bool {
		return lentOnly && !reclaimed.Is(info.GetPod()) || gang != "" && gang == podgroups.Key(info.GetPod())
	})
}

func (pl *plugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	whole, err := upstream.Framework(pl.handle)
	if err != nil {
		return nil, err
	}
	points := whole.ListPlugins()
	if upstream.Enabled(defaultpreemption.Name, points.PostFilter) {
		return nil, fmt.Errorf("profile %q would preempt without regard to %s: add %s to plugins.multiPoint.disabled",
			whole.ProfileName(), Name, defaultpreemption.Name)
	}
	if err := upstream.Require(whole, Name, points.PreEnqueue, points.PostFilter); err != nil {
		return nil, err
	}
	pl.lender, _ = upstream.Sibling[waitline.Lender](whole)
	return pl.base.EventsToRegister(ctx)
}

// book is nil without FairShare.
func (pl *plugin) book() *teams.Book {
	if pl.lender == nil {
		return nil
	}
	return pl.lender.Line().Book()
}

func (pl *plugin) PreEnqueue(ctx context.Context, pod *corev1.Pod) *fwk.Status {
	return pl.base.PreEnqueue(ctx, pod)
}

func (pl *plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if profile.Ganged.On(state) {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if pl.brake.engaged(pod.UID) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: backing off, because other pods keep taking the room that it frees")
	}
	search := pl.newSearch(pod, nil)
	result, status := search.PostFilter(ctx, state, pod, statuses)
	if status.IsSuccess() {
		pl.Doom(pod, search.found[result.NominatedNodeName])
		pl.countRound(klog.FromContext(ctx), pod)
	}
	return result, status
}

func (pl *plugin) Choose(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo, doomed []*corev1.Pod) (preemption.Candidate, error) {
	if len(nodes) == 0 || !reclaimed.MayPreempt(pod) || pl.brake.engaged(pod.UID) {
		return nil, nil
	}
	budgets, err := pl.base.Evaluator.PdbLister.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	evaluator := pl.newSearch(pod, doomed).Evaluator
	offset, wanted := pl.base.GetOffsetAndNumCandidates(int32(len(nodes)))
	candidates, _, err := evaluator.DryRunPreemption(ctx, state, pod, nodes, budgets, offset, wanted)
	if len(candidates) == 0 {
		return nil, err
	}
	return evaluator.SelectCandidate(ctx, candidates), nil
}

func (pl *plugin) Doom(pod *corev1.Pod, victims []*corev1.Pod) {
	if book := pl.book(); book != nil {
		book.Exchange(pod, victims)
	}
}

func (pl *plugin) Evict(ctx context.Context, pod *corev1.Pod, choice preemption.Candidate) error {
	pl.countRound(klog.FromContext(ctx), pod)
	for _, victim := range choice.Victims().Pods {
		if victim.DeletionTimestamp != nil {
			continue
		}
		if err := upstream.Preempt(ctx, pl.base, pod, victim, choice); err != nil {
			return fmt.Errorf("preempting %s: %w", klog.KObj(victim), err)
		}
	}
	return nil
}

func (pl *plugin) countRound(logger klog.Logger, pod *corev1.Pod) {
	pl.brake.preempted(pod.UID, func() { pl.handle.Activate(logger, map[string]*corev1.Pod{pod.Name: pod}) })
}
