package agent

import (
	"cmp"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const tidyEvery = 5 * time.Second

// enforcer turns a decision into cgroup limits. It writes to the pool and to tenants' cgroups, and to nothing else.
type enforcer struct {
	tree    *cgroup.Tree
	writer  *cgroup.Writer
	tenants *tenants

	pool   poolState
	tidied time.Time
	cache  cacheReclaimer
}

func (e *enforcer) enforce(now time.Time, d *lending.Decision, pooling, anyPinned bool) error {
	var inPlace []*tenant
	var claims []lending.Claim
	poolClaim := lending.Claim{Limit: reclaimed.Saturated, Quota: e.pool.quota}
	poolMemory, poolWanted := d.MemoryLimit, pooling && d.Outlook.Lending()
	for _, t := range e.tenants.list {
		if t.due {
			t.inPlace = t.own != "" && t.outsidePool(pooling)
		}
		poolWanted = poolWanted || pooling && t.mayJoinPool()
		if len(t.pooledChildren) > 0 || !t.inPlace {
			poolClaim.Request, poolClaim.InTransit = reclaimed.Sum(poolClaim.Request, t.Requests.CPU), poolClaim.InTransit || t.inTransit()
		}
		if t.inPlace {
			inPlace, poolMemory = append(inPlace, t), max(poolMemory-t.memory.WorkingSet, 0)
			claims = append(claims, t.ownUse.claim(lending.Claim{Request: t.Requests.CPU, Limit: t.limits.CPU, InTransit: t.inTransit(), Quota: t.quota}))
		}
	}
	if e.tenants.poolExists {
		claims = append(claims, e.tenants.poolUse.claim(poolClaim))
	}
	quotas := lending.Quotas(d.CPUBudget, claims)

	var errs []error
	if e.tenants.poolExists {
		quota := cgroup.RoundQuota(quotas[len(quotas)-1])
		e.pool.period = e.tenants.poolUse.nextPeriod(e.pool.period, quota, quota != e.pool.quota, d.IdleCPU)
		errs = append(errs, e.limitPool(now, quota, e.poolMemoryLimit(poolMemory, d.Outlook.Memory)))
	} else if e.pool = (poolState{}); poolWanted {
		errs = append(errs, e.writer.Create(e.tree.Pool()))
	}
	for i, t := range inPlace {
		quota := cgroup.RoundQuota(quotas[i])
		if period := t.ownUse.nextPeriod(t.period, quota, quota != t.quota, d.IdleCPU); quota != t.quota || period != t.period {
			t.quota, t.period, t.due = quota, period, true
		}
	}
	for _, t := range e.tenants.list {
		if t.due {
			// The static CPU manager rewrites containers' weights, which an idle cgroup refuses.
			t.due, t.err = false, errors.Join(e.limitInPlace(now, t, !anyPinned), e.limitPooled(t, pooling))
		}
		errs = append(errs, t.err)
	}
	if now.Sub(e.tidied) >= tidyEvery {
		e.tidied, e.pool.tidyErr = now, e.tidy(poolWanted)
	}
	return cmp.Or(append(errs, e.pool.tidyErr, e.writer.Err())...)
}

func (u *usage) claim(c lending.Claim) lending.Claim {
	c.Use, c.Throttled = u.millicores, u.throttled || !u.known
	return c
}

// nextPeriod leaves alone the period of a cgroup that has never been throttled. After the first time it lengthens
// one only along with a new quota, since every write refills the quota.
func (u *usage) nextPeriod(period time.Duration, quota int64, quotaIsNew bool, idle int64) time.Duration {
	switch longest := lending.QuotaPeriod(quota, idle); {
	case u.throttledPeriods == 0:
		return 0
	case quotaIsNew || period == 0:
		return longest
	default:
		return min(period, longest)
	}
}

// limitInPlace sets the limits on a tenant's own cgroups, or restores them once it is wholly in the pool.
func (e *enforcer) limitInPlace(now time.Time, t *tenant, idle bool) error {
	if t.own == "" {
		return nil
	}
	if !t.inPlace {
		t.quota = 0
		errs := []error{e.writer.Apply(t.own, cgroup.Limits{})}
		for _, container := range t.ownChildren {
			errs = append(errs, e.writer.Apply(container, cgroup.Limits{}))
		}
		return errors.Join(errs...)
	}
	pod := cgroup.Limits{CPU: t.quota, Period: t.period, Memory: t.nextMemoryLimit()}
	// v1 refuses a container a larger quota than its pod has, so one that brings its own could not start.
	byContainer := e.tree.Version == 1 && hasNativeCPULimit(t.object)
	if byContainer {
		pod.CPU, pod.Period = 0, 0
	}
	errs := []error{e.writer.Apply(t.own, pod)}
	for _, container := range t.startedChildren(now) {
		limits := cgroup.Limits{Idle: idle}
		if byContainer {
			limits.CPU = min(t.quota, e.writer.OriginalQuota(container), e.writer.OriginalQuota(t.own))
		}
		errs = append(errs, e.writer.Apply(container, limits))
	}
	return errors.Join(errs...)
}

func hasNativeCPULimit(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		if !container.Resources.Limits.Cpu().IsZero() {
			return true
		}
	}
	return pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Cpu().IsZero()
}
