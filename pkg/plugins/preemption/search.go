package preemption

import (
	"cmp"
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// search is one pod's search for victims: a copy of upstream's plugin, with the orders replaced.
type search struct {
	defaultpreemption.DefaultPreemption
	order  reclaimed.Order // nil for an online preemptor, which keeps upstream's
	groups *podgroups.Directory
	doomed []*corev1.Pod

	priority  int32
	book      *teams.Book                   // nil without FairShare
	standings map[string]placement.Standing // nil unless the pod may take back

	mu    sync.Mutex
	spare reclaimed.SpareMembers   // of the gangs met so far
	found map[string][]*corev1.Pod // the victims on each node
}

func (pl *plugin) newSearch(pod *corev1.Pod, doomed []*corev1.Pod) *search {
	s := &search{groups: pl.groups, doomed: doomed, spare: reclaimed.SpareMembers{}, found: map[string][]*corev1.Pod{}}
	if s.priority, s.book = corehelpers.PodPriority(pod), pl.book(); s.book != nil && s.book.MayTakeBack(pod) {
		s.standings = s.standingsWithout(doomed)
	}
	if reclaimed.Is(pod) {
		s.order = pl.order
	}
	s.DefaultPreemption = upstream.Fork(pl.base, s)
	return s
}

func (s *search) SelectVictimsOnNode(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo,
	residents []*preemption.DomainVictim, budgets []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	peers := s.takeable(pod, node, residents)
	// Upstream sorts only once it knows that the node can be made to fit.
	turns := sync.OnceValue(func() map[types.UID]int {
		turns := s.turns(slices.DeleteFunc(slices.Clone(residents), func(victim *preemption.DomainVictim) bool {
			return victim.Priority() >= corehelpers.PodPriority(pod) || !eligible(node, victim, pod)
		}))
		for _, peer := range peers {
			turns[podOf(peer).UID] = len(turns)
		}
		return turns
	})
	onNode := s.DefaultPreemption
	onNode.MoreImportantVictim = func(a, b preemption.Victim) bool { return turns()[podOf(a).UID] > turns()[podOf(b).UID] }
	victims, violations, status := onNode.SelectVictimsOnNode(ctx, state, pod, node, slices.Concat(residents, peers), budgets)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[node.Node().Name] = victims
	return victims, violations, status
}

// turns numbers the victims in the order in which they are taken.
func (s *search) turns(victims []*preemption.DomainVictim) map[types.UID]int {
	if s.order == nil {
		slices.SortStableFunc(victims, leastImportantFirst)
	}
	pods := make([]reclaimed.Pod, len(victims))
	for i, victim := range victims {
		pods[i] = describe(podOf(victim))
	}
	if spare := s.spareMembers(pods); s.order == nil {
		pods = spare.KeepGangsWhole(pods)
	} else {
		pods = s.order.Victims(pods, spare)
	}
	turns := make(map[types.UID]int, len(pods))
	for turn, pod := range pods {
		turns[pod.UID] = turn
	}
	return turns
}

func leastImportantFirst(a, b *preemption.DomainVictim) int {
	switch {
	case preemption.MoreImportantVictim(a, b):
		return 1
	case preemption.MoreImportantVictim(b, a):
		return -1
	default:
		return 0
	}
}

func podOf(victim preemption.Victim) *corev1.Pod { return victim.Pods()[0].GetPod() }

func describe(pod *corev1.Pod) reclaimed.Pod {
	described := reclaimed.Describe(pod)
	if pod.DeletionTimestamp != nil {
		described.Gang = "" // its gang has lost it already
	}
	return described
}

// spareMembers says how many members each of these pods' gangs can lose. A label without a PodGroup makes no gang.
func (s *search) spareMembers(pods []reclaimed.Pod) reclaimed.SpareMembers {
	s.mu.Lock()
	defer s.mu.Unlock()
	spare := reclaimed.SpareMembers{}
	for _, pod := range pods {
		if pod.Gang == "" {
			continue
		}
		if _, known := s.spare[pod.Gang]; !known {
			bound, _ := s.groups.Members(pod.Gang)
			bound = slices.DeleteFunc(bound, func(member *corev1.Pod) bool {
				return slices.ContainsFunc(s.doomed, func(doomed *corev1.Pod) bool { return doomed.UID == member.UID })
			})
			s.spare[pod.Gang] = len(bound)
			if group := s.groups.Get(pod.Gang); group != nil {
				s.spare[pod.Gang] -= reclaimed.Quorum(&group.PodGroup, 0)
			}
		}
		spare[pod.Gang] = s.spare[pod.Gang]
	}
	return spare
}

// loss is what preempting on one node would cost.
type loss struct {
	node             string
	budgetViolations int64
	topPriority      int32
	brokenGangs      int
	surplus          float64
	victims          int
	dearest          reclaimed.Pod
}

func (s *search) lossOn(node string, victims *extenderv1.Victims) loss {
	pods := make([]reclaimed.Pod, len(victims.Pods))
	for i, pod := range victims.Pods {
		pods[i] = describe(pod)
	}
	cost := loss{
		node:             node,
		budgetViolations: victims.NumPDBViolations,
		topPriority:      slices.MaxFunc(pods, func(a, b reclaimed.Pod) int { return cmp.Compare(a.Priority, b.Priority) }).Priority,
		surplus:          s.surplusAt(victims.Pods),
		victims:          len(pods),
		dearest:          slices.MinFunc(pods, s.order.Compare),
	}
	spare, broken := s.spareMembers(pods), map[string]bool{}
	for _, pod := range pods {
		if spare[pod.Gang]--; pod.Gang != "" && spare[pod.Gang] < 0 {
			broken[pod.Gang] = true
		}
	}
	cost.brokenGangs = len(broken)
	return cost
}

// compareHarm ranks by what matters most, whoever preempts.
func (s *search) compareHarm(a, b loss) int {
	byPriority := cmp.Compare(a.topPriority, b.topPriority)
	if s.order != nil && s.order[0] != v1alpha1.VictimByPriority {
		byPriority = 0
	}
	return cmp.Or(cmp.Compare(a.budgetViolations, b.budgetViolations), byPriority, cmp.Compare(a.brokenGangs, b.brokenGangs))
}

func (s *search) losses(candidates map[string]*extenderv1.Victims) []loss {
	losses := make([]loss, 0, len(candidates))
	for node, victims := range candidates {
		losses = append(losses, s.lossOn(node, victims))
	}
	return losses
}

// CandidatesToVictimsMap drops the nodes that would break a gang needlessly. It is the one way to add to
// upstream's choice of node without restating it.
func (s *search) CandidatesToVictimsMap(candidates []preemption.Candidate) map[string]*extenderv1.Victims {
	byNode := s.DefaultPreemption.CandidatesToVictimsMap(candidates)
	if s.order != nil || len(s.spare) == 0 {
		return byNode
	}
	losses := s.losses(byNode)
	least := slices.MinFunc(losses, s.compareHarm)
	for _, cost := range losses {
		if cost.brokenGangs > least.brokenGangs {
			delete(byNode, cost.node)
		}
	}
	return byNode
}

// OrderedScoreFuncs prefers, for a reclaimed pod, the node with the fewest and least important victims.
func (s *search) OrderedScoreFuncs(_ context.Context, candidates map[string]*extenderv1.Victims) []func(node string) int64 {
	if s.order == nil {
		return nil
	}
	best := slices.MinFunc(s.losses(candidates), func(a, b loss) int {
		return cmp.Or(s.compareHarm(a, b), cmp.Compare(b.surplus, a.surplus), cmp.Compare(a.victims, b.victims), s.order.Compare(b.dearest, a.dearest))
	})
	return []func(string) int64{func(node string) int64 {
		if node == best.node {
			return 1
		}
		return 0
	}}
}
