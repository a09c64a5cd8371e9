package preemption

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

// sparing is upstream's choice of victims, except that it breaks no gang needlessly.
type sparing struct {
	*defaultpreemption.DefaultPreemption
	state *profile.State
}

func (s sparing) SelectVictimsOnNode(ctx context.Context, cycle fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo,
	residents []*preemption.DomainVictim, budgets []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	// Upstream sorts only once it knows that the node can be made to fit.
	turns := sync.OnceValue(func() map[types.UID]int { return s.turns(slices.Clone(residents)) })
	onNode := *s.DefaultPreemption
	onNode.MoreImportantVictim = func(a, b preemption.Victim) bool { return turns()[podOf(a).UID] > turns()[podOf(b).UID] }
	return onNode.SelectVictimsOnNode(ctx, cycle, pod, node, residents, budgets)
}

// turns numbers the victims in the order in which they are taken.
func (s sparing) turns(victims []*preemption.DomainVictim) map[types.UID]int {
	slices.SortStableFunc(victims, func(a, b *preemption.DomainVictim) int {
		switch {
		case preemption.MoreImportantVictim(a, b):
			return 1
		case preemption.MoreImportantVictim(b, a):
			return -1
		default:
			return 0
		}
	})
	pods := make([]reclaimed.Pod, len(victims))
	for i, victim := range victims {
		pods[i] = describe(podOf(victim))
	}
	turns := make(map[types.UID]int, len(pods))
	for turn, pod := range s.state.SpareMembers(pods).KeepGangsWhole(pods) {
		turns[pod.UID] = turn
	}
	return turns
}

func podOf(victim preemption.Victim) *corev1.Pod { return victim.Pods()[0].GetPod() }

func describe(pod *corev1.Pod) reclaimed.Pod {
	described := reclaimed.Describe(pod)
	if pod.DeletionTimestamp != nil {
		described.Gang = "" // its gang has lost it already
	}
	return described
}

// CandidatesToVictimsMap drops the nodes that break more gangs than the one that is best by budgets and priority.
// It is the one way to add to upstream's choice of node without restating it.
func (s sparing) CandidatesToVictimsMap(candidates []preemption.Candidate) map[string]*extenderv1.Victims {
	byNode := s.DefaultPreemption.CandidatesToVictimsMap(candidates)
	harms := map[string][]int64{}
	for node, victims := range byNode {
		harms[node] = s.harm(victims)
	}
	if len(harms) > 0 {
		const brokenGangs = 2
		least := slices.MinFunc(slices.Collect(maps.Values(harms)), slices.Compare)
		maps.DeleteFunc(byNode, func(node string, _ *extenderv1.Victims) bool { return harms[node][brokenGangs] > least[brokenGangs] })
	}
	return byNode
}

// harm returns the budgets that are violated, the top priority, and the gangs that are broken.
func (s sparing) harm(victims *extenderv1.Victims) []int64 {
	pods := make([]reclaimed.Pod, len(victims.Pods))
	for i, pod := range victims.Pods {
		pods[i] = describe(pod)
	}
	spare, top, broken := s.state.SpareMembers(pods), int64(math.MinInt64), int64(0)
	for _, pod := range pods {
		top = max(top, int64(pod.Priority))
		spare[pod.Gang]--
		if pod.Gang != "" && spare[pod.Gang] == -1 {
			broken++
		}
	}
	return []int64{victims.NumPDBViolations, top, broken}
}
