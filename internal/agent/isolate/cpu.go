package isolate

import (
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// v1StartHold is how long the pool's quota, or a pod's, stays above a new container's, under v1. There the runtime fails
// to start a container whose quota is larger than an ancestor's.
const v1StartHold = 15 * time.Second

// cpuLever divides the CPU budget between the pool and the tenants outside it.
type cpuLever struct {
	cgroups

	pool     bandwidth
	shares   map[types.UID]bandwidth
	poolHold hold
	holds    map[types.UID]hold
}

// hold keeps a quota up while a container starts below it.
type hold struct {
	quota int64
	until time.Time
}

func (h hold) at(now time.Time) int64 {
	if now.After(h.until) {
		return 0
	}
	return h.quota
}

func (h hold) raised(now time.Time, quota int64) hold {
	return hold{max(h.at(now), quota), now.Add(v1StartHold)}
}

// bandwidth is a cgroup's quota, in millicores, and its period. The zero one restores both.
type bandwidth struct {
	quota  int64
	period time.Duration
}

func (l *cpuLever) apply(r *round) error {
	forgetGone(r, l.shares)
	maps.DeleteFunc(l.holds, func(_ types.UID, h hold) bool { return h.at(r.Now) == 0 })
	inPlace, claims := l.claims(r)
	quotas := cuts.Quotas(r.CPUBudget, claims)
	var err error
	if r.Pool.Exists {
		l.pool = l.pool.next(quotas[len(quotas)-1], r.Pool.Use, r.IdleCPU)
		err = l.limitPool(r.Now)
	} else {
		l.pool, l.poolHold = bandwidth{}, hold{}
	}
	for i, t := range inPlace {
		before := l.shares[t.UID]
		if share := before.next(max(quotas[i], l.holds[t.UID].quota), t.OwnUse, r.IdleCPU); share != before || t.Visited.Equal(r.Now) {
			l.shares[t.UID] = share
			r.check(t, l.limitInPlace(t, share))
		}
	}
	for _, t := range r.visited {
		if !t.InPlace && t.Own != "" {
			delete(l.shares, t.UID)
			r.check(t, l.limitInPlace(t, bandwidth{}))
		}
		if t.Pooled != "" {
			r.check(t, l.weighPooled(t))
		}
	}
	return err
}

// claims returns the tenants outside the pool with their claims, and after those the pool's.
func (l *cpuLever) claims(r *round) (inPlace []*sense.Tenant, claims []cuts.Claim) {
	pool := cuts.Claim{Limit: reclaimed.Saturated, Quota: l.pool.quota}
	inPlace, claims = make([]*sense.Tenant, 0, len(l.shares)), make([]cuts.Claim, 0, len(l.shares)+1)
	for _, t := range r.Tenants {
		if t.InPool() || !t.InPlace {
			pool.Request, pool.InTransit = reclaimed.Sum(pool.Request, t.Requests.CPU), pool.InTransit || t.InTransit()
		}
		if t.InPlace {
			claim := cuts.Claim{Request: t.Requests.CPU, Limit: t.Limits.CPU, InTransit: t.InTransit(), Quota: l.shares[t.UID].quota}
			inPlace, claims = append(inPlace, t), append(claims, withUse(claim, t.OwnUse))
		}
	}
	if r.Pool.Exists {
		claims = append(claims, withUse(pool, r.Pool.Use))
	}
	return inPlace, claims
}

func withUse(c cuts.Claim, use sense.Usage) cuts.Claim {
	c.Use, c.Throttled = use.Millicores, use.Throttled || !use.Known
	return c
}

// next leaves alone the period of a cgroup that has never been throttled. After the first time it lengthens
// one only along with a new quota, since every write refills the quota.
func (b bandwidth) next(quota int64, use sense.Usage, idle int64) bandwidth {
	quota = cgroup.RoundQuota(quota)
	switch longest := cuts.QuotaPeriod(quota, idle); {
	case use.ThrottledPeriods == 0:
		return bandwidth{quota, 0}
	case quota != b.quota || b.period == 0:
		return bandwidth{quota, longest}
	default:
		return bandwidth{quota, min(b.period, longest)}
	}
}

func (l *cpuLever) set(g cgroup.Group, b bandwidth) error {
	return errors.Join(l.writer.Set(g, cgroup.CPUPeriod, b.period.Microseconds()), l.writer.Set(g, cgroup.CPUQuota, b.quota))
}

func (l *cpuLever) limitInPlace(t *sense.Tenant, share bandwidth) error {
	// v1 refuses a container a larger quota than its pod has, so one that brings its own could not start.
	if l.tree.Version == 2 {
		return l.set(t.Own, share)
	}
	if !hasNativeCPULimit(t.Object) {
		return l.limitPodUnderV1(t, share)
	}
	containers := t.OwnChildren
	if t.InPlace {
		containers = t.Started
	}
	errs := []error{l.set(t.Own, bandwidth{})}
	for _, container := range containers {
		errs = append(errs, l.writer.Set(container, cgroup.CPUQuota, min(share.quota, l.writer.OriginalQuota(container), l.writer.OriginalQuota(t.Own))))
	}
	return errors.Join(errs...)
}

// limitPodUnderV1 keeps the quotas that containers were given at their start within their pod's.
func (l *cpuLever) limitPodUnderV1(t *sense.Tenant, share bandwidth) error {
	err := l.set(t.Own, share)
	if err == nil && !hasLentCPULimit(t) {
		return nil
	}
	// They are listed afresh, since one that was missed would block the pod's.
	containers, _ := l.tree.Children(t.Own)
	capErr := l.capContainers(containers, share.quota)
	if err != nil {
		err = l.set(t.Own, share)
	}
	return errors.Join(capErr, err)
}

func hasLentCPULimit(t *sense.Tenant) bool {
	for container := range reclaimed.Containers(t.Object) {
		if t.Original.ContainerLimits(container, t.MaxLimitRatio).CPU != reclaimed.Saturated {
			return true
		}
	}
	return false
}

func hasNativeCPULimit(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		if !container.Resources.Limits.Cpu().IsZero() {
			return true
		}
	}
	return pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Cpu().IsZero()
}

