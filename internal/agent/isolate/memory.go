package isolate

import (
	"errors"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// memoryLever kills the decision's victims, and limits each tenant and the pool.
type memoryLever struct {
	cgroups

	killed    func(evictions.Eviction, error)
	poolLimit int64
	// lendable is the limit of a tenant that states none. It is zero until memory has been measured.
	lendable int64
}

func (l *memoryLever) apply(r *round) error {
	for _, kill := range r.Kills {
		l.killed(kill, l.kill(r.Find(kill.Pod.UID)))
	}
	l.followLendable(r)
	for _, t := range r.visited {
		if t.InPlace {
			r.check(t, l.limit(t, t.Own))
		} else if t.Own != "" {
			r.check(t, l.writer.Set(t.Own, cgroup.MemoryMax, 0))
		}
		if t.Pooled != "" {
			r.check(t, l.limit(t, t.Pooled))
		}
	}
	if l.poolLimit = l.nextPoolLimit(r); l.poolLimit == 0 {
		return nil
	}
	return l.writer.Set(l.tree.Pool(), cgroup.MemoryMax, l.poolLimit)
}

// kill ends a tenant's processes. It needs neither the API server nor the runtime.
func (l *memoryLever) kill(t *sense.Tenant) (err error) {
	if t.InPool() {
		err = l.tree.Kill(t.Pooled)
	}
	if t.RunsInOwn() {
		err = errors.Join(err, l.tree.Kill(t.Own))
	}
	return err
}

// followLendable moves in steps, since each one is a write to every tenant that states no limit.
func (l *memoryLever) followLendable(r *round) {
	if r.Outlook.Memory == nil {
		return
	}
	if drift := r.MemoryLimit - l.lendable; l.lendable == 0 || max(drift, -drift) > r.Outlook.Memory.Capacity/50 {
		l.lendable = max(r.MemoryLimit, 1)
	}
}

// limitOf is the tenant's own limit, or else all that the node can lend. It is Saturated only while that is not known.
func (l *memoryLever) limitOf(t *sense.Tenant) int64 {
	if t.MemoryLimit != reclaimed.Saturated || l.lendable == 0 {
		return t.MemoryLimit
	}
	return max(l.lendable, t.Requests.Memory)
}

// limit never cuts into what the pod holds, since the kernel would kill it on the spot.
// A pod above its limit is stopped from growing, until it has shrunk or is evicted.
func (l *memoryLever) limit(t *sense.Tenant, g cgroup.Group) error {
	limit := l.limitOf(t)
	if limit == reclaimed.Saturated {
		return nil // one that an earlier agent has set stays
	}
	if held := t.Memory().Held(); held >= limit {
		if limit, _ = l.tree.Value(g, cgroup.MemoryMax); limit == 0 || limit == cgroup.Unlimited {
			limit = held + held/10
		}
	}
	return l.writer.Set(g, cgroup.MemoryMax, limit)
}

// nextPoolLimit stops the pool from growing past the kill mark between ticks, or with the agent gone. It is
// never below what the pool holds: the kernel would then pick the victim.
func (l *memoryLever) nextPoolLimit(r *round) int64 {
	if !r.Pool.Exists {
		return 0
	}
	// While memory cannot be measured, the last limit stays.
	if r.Outlook.Memory == nil {
		return l.poolLimit
	}
	wanted := r.MemoryLimit
	for _, t := range r.Tenants {
		if t.InPlace {
			wanted = max(wanted-t.Memory().WorkingSet, 0)
		}
	}
	if drift := wanted - l.poolLimit; l.poolLimit != 0 && max(drift, -drift) <= r.Outlook.Memory.Capacity/200 {
		return l.poolLimit
	}
	// The snapshot's figure may be a little old, and the pool growing fast.
	held, _ := l.tree.Memory(l.tree.Pool())
	return max(wanted, held.Charged(), 1)
}
