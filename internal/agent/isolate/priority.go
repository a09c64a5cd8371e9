package isolate

import "gleaner.dev/gleaner/internal/agent/cgroup"

// priorityLever gives reclaimed pods only the CPU that others leave.
//
// The strongest priority that a stock kernel has is cpu.idle on a sibling of the online cgroups. The kubelet's own cgroups cannot
// carry it, which is why there is a pool. Outside the pool it goes on each container, and protects services less well.
type priorityLever struct{ cgroups }

func (l *priorityLever) apply(r *round) error {
	for _, t := range r.visited {
		containers, idle := t.OwnChildren, int64(0)
		// The static CPU manager rewrites containers' weights, which an idle cgroup refuses.
		if t.InPlace && !r.AnyPinned {
			containers, idle = t.Started, 1
		}
		for _, container := range containers {
			r.check(t, l.writer.Set(container, cgroup.CPUIdle, idle))
		}
	}
	if !r.Pool.Exists {
		return nil
	}
	return l.writer.Set(l.tree.Pool(), cgroup.CPUIdle, 1)
}
