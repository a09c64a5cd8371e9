package gang

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// nodesToScore is how many feasible nodes a member chooses from. It is upstream's minimum.
const nodesToScore = 100

// request is what a gang asks of the cluster.
type request struct {
	need      int // how many of ready must be seated
	ready     []*corev1.Pod
	bound     []*corev1.Pod
	nodes     []fwk.NodeInfo
	preemptor profile.Preemptor // nil if it may not preempt
	// gathersFrom is set to look for seats that will be free once other reclaimed pods have ended.
	gathersFrom waitline.Lender
}

type outcome struct {
	seats     []*seat // fewer than needed if the gang does not fit
	obstacles string
}

// rehearse looks for seats without taking any. Packing is hard in general, so for members of different sizes it tries
// two greedy ways: the largest first, each on its best node; then only the smallest, each on its worst, which under
// LeastAllocated is the tightest. It tries both without preemption before either with it.
func (pl *plugin) rehearse(ctx context.Context, wanted request) (outcome, error) {
	members := make([]member, len(wanted.ready))
	for i, pod := range wanted.ready {
		members[i] = member{Pod: reclaimed.Describe(pod), object: pod}
	}
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Or(byRank(a, b), bySize(b, a)) })
	if !slices.ContainsFunc(members, func(m member) bool { return m.Requests != members[0].Requests }) {
		return pl.newRehearsal(wanted, false).run(ctx, members)
	}
	smallest := slices.SortedStableFunc(slices.Values(members), func(a, b member) int { return cmp.Or(byRank(a, b), bySize(a, b)) })[:wanted.need]
	slices.SortStableFunc(smallest, func(a, b member) int { return cmp.Or(byRank(a, b), bySize(b, a)) })

	var found outcome
	var err error
	for _, wanted.preemptor = range slices.Compact([]profile.Preemptor{nil, wanted.preemptor}) {
		for way, chosen := range [][]member{members, smallest} {
			if found, err = pl.newRehearsal(wanted, way > 0).run(ctx, chosen); err != nil || len(found.seats) == wanted.need {
				return found, err
			}
		}
	}
	return found, nil
}

type member struct {
	reclaimed.Pod
	object *corev1.Pod
}

// byRank puts an online driver before its workers, whose room it lessens, and a member with an affinity after
// those that it may be to. Then come the members that are nominated already.
func byRank(a, b member) int {
	return cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		lastIf(follows(a.object))-lastIf(follows(b.object)),
		lastIf(a.object.Status.NominatedNodeName == "")-lastIf(b.object.Status.NominatedNodeName == ""),
	)
}

func lastIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func bySize(a, b member) int {
	return cmp.Or(cmp.Compare(a.Requests.CPU, b.Requests.CPU), cmp.Compare(a.Requests.Memory, b.Requests.Memory))
}

// rehearsal runs the profile's plugins for one member after another.
type rehearsal struct {
	request
	*upstream.Stage
	whole     framework.Framework
	worstNode bool

	shortlists map[string]*shortlist // by pod signature
	obstacles  sets.Set[string]
}

// shortlist carries the search over from one member to the next like it: a node that refused the one will refuse the other.
type shortlist struct {
	open       []string
	resolvable sets.Set[string] // refused, but preemption may help
	exhausted  bool
}

func (pl *plugin) newRehearsal(wanted request, worstNode bool) *rehearsal {
	return &rehearsal{
		request:    wanted,
		Stage:      upstream.NewStage(pl.whole),
		whole:      pl.whole,
		worstNode:  worstNode,
		shortlists: map[string]*shortlist{},
		obstacles:  sets.New[string](),
	}
}

func (r *rehearsal) run(ctx context.Context, members []member) (outcome, error) {
	defer r.Strike()
	var seats []*seat
	for i, next := range members {
		if len(seats) == r.need || len(seats)+len(members)-i < r.need {
			break
		}
		found, status := r.seat(ctx, next.object)
		if status.IsError() {
			return outcome{}, status.AsError()
		}
		if found != nil {
			seats = append(seats, found)
		} else if status != nil {
			r.obstacles.Insert(status.Reasons()...)
		}
	}
	return outcome{seats: seats, obstacles: strings.Join(sets.List(r.obstacles), ", ")}, nil
}

