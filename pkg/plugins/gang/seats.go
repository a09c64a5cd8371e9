package gang

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

const (
	// seatLife is how long room is kept for a pod that does not exist yet. A Job may wait that long to replace one.
	seatLife = 10 * time.Minute
	// claimLife is how long the claims stand without a second look.
	claimLife = 30 * time.Second
)

// keeping is the room that started gangs keep for pods to come: replacements, and the rest of their minResources.
// Working it out takes a scheduling cycle. Outside one it can only be dropped, which wakes a pod whose cycle restores it.
type keeping struct {
	lost     map[string][]loss           // by gang, the oldest first
	claims   map[string][]waitline.Claim // by gang
	stale    bool
	at, next time.Time
}

type loss struct {
	waitline.Claim
	at time.Time
}

// noteMember takes in a change to a gang's pod. To the informer, one that has succeeded just disappears.
func (pl *plugin) noteMember(before, after *corev1.Pod) {
	bound := func(pod *corev1.Pod) bool { return pod != nil && pod.Spec.NodeName != "" && !reclaimed.Disrupted(pod) }
	pod := cmp.Or(after, before)
	key := podgroups.Key(pod)
	if key == "" || bound(before) == bound(after) || !pl.takesTurns() {
		return
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if pl.keeping.stale = true; reclaimed.Disrupted(pod) && reclaimed.Is(pod) {
		seat := waitline.Claim{Node: pod.Spec.NodeName, Lent: reclaimed.Requests(pod), Priority: corehelpers.PodPriority(pod)}
		pl.keeping.lost[key] = append(pl.keeping.lost[key], loss{seat, time.Now()})
	}
}

// The methods below need mu.

// keepSeats brings the claims up to date.
func (pl *plugin) keepSeats(nodes []fwk.NodeInfo) {
	k, now := &pl.keeping, time.Now()
	if !k.stale && (len(k.claims) == 0 || now.Before(k.next)) {
		return
	}
	claims, taken := map[string][]waitline.Claim{}, map[string]reclaimed.Resources{}
	for key, losses := range k.lost {
		for _, lost := range losses[max(len(losses)-pl.vacancies(key), 0):] {
			claims[key], taken[lost.Node] = append(claims[key], lost.Claim), taken[lost.Node].Add(lost.Lent)
		}
	}
	aboveAllClaims := waitline.Shape{Tenant: placement.Tenant{Priority: math.MaxInt32}}
	for _, start := range pl.recentStarts(now) {
		amount := stillToCome(start.group, start.members)
		for _, seat := range claims[start.key] {
			amount = amount.Sub(seat.Lent)
		}
		if rest, _ := pl.spread(amount, start.members, nodes, aboveAllClaims, taken); amount != (reclaimed.Resources{}) {
			claims[start.key] = append(claims[start.key], rest...)
		}
	}
	pl.setKept(claims)
	k.stale, k.at, k.next = false, now, time.Now().Add(restPerRehearsal*time.Since(now))
}

func (pl *plugin) setKept(claims map[string][]waitline.Claim) {
	for _, key := range slices.Concat(slices.Collect(maps.Keys(claims)), slices.Collect(maps.Keys(pl.keeping.claims))) {
		pl.lender.Line().SetClaims(waitline.Claimant{Gang: key}, claims[key])
	}
	pl.keeping.claims = claims
}

func (pl *plugin) expireSeats(now time.Time) {
	k := &pl.keeping
	for key, losses := range k.lost {
		if k.lost[key] = slices.DeleteFunc(losses, func(lost loss) bool { return now.Sub(lost.at) > seatLife }); len(k.lost[key]) == 0 {
			delete(k.lost, key)
		}
	}
	if len(k.claims) > 0 && (k.stale || now.Sub(k.at) > claimLife) {
		pl.setKept(nil)
		k.stale = true
	}
}

// vacancies counts the members that a started gang is short of.
func (pl *plugin) vacancies(key string) int {
	group := pl.groups.Get(key)
	seated := slices.DeleteFunc(pl.seated(key), reclaimed.Disrupted)
	if group == nil || len(seated) == 0 {
		return 0
	}
	return max(reclaimed.Quorum(&group.PodGroup, 0)-len(seated), 0)
}

// seated returns the members that are bound, or on their way.
func (pl *plugin) seated(key string) []*corev1.Pod {
	bound, unbound := pl.groups.Members(key)
	g := pl.gangs[key]
	return append(bound, slices.DeleteFunc(unbound, func(member *corev1.Pod) bool {
		return g == nil || !g.binding.Has(member.UID) && (!g.plan.underWay() || g.plan.seats[member.UID] == nil)
	})...)
}

type started struct {
	key     string
	group   *podgroup.PodGroup
	members []*corev1.Pod
	at      time.Time
}

// recentStarts returns the gangs whose minResources still hold room, in the order in which they started.
func (pl *plugin) recentStarts(now time.Time) (starts []started) {
	for _, object := range pl.groups.Informer.GetStore().List() {
		group := object.(*podgroups.Group)
		if group.Unreadable != nil || len(group.Spec.MinResources) == 0 || group.Status.Succeeded > 0 && group.Status.Phase == podgroup.PodGroupRunning {
			continue
		}
		key := group.Namespace + "/" + group.Name
		found := started{key, &group.PodGroup, pl.seated(key), now}
		for _, member := range found.members {
			if at := placedAt(member); member.Spec.NodeName != "" && at.Before(found.at) {
				found.at = at
			}
		}
		if len(found.members) > 0 && now.Sub(found.at) < seatLife {
			starts = append(starts, found)
		}
	}
	slices.SortFunc(starts, func(a, b started) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.key, b.key)) })
	return starts
}

