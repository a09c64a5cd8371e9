package preemption

import (
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// standingsWithout returns the teams' standings once these pods are gone.
func (s *search) standingsWithout(doomed []*corev1.Pod) map[string]placement.Standing {
	standings := s.book.Standings()
	for _, pod := range doomed {
		if team := s.book.Team(pod.Namespace); !s.book.Leaving(pod.UID) {
			standing := standings[team]
			standing.Lent = standing.Lent.Sub(reclaimed.Requests(pod))
			standings[team] = standing
		}
	}
	return standings
}

// takeable returns the residents of the pod's own priority that it may take back, in the order in which they are taken.
func (s *search) takeable(pod *corev1.Pod, node fwk.NodeInfo, residents []*preemption.DomainVictim) (victims []*preemption.DomainVictim) {
	if s.standings == nil {
		return nil
	}
	byUID, staying := map[string]*preemption.DomainVictim{}, []reclaimed.Pod{}
	for _, resident := range residents {
		switch peer := podOf(resident); {
		case resident.Priority() != corehelpers.PodPriority(pod) || resident.IsGroup() || !eligible(node, resident, pod):
		case s.book.Leaving(peer.UID):
			victims = append(victims, upstream.Outranked(resident))
		default:
			byUID[string(peer.UID)], staying = resident, append(staying, describe(peer))
		}
	}
	spare := s.spareMembers(staying)
	var stakes []placement.Stake
	for _, peer := range s.order.Victims(staying, spare) {
		stake := placement.Stake{Pod: peer, Team: s.book.Team(podOf(byUID[string(peer.UID)]).Namespace), Loss: peer.Requests}
		if spare[peer.Gang]--; peer.Gang != "" && spare[peer.Gang] < 0 {
			bound, _ := s.groups.Members(peer.Gang)
			stake.Loss = reclaimed.Resources{}
			for _, member := range bound {
				stake.Loss = stake.Loss.Add(reclaimed.Requests(member))
			}
		}
		stakes = append(stakes, stake)
	}
	for _, stake := range placement.TakeBack(stakes, s.standings) {
		victims = append(victims, upstream.Outranked(byUID[string(stake.UID)]))
	}
	return victims
}

// surplusAt is how far above its fair share the poorest team is that would lose one of these pods to a take-back.
func (s *search) surplusAt(victims []*corev1.Pod) float64 {
	least := math.Inf(1)
	for _, victim := range victims {
		if s.standings != nil && corehelpers.PodPriority(victim) == s.priority && !s.book.Leaving(victim.UID) {
			least = min(least, s.standings[s.book.Team(victim.Namespace)].Surplus())
		}
	}
	return least
}

// PodEligibleToPreemptOthers also has a pod wait for victims of its own priority, which upstream does not know to be its.
func (s *search) PodEligibleToPreemptOthers(ctx context.Context, pod *corev1.Pod, nominated *fwk.Status) (bool, string) {
	if s.book != nil && reclaimed.Is(pod) && pod.Status.NominatedNodeName != "" {
		node, err := s.Evaluator.Handler.SnapshotSharedLister().NodeInfos().Get(pod.Status.NominatedNodeName)
		if err == nil && slices.ContainsFunc(node.GetPods(), func(info fwk.PodInfo) bool {
			peer := info.GetPod()
			return corehelpers.PodPriority(peer) == s.priority && reclaimed.Is(peer) && s.book.Leaving(peer.UID)
		}) {
			return false, "not eligible due to a terminating pod on the nominated node."
		}
	}
	return s.DefaultPreemption.PodEligibleToPreemptOthers(ctx, pod, nominated)
}
