package cuts

import (
	"cmp"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// A pod keeps minQuota millicores however small the budget, and transitQuota while it starts or exits.
	minQuota     = 50
	transitQuota = 250
	// A pod that is not held back is given this much more than it uses, to grow into.
	growthRoom = 1.5
)

// Claim is one cgroup's call on the CPU budget, in millicores.
type Claim struct {
	Request   int64
	Limit     int64 // reclaimed.Saturated for none
	Use       int64
	Throttled bool
	InTransit bool  // it is starting or exiting
	Quota     int64 // what it has now, or 0
}

// Quotas divides a budget among cgroups that have no common parent to carry it. They share by their requests,
// and what one leaves another gets. Only the floors can take the sum above the budget.
func Quotas(budget int64, claims []Claim) []int64 {
	quotas, caps := make([]int64, len(claims)), make([]int64, len(claims))
	for i, claim := range claims {
		caps[i] = claim.Limit
		if !claim.Throttled && !claim.InTransit && claim.Quota > 0 {
			caps[i] = min(reclaimed.Scale(claim.Use, growthRoom)+minQuota, claim.Limit)
		}
	}
	left := fill(budget, claims, quotas, caps)
	for i, claim := range claims {
		caps[i] = claim.Limit
	}
	fill(left, claims, quotas, caps)

	var sum int64
	for i, claim := range claims {
		// Every change is a write, and under systemd a call: small rises are not worth one.
		if quotas[i] > claim.Quota && quotas[i] < claim.Quota+claim.Quota/10 && quotas[i] != claim.Limit && len(claims) > 1 {
			quotas[i] = claim.Quota
		}
		sum = reclaimed.Sum(sum, quotas[i])
	}
	for i, claim := range claims {
		// Nor are small falls, while the budget has room for them.
		if excess := claim.Quota - quotas[i]; excess > 0 && excess <= min(claim.Quota/10, budget-sum) && claim.Quota <= claim.Limit {
			quotas[i], sum = claim.Quota, sum+excess
		}
		floor := int64(minQuota)
		if claim.InTransit {
			floor = transitQuota
		}
		quotas[i] = max(quotas[i], min(floor, claim.Limit))
	}
	return quotas
}

// QuotaPeriod returns the period over which to enforce a quota that binds, given the CPU that the node has idle.
// A service is delayed each time that a throttled cgroup resumes, so fewer periods are better. But a throttled task
// may hold a kernel lock, so the wait in each stays within the most that the kubelet's own period can cause.
func QuotaPeriod(quota, idle int64) time.Duration {
	const kubelets, mostTimes = 100 * time.Millisecond, 5
	// A cgroup that takes all the idle CPU is throttled for (idle − quota) ÷ idle of each period.
	// A shorter period takes effect only when the one under way has ended.
	return kubelets * time.Duration(min(max(idle/max(idle-quota, 1), 1), mostTimes))
}

// fill raises quotas towards caps in proportion to the requests, and returns what is left of amount.
func fill(amount int64, claims []Claim, quotas, caps []int64) int64 {
	weight := func(i int) float64 { return float64(min(max(claims[i].Request, 1), 1<<30)) }
	order, weights := make([]int, len(claims)), 0.0
	for i := range claims {
		order[i], weights = i, weights+weight(i)
	}
	// Those that are soonest content go first, and leave the rest of their share to the others.
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Compare(float64(caps[a]-quotas[a])/weight(a), float64(caps[b]-quotas[b])/weight(b))
	})
	for _, i := range order {
		share := min(reclaimed.Scale(amount, weight(i)/weights), caps[i]-quotas[i], amount)
		quotas[i], amount, weights = quotas[i]+share, amount-share, weights-weight(i)
	}
	return amount
}