func placedAt(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}

// stillToCome is the part of the lent minResources that these members do not request.
func stillToCome(group *podgroup.PodGroup, members []*corev1.Pod) reclaimed.Resources {
	stated := minResources(group.Spec.MinResources, members)
	amount := reclaimed.Resources{CPU: stated[v1alpha1.ResourceMilliCPU], Memory: stated[v1alpha1.ResourceMemory]}
	for _, member := range members {
		amount = amount.Sub(reclaimed.Requests(member))
	}
	return amount
}

// lentPriority is that of the gang's least reclaimed member or, while it has none, the one that they get by default.
func lentPriority(members []*corev1.Pod) int32 {
	lowest := int32(math.MaxInt32)
	for _, member := range members {
		if reclaimed.Is(member) {
			lowest = min(lowest, corehelpers.PodPriority(member))
		}
	}
	if lowest == math.MaxInt32 {
		return reclaimed.DefaultPriority
	}
	return lowest
}

// likelyNodes guesses where the members to come may run: where a present one may, unless those nodes lend too little,
// as when only a driver exists and is kept to a node pool that does not lend.
func (pl *plugin) likelyNodes(amount reclaimed.Resources, members []*corev1.Pod, nodes []fwk.NodeInfo) (likely []fwk.NodeInfo) {
	model := members[max(slices.IndexFunc(members, reclaimed.Is), 0)]
	for _, node := range nodes {
		if waitline.Welcome(pl.logger, model, node.Node()) {
			likely, amount = append(likely, node), amount.Sub(pl.lender.Lendable(node))
		}
	}
	if amount != (reclaimed.Resources{}) {
		return nodes
	}
	return likely
}

// spread claims an amount from the room that is free and not yet taken, in as few pieces as it can.
// It also returns the part of it that it did not find.
func (pl *plugin) spread(amount reclaimed.Resources, members []*corev1.Pod, nodes []fwk.NodeInfo, seenBy waitline.Shape, taken map[string]reclaimed.Resources) (claims []waitline.Claim, unfound float64) {
	if amount == (reclaimed.Resources{}) {
		return nil, 0
	}
	type piece struct {
		node string
		part float64
	}
	var pieces []piece
	for _, node := range pl.likelyNodes(amount, members, nodes) {
		free, _ := pl.lender.Free(node, seenBy)
		if part := 1 - placement.Part(amount.Sub(free.Sub(taken[node.Node().Name])), amount); part > 0 {
			pieces = append(pieces, piece{node.Node().Name, part})
		}
	}
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Or(cmp.Compare(b.part, a.part), cmp.Compare(a.node, b.node)) })
	priority, unfound := lentPriority(members), 1.0
	for i := 0; i < len(pieces) && unfound > 1e-9; i++ {
		node, part := pieces[i].node, min(pieces[i].part, unfound)
		lent := reclaimed.Resources{CPU: reclaimed.Scale(amount.CPU, part), Memory: reclaimed.Scale(amount.Memory, part)}
		claims, taken[node], unfound = append(claims, waitline.Claim{Node: node, Lent: lent, Priority: priority}), taken[node].Add(lent), unfound-part
	}
	return claims, unfound
}

// claimedByOthers sums the claims that a gang of this priority must respect.
func (pl *plugin) claimedByOthers(key string, priority int32) (sum reclaimed.Resources) {
	add := func(owner string, claims []waitline.Claim) {
		for _, claim := range claims {
			if owner != key && claim.Priority >= priority {
				sum = sum.Add(claim.Lent)
			}
		}
	}
	for owner, claims := range pl.keeping.claims {
		add(owner, claims)
	}
	if g := pl.gathering.gang; g != nil {
		add(g.key, pl.gathering.claims)
	}
	return sum
}
