package isolate

import (
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// memoryLever kills the decision's victims, and limits each tenant and the pool.
type memoryLever struct {
	cgroups

	killed    func(lending.Eviction, error)
	limits    map[types.UID]int64
	poolLimit int64
}

func (l *memoryLever) apply(r *round) error {
	for _, kill := range r.Kills {
		l.killed(kill, l.kill(r.Find(kill.Pod.UID)))
	}
	forgetGone(r, l.limits)
	for t := range r.visited() {
		limit := l.nextLimit(t)
		if t.InPlace {
			r.check(t, l.writer.Set(t.Own, cgroup.MemoryMax, limit))
		} else if t.Own != "" {
			r.check(t, l.writer.Set(t.Own, cgroup.MemoryMax, 0))
		}
		if t.Pooled != "" {
			r.check(t, l.writer.Set(t.Pooled, cgroup.MemoryMax, limit))
		}
	}
	if l.poolLimit = l.nextPoolLimit(r); !r.Pool.Exists {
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

// nextLimit never cuts into what the pod holds, as after a pause or a lower maxLimitRatio:
// the kernel would kill it on the spot.
func (l *memoryLever) nextLimit(t *sense.Tenant) int64 {
	if held := t.Memory().WorkingSet - t.Memory().ActiveCache; held < t.Limits.Memory {
		l.limits[t.UID] = t.Limits.Memory
	} else if l.limits[t.UID] == 0 {
		l.limits[t.UID] = held + held/10
	}
	return l.limits[t.UID]
}

// nextPoolLimit stops the pool from growing past the kill mark between ticks, or with the agent gone. It is
// never below what the pool holds: the kernel would then pick the victim.
func (l *memoryLever) nextPoolLimit(r *round) int64 {
	if !r.Pool.Exists || r.Outlook.Memory == nil {
		return 0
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
	return max(wanted, held.WorkingSet+held.InactiveCache, 1)
}
