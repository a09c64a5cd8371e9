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
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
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

// rehearsal runs the profile's plugins for one member after another, on copies of the nodes that it changes.
type rehearsal struct {
	request
	whole     framework.Framework
	worstNode bool

	changed   map[string]fwk.NodeInfo
	added     []fwk.PodInfo
	removed   []fwk.PodInfo
	pools     map[string]*pool // by pod signature
	obstacles sets.Set[string]
	undo      []func()
}

// pool carries the search over from one member to the next like it: a node that refused the one will refuse the other.
type pool struct {
	open       []string
	resolvable sets.Set[string] // refused, but preemption may help
	exhausted  bool
}

func (pl *plugin) newRehearsal(wanted request, worstNode bool) *rehearsal {
	return &rehearsal{
		request:   wanted,
		whole:     pl.whole,
		worstNode: worstNode,
		changed:   map[string]fwk.NodeInfo{},
		pools:     map[string]*pool{},
		obstacles: sets.New[string](),
	}
}

func (r *rehearsal) run(ctx context.Context, members []member) (outcome, error) {
	defer func() {
		for _, undo := range slices.Backward(r.undo) {
			undo()
		}
	}()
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
	profile.Rehearsal.Set(state)
	allowed, status, _ := r.whole.RunPreFilterPlugins(ctx, state, pod)
	if !status.IsSuccess() {
		return nil, status
	}
	if status := r.replay(ctx, state, pod, r.added, r.removed); status != nil {
		return nil, status
	}
	candidates := r.poolFor(ctx, pod, allowed)
	if candidates.exhausted {
		return nil, nil
	}
	found := &seat{}
	if found.node, status = r.search(ctx, state, pod, candidates); status != nil {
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

	// Volumes and devices are taken at Reserve, and the next member must not count on them too.
	placed := *pod
	placed.Spec.NodeName = found.node
	r.undo = append(r.undo, func() { r.whole.RunReservePluginsUnreserve(ctx, state, &placed, found.node) })
	if status := r.whole.RunReservePluginsReserve(ctx, state, &placed, found.node); !status.IsSuccess() {
		return nil, status
	}
	info, err := framework.NewPodInfo(&placed)
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	r.edit(found.node).AddPodInfo(info)
	r.added = append(r.added, info)
	found.member = &framework.PodInfo{Pod: pod}
	return found, nil
}

// replay tells the plugins that look across nodes what the rehearsal has done since the snapshot.
func (r *rehearsal) replay(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, added, removed []fwk.PodInfo) *fwk.Status {
	for _, info := range added {
		if status := r.whole.RunPreFilterExtensionAddPod(ctx, state, pod, info, r.node(info.GetPod().Spec.NodeName)); !status.IsSuccess() {
			return status
		}
	}
	for _, info := range removed {
		if status := r.whole.RunPreFilterExtensionRemovePod(ctx, state, pod, info, r.node(info.GetPod().Spec.NodeName)); !status.IsSuccess() {
			return status
		}
	}
	return nil
}

func (r *rehearsal) poolFor(ctx context.Context, pod *corev1.Pod, allowed *fwk.PreFilterResult) *pool {
	unlabelled := *pod
	unlabelled.Labels = nil
	// A pod has no signature if other pods' places decide where it fits.
	signature := string(r.whole.SignPod(ctx, &unlabelled))
	if shared := r.pools[signature]; shared != nil {
		return shared
	}
	fresh := &pool{resolvable: sets.New[string]()}
	start := rand.IntN(len(r.nodes))
	for i := range r.nodes {
		if name := r.nodes[(start+i)%len(r.nodes)].Node().Name; allowed.AllNodes() || allowed.NodeNames.Has(name) {
			fresh.open = append(fresh.open, name)
		}
	}
	if signature != "" {
		r.pools[signature] = fresh
	}
	return fresh
}

// search returns a node on which the pod fits as it is, or "".
func (r *rehearsal) search(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, candidates *pool) (string, *fwk.Status) {
	if nominated := r.node(pod.Status.NominatedNodeName); nominated != nil && r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, nominated).IsSuccess() {
		return pod.Status.NominatedNodeName, nil
	}
	var feasible []fwk.NodeInfo
	for left := len(candidates.open); left > 0 && len(feasible) < nodesToScore; left-- {
		name := candidates.open[0]
		candidates.open = candidates.open[1:]
		switch status := r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, r.node(name)); {
		case status.IsSuccess():
			feasible, candidates.open = append(feasible, r.node(name)), append(candidates.open, name)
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
func (r *rehearsal) preempt(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, candidates *pool) (preemption.Candidate, *fwk.Status) {
	if r.preemptor == nil {
		return nil, nil
	}
	var nodes []fwk.NodeInfo
	for name := range candidates.resolvable {
		nodes = append(nodes, r.node(name))
	}
	doomed := make([]*corev1.Pod, len(r.removed))
	for i, info := range r.removed {
		doomed[i] = info.GetPod()
	}
	choice, err := r.preemptor.Choose(ctx, state, pod, nodes, doomed)
	if choice == nil {
		return nil, fwk.AsStatus(err)
	}
	node := r.edit(choice.Name())
	for _, victim := range choice.Victims().Pods {
		info := node.GetPods()[slices.IndexFunc(node.GetPods(), func(info fwk.PodInfo) bool { return info.GetPod().UID == victim.UID })]
		if err := node.RemovePod(klog.FromContext(ctx), victim); err != nil {
			return nil, fwk.AsStatus(err)
		}
		r.removed = append(r.removed, info)
	}
	// What is left over may suit members of other shapes.
	maps.DeleteFunc(r.pools, func(_ string, other *pool) bool { return other != candidates })
	if status := r.replay(ctx, state, pod, nil, r.removed[len(doomed):]); status != nil {
		return nil, status
	}
	// Reserve needs what Filter leaves in the state.
	return choice, r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, node)
}

// node returns the node as the rehearsal has left it, or nil if there is none of that name.
func (r *rehearsal) node(name string) fwk.NodeInfo {
	if changed := r.changed[name]; changed != nil || name == "" {
		return changed
	}
	unchanged, _ := r.whole.SnapshotSharedLister().NodeInfos().Get(name)
	return unchanged
}

func (r *rehearsal) edit(name string) fwk.NodeInfo {
	if r.changed[name] == nil {
		r.changed[name] = r.node(name).Snapshot()
	}
	return r.changed[name]
}