func (l *cpuLever) weighPooled(t *sense.Tenant) error {
	share := max(t.Requests.CPU, 1)
	// The floor under the pool's quota is for the pods that are starting or exiting, not for their busy neighbours.
	if t.InTransit() && l.pool.quota < 1000 {
		share = cgroup.Unlimited
	}
	err := l.writer.Set(t.Pooled, cgroup.CPUShare, share)
	if l.tree.Version == 1 {
		err = errors.Join(err, l.capContainers(t.PooledChildren, l.pool.quota))
	}
	return err
}

// makeRoom lets a container with this CPU limit start in the pool.
func (l *cpuLever) makeRoom(now time.Time, limit int64) error {
	if l.tree.Version == 2 || limit == cgroup.Unlimited {
		return nil
	}
	l.poolHold = l.poolHold.raised(now, limit)
	return l.limitPool(now)
}

// makeRoomInPlace lets a container with this CPU limit start in the kubelet's cgroup for its pod.
func (l *cpuLever) makeRoomInPlace(now time.Time, t *sense.Tenant, limit int64) error {
	if l.tree.Version == 2 || limit == cgroup.Unlimited || hasNativeCPULimit(t.Object) {
		return nil
	}
	if l.holds == nil {
		l.holds = map[types.UID]hold{}
	}
	l.holds[t.UID] = l.holds[t.UID].raised(now, limit)
	share, limited := l.shares[t.UID]
	if !limited || share.quota >= limit {
		return nil
	}
	share.quota = limit
	l.shares[t.UID] = share
	return l.limitInPlace(t, share)
}

func (l *cpuLever) limitPool(now time.Time) error {
	l.pool.quota = max(l.pool.quota, l.poolHold.at(now))
	err := l.set(l.tree.Pool(), l.pool)
	if err == nil || l.tree.Version == 2 {
		return err
	}
	// v1 refuses a quota below a container's. They are listed afresh, since one that was missed would block it.
	pods, err := l.tree.PooledPods()
	for _, pod := range pods {
		containers, _ := l.tree.Children(pod)
		err = errors.Join(err, l.capContainers(containers, l.pool.quota))
	}
	return errors.Join(err, l.set(l.tree.Pool(), l.pool))
}

func (l *cpuLever) capContainers(containers []cgroup.Group, quota int64) (err error) {
	for _, container := range containers {
		// One without a quota of its own takes its parent's.
		if own := l.writer.OriginalQuota(container); own != cgroup.Unlimited {
			err = errors.Join(err, l.writer.Set(container, cgroup.CPUQuota, min(quota, own)))
		}
	}
	return err
}
