package agent

import (
	"errors"
	"time"

	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// v1StartHold is how long the pool's quota stays above a new container's, under v1. There the runtime fails
// to start a container whose quota is larger than an ancestor's.
const v1StartHold = 15 * time.Second

type poolState struct {
	ready   bool // it is idle, and has its limits
	quota   int64
	period  time.Duration
	memory  int64
	tidyErr error

	heldQuota int64
	heldUntil time.Time
}

func (e *enforcer) limitPool(now time.Time, quota, memory int64) error {
	p := &e.pool
	if now.After(p.heldUntil) {
		p.heldQuota = 0
	}
	p.quota, p.memory = cgroup.RoundQuota(max(quota, p.heldQuota)), memory
	limits := cgroup.Limits{CPU: p.quota, Period: p.period, Memory: p.memory, Idle: true}
	var capErr error
	err := e.writer.Apply(e.tree.Pool(), limits)
	// v1 refuses a quota below a container's.
	if err != nil && e.tree.Version == 1 {
		capErr, err = e.capPooledContainers(p.quota), e.writer.Apply(e.tree.Pool(), limits)
	}
	p.ready = err == nil
	return errors.Join(capErr, err)
}

// poolMemoryLimit stops the pool from growing past the kill mark between ticks, or with the agent gone. It is
// never below what the pool holds: that write would block in the kernel, which would then pick the victim.
func (e *enforcer) poolMemoryLimit(wanted int64, node *lending.Terms) int64 {
	if node == nil {
		return 0
	}
	if drift := wanted - e.pool.memory; e.pool.memory != 0 && max(drift, -drift) <= node.Capacity/200 {
		return e.pool.memory
	}
	held, _ := e.tree.Memory(e.tree.Pool())
	return max(wanted, held.WorkingSet+held.InactiveCache, 1)
}

// capPooledContainers lists the containers afresh, since one that it missed would block the pool's quota.
func (e *enforcer) capPooledContainers(quota int64) error {
	pods, err := e.tree.PooledPods()
	errs := []error{err}
	for _, pod := range pods {
		containers, _ := e.tree.Children(pod)
		errs = append(errs, e.capContainers(containers, quota))
	}
	return errors.Join(errs...)
}

func (e *enforcer) capContainers(containers []cgroup.Group, quota int64) error {
	var errs []error
	for _, container := range containers {
		// One without a quota of its own takes the pool's.
		if own := e.writer.OriginalQuota(container); own != cgroup.Unlimited {
			errs = append(errs, e.writer.Apply(container, cgroup.Limits{CPU: min(quota, own)}))
		}
	}
	return errors.Join(errs...)
}

// limitPooled makes a tenant's place in the pool ahead of its first container, and keeps its limits.
func (e *enforcer) limitPooled(t *tenant, pooling bool) error {
	if t.pooled == "" {
		if !pooling || !t.mayJoinPool() {
			return nil
		}
		t.visited = time.Time{} // look again in the next tick
		if !e.pool.ready {
			return nil
		}
		return e.writer.Create(e.tree.PooledPod(t.UID))
	}
	limits := cgroup.Limits{Share: max(t.Requests.CPU, 1), Memory: t.nextMemoryLimit()}
	// The floor under the pool's quota is for the pods that are starting or exiting, not for their busy neighbours.
	if t.inTransit() && e.pool.quota < 1000 {
		limits.Share = cgroup.Unlimited
	}
	if t.own != "" {
		// The kubelet's podPidsLimit does not reach into the pool by itself.
		limits.Pids, _ = e.tree.PidsLimit(t.own)
	}
	err := e.writer.Apply(t.pooled, limits)
	if e.tree.Version == 1 && e.pool.ready {
		err = errors.Join(err, e.capContainers(t.pooledChildren, e.pool.quota))
	}
	return err
}

// place answers the runtime's question about a new container: with a place in the pool, with nil
// to leave it where it is, or not yet.
func (e *enforcer) place(now time.Time, r *placementRequest) (p *placement, answered bool) {
	t := e.tenants.find(r.pod)
	if t == nil || t.pooled == "" || !e.pool.ready {
		return nil, false
	}
	path, err := e.tree.PooledPath(t.UID, r.cgroupPath)
	if err != nil {
		klog.ErrorS(err, "Leaving a container outside the pool", "pod", t.Name)
		return nil, true
	}
	limits := r.limits
	for container := range reclaimed.Containers(t.object) {
		if container.Name == r.container {
			own := t.original.ContainerLimits(container, t.maxLimitRatio)
			limits = reclaimed.Resources{CPU: min(limits.CPU, own.CPU), Memory: min(limits.Memory, own.Memory)}
		}
	}
	limits = reclaimed.Resources{CPU: cgroup.RoundQuota(limits.CPU), Memory: cgroup.RoundMemory(limits.Memory)}
	if e.tree.Version == 1 && limits.CPU != cgroup.Unlimited {
		e.pool.heldQuota, e.pool.heldUntil = max(e.pool.heldQuota, limits.CPU), now.Add(v1StartHold)
		if err := e.limitPool(now, e.pool.quota, e.pool.memory); err != nil {
			return nil, false
		}
	}
	t.visited = time.Time{}
	return &placement{cgroupPath: path, limits: limits}, true
}

// tidy removes the places of pods that have gone, and the pool itself once nothing needs it.
func (e *enforcer) tidy(poolWanted bool) error {
	defer e.writer.Prune()
	if !e.tenants.poolExists {
		return nil
	}
	pods, err := e.tree.PooledPods()
	errs := []error{err}
	for uid, group := range pods {
		if t := e.tenants.find(uid); t == nil || t.gone || !poolWanted {
			_, err := e.writer.Remove(group)
			errs = append(errs, err)
		}
	}
	if len(pods) == 0 && !poolWanted {
		_, err := e.writer.Remove(e.tree.Pool())
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
