// Package fairshare is the FairShare scheduler plugin. Among waiting pods of equal priority it gives room to the team
// with the least share, and it lets a gang that is next in line gather its room.
//
// It does not sort the queue, which all profiles must do alike. It orders Headroom's line of waiting pods instead,
// and keeps a pod from taking room that the line has given to another.
//
// Enable it under multiPoint, after Headroom.
package fairshare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "FairShare"

type plugin struct {
	whole  framework.Framework
	book   *teams.Book
	lender waitline.Lender
	gangs  waitline.Gangs // nil without Gang
	begin  func()         // starts take-back

	mu      sync.Mutex
	untried map[string]map[types.UID]*corev1.Pod // by namespace, the reclaimed pods that wait for their first attempt

	standings   map[string]placement.Standing // for messages
	standingsAt time.Time
}

var (
	_ fwk.PreFilterPlugin   = &plugin{}
	_ fwk.PostFilterPlugin  = &plugin{}
	_ fwk.SignPlugin        = &plugin{}
	_ fwk.EnqueueExtensions = &plugin{}
)

// New builds the plugin from config.FairShareArgs. Pass it to app.WithPlugin.
func New(ctx context.Context, configured runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	var args config.FairShareArgs
	if err := profile.DecodeArgs(configured, &args); err != nil {
		return nil, err
	}
	if errs := args.Validate(); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	whole, err := upstream.Framework(handle)
	if err != nil {
		return nil, err
	}
	pl := &plugin{whole: whole, untried: map[string]map[types.UID]*corev1.Pod{}}
	pl.book = teams.NewBook(func() reclaimed.Resources { return pl.lender.Offered() })
	// From the first attempt on, which only a leader makes.
	pl.begin = sync.OnceFunc(func() {
		if after := args.TakeBackAfter.Duration; after > 0 {
			go pl.takeBackLoop(ctx, after)
		}
	})
	core := handle.SharedInformerFactory().Core().V1()
	return pl, errors.Join(
		profile.OnChange(core.Namespaces().Informer(), pl.namespaceChanged),
		profile.OnChange(core.Pods().Informer(), pl.podChanged),
	)
}

func (pl *plugin) Name() string { return Name }

// EventsToRegister has none, since it is Headroom that turns pods away.
func (pl *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	points := pl.whole.ListPlugins()
	if err := upstream.Require(pl.whole, Name, points.PreFilter, points.PostFilter); err != nil {
		return nil, err
	}
	var found bool
	if pl.lender, found = upstream.Sibling[waitline.Lender](pl.whole); !found {
		return nil, fmt.Errorf("profile %q runs %s without Headroom", pl.whole.ProfileName(), Name)
	}
	pl.lender.Line().TakeTurns(pl.book)
	pl.gangs, _ = upstream.Sibling[waitline.Gangs](pl.whole)
	return nil, upstream.RequireOrder(pl.whole, points.PreFilter, pl.lender.Name(), Name)
}

// SignPod adds nothing, so that pods of different teams share a batch.
func (*plugin) SignPod(context.Context, *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return nil, nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// PreFilter runs once Headroom has seen room for the pod. It sets aside what is due to those ahead of it.
func (pl *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if profile.Rehearsal.On(state) || state.IsPodGroupSchedulingCycle() || !reclaimed.Is(pod) {
		return nil, nil
	}
	pl.tried(pod)
	if profile.Ganged.On(state) || pod.Status.NominatedNodeName != "" {
		return nil, nil
	}
	if pl.gangs != nil {
		pl.gangs.ClaimAhead(ctx, pod, nodes)
	}
	if !pl.lender.Line().Holds(pod.UID) {
		pl.yieldToUntried(ctx, pod, nodes)
	}
	return nil, nil
}

// PostFilter tells a pod if other teams go first.
func (pl *plugin) PostFilter(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if !reclaimed.Is(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	pl.tried(pod)
	team := pl.book.Team(pod.Namespace)
	// With many teams, a flood of refusals must not work out all their shares each time.
	if len(pl.standings) < 20 || time.Since(pl.standingsAt) > time.Second {
		pl.standings, pl.standingsAt = pl.book.Standings(), time.Now()
	}
	own := pl.standings[team]
	for _, other := range pl.standings {
		if other.GoesBefore(own) {
			return nil, fwk.NewStatus(fwk.Unschedulable, fmt.Sprintf("waiting for its turn: team %q has about %s%% of the offer and a fair share of %s%%, and teams with less go first",
				team, roughly(placement.Part(own.Lent, own.Offered)), roughly(own.Fair)))
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// roughly writes a percentage in coarse steps, since each new figure rewrites the status of a whole backlog.
func roughly(part float64) string {
	const step = 5
	if percent := 100 * part; percent < 2*step {
		return fmt.Sprint(math.Round(10*percent) / 10)
	}
	return fmt.Sprint(step * math.Round(100*part/step))
}

func (pl *plugin) namespaceChanged(before, after *corev1.Namespace, _ bool) {
	const team, weight = v1alpha1.LabelTeam, v1alpha1.AnnotationShareWeight
	switch {
	case before == nil:
		pl.book.AddNamespace(after)
	case after != nil && before.Labels[team] == after.Labels[team] && before.Annotations[weight] == after.Annotations[weight] &&
		len(before.Annotations) == len(after.Annotations):
		return
	default:
		all, _ := pl.whole.SharedInformerFactory().Core().V1().Namespaces().Lister().List(labels.Everything()) // a cache never fails
		pl.book.Regroup(placement.TeamsOf(all))
	}
	if after == nil {
		return
	}
	if _, err := placement.Weight(after); err != nil {
		pl.whole.EventRecorder().Eventf(after, nil, corev1.EventTypeWarning, "InvalidShareWeight", "ReadShareWeight", "%s", err.Error())
	}
}
