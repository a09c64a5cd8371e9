package gang

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

// firstPatience is how long a gang gathers without coming nearer, since the pods in its way may never end. It then
// stands back for as long. Both double each time, so it outlasts any pod that does end, and wastes half the time at most.
const firstPatience = 30 * time.Minute

// gathering is the room that is kept for the one gang that is next in line. Two would hold each other up.
type gathering struct {
	gang     *gang
	claims   []waitline.Claim
	nearest  float64 // the least that it has lacked, in members
	deadline time.Time
}

// takesTurns reports whether the profile has FairShare, without which a waiting gang holds nothing.
func (pl *plugin) takesTurns() bool { return pl.lender != nil && pl.lender.Line().Book() != nil }

// ClaimAhead implements waitline.Gangs.
func (pl *plugin) ClaimAhead(ctx context.Context, pod *corev1.Pod, nodes []fwk.NodeInfo) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.keepSeats(nodes)
	if len(pl.gangs) == 0 {
		return
	}
	own := pl.lender.Line().Book().Turn(pod, placement.TenantOf(pod).Priority)
	// Ages come in whole seconds. Within one, a team's gang goes before its lone pods.
	pl.gatherAhead(ctx, nodes, func(other placement.Turn) bool {
		order := other.Compare(own)
		return order < 0 || order == 0 && other.Team == own.Team
	})
}

// The methods below need mu.

func (pl *plugin) turnOf(g *gang) placement.Turn {
	turn := pl.lender.Line().Book().Turn(g.eldest, g.priority)
	switch {
	case g.short:
		turn.Precedence = placement.Short
	case pl.gathering.gang == g:
		turn.Precedence = placement.Gathering
	}
	return turn
}

// gatherAhead has the first gang that is ahead, and could ever fit, gather its room. It reports whether that is a new one.
func (pl *plugin) gatherAhead(ctx context.Context, nodes []fwk.NodeInfo, ahead func(placement.Turn) bool) (began bool) {
	start := time.Now()
	if start.Before(pl.nextGather) {
		return false
	}
	var first []*gang
	for _, g := range pl.gangs {
		if g.lacksRoom && !start.Before(g.standsBackTill) && !start.Before(g.pausedTill) && ahead(pl.turnOf(g)) {
			first = append(first, g)
		}
	}
	if len(first) == 0 {
		return false
	}
	defer func() { pl.nextGather = time.Now().Add(restPerRehearsal * time.Since(start)) }()
	slices.SortFunc(first, func(a, b *gang) int { return pl.turnOf(a).Compare(pl.turnOf(b)) })
	before := pl.gathering.gang
	for _, g := range first {
		if pl.gather(ctx, g, nodes) {
			pl.changed() // it may have all that it needs
			return g != before
		}
	}
	return false
}

// gather claims the seats that are nearest to being free, and reports whether there are any such seats.
func (pl *plugin) gather(ctx context.Context, g *gang, nodes []fwk.NodeInfo) bool {
	group, wanted := pl.groups.Get(g.key), request{}
	if group != nil && group.Unreadable == nil {
		wanted = pl.requestOf(g, &group.PodGroup, nodes)
	}
	wanted.gathersFrom = pl.lender
	var found outcome
	if wanted.need > 0 && len(wanted.ready) >= wanted.need && pl.shortOfMinResources(&group.PodGroup, wanted) == "" {
		found, _ = pl.rehearse(ctx, wanted) // the gang's own attempt reports any error
	}
	if len(found.seats) == 0 || len(found.seats) < wanted.need {
		pl.stopGathering(g)
		return false
	}

	var claims []waitline.Claim
	var lacking float64
	taken, members := map[string]reclaimed.Resources{}, wanted.bound
	for _, seat := range found.seats {
		requests := reclaimed.Describe(seat.member.GetPod()).Requests
		claims = append(claims, waitline.Claim{Node: seat.node, Lent: requests, Priority: g.priority})
		taken[seat.node], members, lacking = taken[seat.node].Add(requests), append(members, seat.member.GetPod()), lacking+seat.lacking
	}
	shape := waitline.Shape{Gang: g.key, Tenant: placement.Tenant{Priority: g.priority}}
	rest, unfound := pl.spread(stillToCome(&group.PodGroup, members), members, nodes, shape, taken)
	if pl.gathering.gang != g {
		pl.stopGathering(pl.gathering.gang)
		pl.gathering = gathering{gang: g, nearest: math.Inf(1)}
	}
	if lacking += unfound; lacking < pl.gathering.nearest {
		pl.gathering.nearest, pl.gathering.deadline = lacking, time.Now().Add(g.patience())
	}
	pl.gathering.claims = slices.Concat(claims, rest)
	pl.lender.Line().SetClaims(waitline.Claimant{Gang: g.key, Gathers: true}, pl.gathering.claims)
	return true
}

func (g *gang) patience() time.Duration { return firstPatience << min(g.disappointments, 6) }

func (pl *plugin) stopGathering(g *gang) {
	if g != nil && pl.gathering.gang == g {
		pl.gathering = gathering{}
		pl.lender.Line().SetClaims(waitline.Claimant{Gang: g.key, Gathers: true}, nil)
	}
}

func (pl *plugin) expireGathering(now time.Time) {
	if g := pl.gathering.gang; g != nil && now.After(pl.gathering.deadline) {
		g.standsBackTill = now.Add(g.patience())
		g.disappointments++
		pl.stopGathering(g)
	}
}

// nearest returns the node that lacks the least of the pod's request, of those on which it could ever fit.
func (r *rehearsal) nearest(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, candidates *shortlist) (node string, lacking float64) {
	shape, lacks := waitline.ShapeOf(pod), make(map[string]float64, len(candidates.open))
	for _, name := range candidates.open {
		free, _ := r.gathersFrom.Free(r.Node(name), shape)
		lacks[name] = placement.Part(shape.Tenant.Lent.Sub(free), shape.Tenant.Lent)
	}
	slices.SortFunc(candidates.open, func(a, b string) int { return cmp.Or(cmp.Compare(lacks[a], lacks[b]), cmp.Compare(a, b)) })
	for ; len(candidates.open) > 0; candidates.open = candidates.open[1:] {
		if name := candidates.open[0]; r.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, r.Node(name)).IsSuccess() {
			return name, lacks[name]
		}
	}
	return "", 0
}
