// Package isolate holds reclaimed pods to a decision. It writes to the pool and to tenants' cgroups, and to nothing else.
package isolate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
)

// lever is one way to hold reclaimed pods back. It owns its state. What it sets through the writer is undone by that.
type lever interface {
	// apply runs in every tick, and returns why the pool does not have its limit. A tenant's faults go to the round.
	apply(*round) error
}

// cgroups is what every lever works with.
type cgroups struct {
	tree   *cgroup.Tree
	writer *cgroup.Writer
}

// round is one tick, as a lever sees it.
type round struct {
	*sense.Snapshot
	*decide.Decision

	visited []*sense.Tenant     // whose limits are to be read back in this tick
	faults  map[types.UID]error // since each tenant's last visit
}

// check keeps the first fault in limiting a tenant.
func (r *round) check(t *sense.Tenant, errs ...error) {
	if err := cmp.Or(errs...); err != nil && r.faults[t.UID] == nil {
		r.faults[t.UID] = err
	}
}

// forgetGone drops what is kept for pods that have gone, once there is more of it than there are tenants.
func forgetGone[T any](r *round, kept map[types.UID]T) {
	if len(kept) > len(r.Tenants) {
		maps.DeleteFunc(kept, func(uid types.UID, _ T) bool { return r.Find(uid) == nil })
	}
}

// Isolator hands each decision to the levers.
type Isolator struct {
	levers  []lever
	pool    *pool
	memory  *memoryLever
	network *networkLever
	faults  map[types.UID]error
}

// New returns an isolator that tells killed of each local kill.
func New(tree *cgroup.Tree, writer *cgroup.Writer, killed func(evictions.Eviction, error)) *Isolator {
	c := cgroups{tree, writer}
	cpu := &cpuLever{cgroups: c, shares: map[types.UID]bandwidth{}}
	memory := &memoryLever{cgroups: c, killed: killed}
	network := &networkLever{queues: map[types.UID]*queue{}}
	return &Isolator{
		levers: []lever{
			memory,
			&cacheLever{cgroups: c},
			&diskLever{cgroups: c},
			cpu,
			&priorityLever{c},
			network,
		},
		pool: &pool{cgroups: c, cpu: cpu}, memory: memory, network: network, faults: map[types.UID]error{},
	}
}

// Apply returns why the limits are not all in force.
func (i *Isolator) Apply(s *sense.Snapshot, d *decide.Decision) error {
	r := &round{Snapshot: s, Decision: d, faults: i.faults}
	for _, t := range s.Tenants {
		if t.Visited.Equal(s.Now) {
			r.visited = append(r.visited, t)
		}
	}
	forgetGone(r, i.faults)
	for _, t := range r.visited {
		if t.HasDevices {
			i.pool.writer.NoteDevices(t.Own)
			i.pool.writer.NoteDevices(t.Pooled)
		}
		if delete(i.faults, t.UID); t.Unconfined() {
			r.check(t, fmt.Errorf("the container runtime runs pod %s outside the pod's cgroup, where no limit reaches it: "+
				"check that the runtime uses the kubelet's cgroup driver, %s", t.Name, i.pool.tree.Driver()))
		}
	}
	var poolErr error
	for _, l := range i.levers {
		poolErr = errors.Join(poolErr, l.apply(r))
	}
	err := cmp.Or(poolErr, i.pool.keep(r, poolErr == nil))
	for j := 0; err == nil && len(i.faults) > 0 && j < len(s.Tenants); j++ {
		err = i.faults[s.Tenants[j].UID]
	}
	return cmp.Or(err, i.pool.writer.Err())
}
