// Package headroom is the Headroom scheduler plugin. It places reclaimed pods within what each node's
// NodeHeadroom offers, and retries those that wait as soon as there is room for them.
//
// Enable it under multiPoint, in a profile whose NodeResourcesFit ignores the resource group gleaner.dev.
package headroom

import (
	"cmp"
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/reports"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Headroom"

type plugin struct {
	handle   fwk.Handle
	ledger   *ledger
	waker    *waitline.Waker
	scorer   scorer
	catchUp  func()
	lastOpen int // where in the snapshot PreFilter last found room
}

var (
	_ fwk.PreFilterPlugin   = &plugin{}
	_ fwk.FilterPlugin      = &plugin{}
	_ fwk.PostFilterPlugin  = &plugin{}
	_ fwk.ScorePlugin       = &plugin{}
	_ fwk.ReservePlugin     = &plugin{}
	_ fwk.SignPlugin        = &plugin{}
	_ fwk.EnqueueExtensions = &plugin{}
	_ upstream.Waker        = &plugin{}
	_ waitline.Lender       = &plugin{}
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
	pl := &plugin{
		handle: handle,
		ledger: newLedger(&args, clock.RealClock{}, handle.SnapshotSharedLister()),
		scorer: newScorer(&args.ScoringStrategy),
	}
	informer, err := reports.Informer(handle)
	if err != nil {
		return nil, err
	}
	if pl.waker, err = waitline.New(handle, pl.ledger); err != nil {
		return nil, err
	}
	go pl.waker.Run(ctx)
	core := handle.SharedInformerFactory().Core().V1()
	reportsSeen, reportsErr := profile.Follow(informer, pl.reportChanged)
	podsSeen, podsErr := profile.Follow(core.Pods().Informer(), pl.podChanged)
	// A pod that was tried sooner would be told that nodes have no report.
	pl.catchUp = sync.OnceFunc(func() { cache.WaitForCacheSync(ctx.Done(), reportsSeen.HasSynced, podsSeen.HasSynced) })
	return pl, errors.Join(
		reportsErr, podsErr,
		profile.OnChange(core.Nodes().Informer(), pl.nodeChanged),
		profile.RegisterMetrics(handle, pl.metrics()...),
	)
}

func (pl *plugin) Name() string { return Name }

func (pl *plugin) Line() *waitline.Waker { return pl.waker }

func (pl *plugin) Offered() reclaimed.Resources { return pl.ledger.offered() }

func (pl *plugin) Free(node fwk.NodeInfo, pod waitline.Shape) (free reclaimed.Resources, fits bool) {
	report, occupancy := pl.ledger.lookUp(node)
	freshSince := pl.ledger.FreshSince()
	if report.Closed(freshSince) != placement.Admitted {
		return reclaimed.Resources{}, false
	}
	pl.waker.AddClaims(&occupancy, node.Node().Name, pod)
	return report.Lendable(&occupancy).Sub(occupancy.Lent), placement.Fit(&pod.Tenant, &report, &occupancy, freshSince).Refusal == placement.Admitted
}

func (pl *plugin) Lendable(node fwk.NodeInfo) reclaimed.Resources {
	report, occupancy := pl.ledger.lookUp(node)
	if report.Closed(pl.ledger.FreshSince()) != placement.Admitted {
		return reclaimed.Resources{}
	}
	return report.Lendable(&occupancy)
}

// SignPod lets upstream reuse one search for a run of pods that are alike.
func (pl *plugin) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{{Key: "gleaner.dev/tenant", Value: placement.TenantOf(pod)}}, nil
}

// EventsToRegister leaves it to the waker to say which pods a deletion is worth. Reports are not among the events:
// the queue would put each one, heartbeats included, to every waiting pod.
func (pl *plugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete | fwk.UpdatePodScaleDown}, QueueingHintFn: pl.afterRoomFreed},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: afterOwnUpdate},
	}, pl.checkProfile(ctx)
}

// afterRoomFreed is a hint, and not an informer's handler, because by now the scheduler's cache has seen the change.
func (pl *plugin) afterRoomFreed(_ klog.Logger, _ *corev1.Pod, before, _ any) (fwk.QueueingHint, error) {
	gone, known := before.(*corev1.Pod)
	if !known {
		return fwk.Queue, nil
	}
	pl.RoomFreed(gone)
	return fwk.QueueSkip, nil
}

// RoomFreed implements upstream.Waker.
func (pl *plugin) RoomFreed(gone *corev1.Pod) {
	// The book may not have heard yet. A pod that has shrunk, or whose binding failed, is told of in the same way, and is still there.
	if book := pl.waker.Book(); book != nil && pl.isGone(gone) {
		book.Remove(gone.UID)
	}
	pl.waker.RoomGrew(cmp.Or(gone.Spec.NodeName, gone.Status.NominatedNodeName))
}

func (pl *plugin) isGone(pod *corev1.Pod) bool {
	latest, err := pl.handle.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
	return err != nil || latest.UID != pod.UID
}

func afterOwnUpdate(_ klog.Logger, _ *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	before, _ := oldObject.(*corev1.Pod)
	after, _ := newObject.(*corev1.Pod)
	const tolerance = v1alpha1.AnnotationSuppressionTolerance
	if before == nil || after == nil || before.Generation != after.Generation || before.Annotations[tolerance] != after.Annotations[tolerance] {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

func (pl *plugin) reportChanged(before, after *reports.Digest, initial bool) {
	if pl.ledger.record(before, after, initial) {
		pl.waker.RoomGrew(after.Name)
	}
}

func (pl *plugin) podChanged(before, after *corev1.Pod, _ bool) {
	if book := pl.waker.Book(); book != nil {
		if before != nil && (after == nil || after.UID != before.UID) {
			book.Remove(before.UID)
		}
		if after != nil {
			book.Record(after)
		}
	}
	if before != nil && before.Spec.NodeName == "" {
		if pending(after) && after.UID == before.UID {
			pl.waker.PodChanged(after)
		} else {
			pl.waker.Forget(before.UID)
		}
	}
	was, is := pl.foreignNomination(before), pl.foreignNomination(after)
	if was == is {
		return
	}
	if is != "" {
		pl.ledger.expect(is, after)
	}
	if was != "" {
		pl.ledger.stopExpecting(was, before)
		pl.waker.RoomGrew(was)
	}
}

// foreignNomination returns the node on which another scheduler has made room for this online pod, if any.
func (pl *plugin) foreignNomination(pod *corev1.Pod) string {
	if !pending(pod) || pod.Status.NominatedNodeName == "" || pod.Spec.SchedulerName == pl.handle.ProfileName() || reclaimed.Is(pod) {
		return ""
	}
	return pod.Status.NominatedNodeName
}

func pending(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil
}

// nodeChanged stands in for NodeResourcesFit's hint, which holds that a reclaimed pod fits no node.
func (pl *plugin) nodeChanged(before, after *corev1.Node, initial bool) {
	if after == nil {
		pl.waker.NodeRemoved(before.Name)
	} else if !initial {
		pl.waker.NodeChanged(before, after)
	}
}

// checkProfile refuses a profile that could never place a reclaimed pod.
func (pl *plugin) checkProfile(ctx context.Context) error {
	whole, err := upstream.Framework(pl.handle)
	if err != nil {
		return err
	}
	points := whole.ListPlugins()
	if err := upstream.Require(whole, Name, points.PreFilter, points.Filter, points.PostFilter, points.Reserve); err != nil {
		return err
	}
	return upstream.CheckFit(ctx, whole)
}