// seat places one member. It returns no seat if the member does not fit.
func (r *rehearsal) seat(ctx context.Context, pod *corev1.Pod) (*seat, *fwk.Status) {
	state := framework.NewCycleState()
	if profile.Rehearsal.Set(state); r.gathersFrom != nil {
		profile.Gathering.Set(state)
	}
	allowed, status := r.PreFilter(ctx, state, pod)
	if status != nil {
		return nil, status
	}
	candidates := r.shortlistFor(ctx, pod, allowed)
	if candidates.exhausted {
		return nil, nil
	}
	found := &seat{}
	if r.gathersFrom != nil {
		found.node, found.lacking = r.nearest(ctx, state, pod, candidates)
	} else if found.node, status = r.search(ctx, state, pod, candidates); status != nil {
		return nil, status
	}
	if found.node == "" {
		if found.victims, status = r.preempt(ctx, state, pod, candidates); found.victims == nil || status != nil {
			candidates.exhausted = true
			return nil, status
		}
		found.node = found.victims.Name()
	}
	candidates.open = slices.Insert(slices.DeleteFunc(candidates.open, func(name string) bool { return name == found.node }), 0, found.node)

	if status := r.Place(ctx, state, pod, found.node); status != nil {
		return nil, status
	}
	found.member = &framework.PodInfo{Pod: pod}
	return found, nil
}

func (r *rehearsal) shortlistFor(ctx context.Context, pod *corev1.Pod, allowed *fwk.PreFilterResult) *shortlist {
	signature := upstream.Signature(ctx, r.whole, pod)
	if shared := r.shortlists[signature]; shared != nil {
		return shared
	}
	fresh := &shortlist{resolvable: sets.New[string]()}
	start := rand.IntN(len(r.nodes))
	for i := range r.nodes {
		if name := r.nodes[(start+i)%len(r.nodes)].Node().Name; allowed.AllNodes() || allowed.NodeNames.Has(name) {
			fresh.open = append(fresh.open, name)
		}
	}
	if signature != "" {
		r.shortlists[signature] = fresh
	}
	return fresh
}

// search returns a node on which the pod fits as it is, or "".
func (r *rehearsal) search(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, candidates *shortlist) (string, *fwk.Status) {
	if nominated := r.Node(pod.Status.NominatedNodeName); nominated != nil && r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, nominated).IsSuccess() {
		return pod.Status.NominatedNodeName, nil
	}
	var feasible []fwk.NodeInfo
	for left := len(candidates.open); left > 0 && len(feasible) < nodesToScore; left-- {
		name := candidates.open[0]
		candidates.open = candidates.open[1:]
		switch status := r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, r.Node(name)); {
		case status.IsSuccess():
			feasible, candidates.open = append(feasible, r.Node(name)), append(candidates.open, name)
		case status.IsError():
			return "", status
		default:
			r.obstacles.Insert(status.Reasons()...)
			if status.Code() == fwk.Unschedulable {
				candidates.resolvable.Insert(name)
			}
		}
	}
	if len(feasible) == 0 {
		return "", nil
	}
	if status := r.whole.RunPreScorePlugins(ctx, state, pod, feasible); !status.IsSuccess() {
		return "", status
	}
	scores, status := r.whole.RunScorePlugins(ctx, state, pod, feasible)
	if !status.IsSuccess() {
		return "", status
	}
	byScore := func(a, b fwk.NodePluginScores) int { return cmp.Compare(a.TotalScore, b.TotalScore) }
	if r.worstNode {
		return slices.MinFunc(scores, byScore).Name, nil
	}
	return slices.MaxFunc(scores, byScore).Name, nil
}

// preempt chooses victims for the pod, and takes them off the copy of their node.
func (r *rehearsal) preempt(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, candidates *shortlist) (preemption.Candidate, *fwk.Status) {
	if r.preemptor == nil {
		return nil, nil
	}
	var nodes []fwk.NodeInfo
	for name := range candidates.resolvable {
		nodes = append(nodes, r.Node(name))
	}
	choice, err := r.preemptor.Choose(ctx, state, pod, nodes, r.Removed())
	if choice == nil {
		return nil, fwk.AsStatus(err)
	}
	// What is left over may suit members of other shapes.
	maps.DeleteFunc(r.shortlists, func(_ string, other *shortlist) bool { return other != candidates })
	return choice, r.Remove(ctx, state, pod, choice)
}
