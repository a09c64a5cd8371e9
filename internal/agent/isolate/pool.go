package isolate

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const tidyEvery = 5 * time.Second

// pool makes and removes the pool and tenants' places in it. The levers limit them.
type pool struct {
	cgroups

	cpu     *cpuLever
	ready   bool // it exists, and has every lever's limit
	tidied  time.Time
	tidyErr error
}

func (p *pool) keep(r *round, limited bool) (err error) {
	p.ready = r.Pool.Exists && limited
	wanted := r.Pooling && (r.Outlook.Lending() || slices.ContainsFunc(r.Tenants, (*sense.Tenant).MayJoinPool))
	if wanted && !r.Pool.Exists {
		err = p.writer.Create(p.tree.Pool())
	}
	for _, t := range r.visited {
		switch {
		case t.Pooled != "" && t.Own != "":
			// The kubelet's podPidsLimit does not reach into the pool by itself.
			limit, _ := p.tree.Value(t.Own, cgroup.PidsMax)
			r.check(t, p.writer.Set(t.Pooled, cgroup.PidsMax, limit))
		case t.Pooled == "" && p.ready && r.Pooling && t.MayJoinPool():
			r.check(t, p.writer.Create(p.tree.PooledPod(t.UID)))
		}
	}
	if r.Now.Sub(p.tidied) >= tidyEvery {
		p.tidied, p.tidyErr = r.Now, p.tidy(r, wanted)
	}
	return cmp.Or(err, p.tidyErr)
}

// tidy removes the places of pods that have gone, and the pool itself once nothing needs it.
func (p *pool) tidy(r *round, wanted bool) error {
	seen, tenants := sets.New[cgroup.Group](), make(map[types.UID]*sense.Tenant, len(r.Tenants))
	for _, t := range r.Tenants {
		seen.Insert(t.Own, t.Pooled).Insert(t.OwnChildren...).Insert(t.PooledChildren...)
		tenants[t.UID] = t
	}
	defer p.writer.Prune(seen)
	if !r.Pool.Exists {
		return nil
	}
	pods, err := p.tree.PooledPods()
	errs := []error{err}
	for uid, group := range pods {
		if t := tenants[uid]; t == nil || t.Gone || !wanted && !t.InPool() {
			_, err := p.writer.Remove(group)
			errs = append(errs, err)
		}
	}
	if len(pods) == 0 && !wanted {
		_, err := p.writer.Remove(p.tree.Pool())
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Place answers the runtime's question about a new container: with its limits and any place in the pool, or not yet.
func (i *Isolator) Place(s *sense.Snapshot, r *Request) (p *Placement, answered bool) {
	t := s.Find(r.Pod)
	if t == nil {
		return nil, false
	}
	limits := containerLimits(t, r, i.memory.limitOf(t))
	inPlace := &Placement{limits: limits}
	if !s.Pooling || !r.mayBePooled {
		return inPlace, i.pool.cpu.makeRoomInPlace(s.Now, t, limits.CPU) == nil
	}
	if t.Pooled == "" || !i.pool.ready {
		if i.pool.cpu.makeRoomInPlace(s.Now, t, limits.CPU) == nil {
			r.inPlace.Store(inPlace)
		}
		return nil, false
	}
	path, err := i.pool.tree.PooledPath(t.UID, r.cgroupPath)
	if err != nil {
		klog.ErrorS(err, "Leaving a container outside the pool", "pod", t.Name)
		return inPlace, i.pool.cpu.makeRoomInPlace(s.Now, t, limits.CPU) == nil
	}
	return &Placement{cgroupPath: path, limits: limits}, i.pool.cpu.makeRoom(s.Now, limits.CPU) == nil
}

// containerLimits never raises a limit that the container has already. One that states no memory limit gets its pod's,
// so that a runtime which sizes itself does not take the node's memory for its own.
func containerLimits(t *sense.Tenant, r *Request, podMemory int64) reclaimed.Resources {
	limits := r.limits
	for container := range reclaimed.Containers(t.Object) {
		if container.Name == r.container {
			own := t.Original.ContainerLimits(container, t.MaxLimitRatio)
			if own.Memory == reclaimed.Saturated && podMemory > 0 {
				own.Memory = podMemory
			}
			limits = limits.Least(own)
		}
	}
	return reclaimed.Resources{CPU: cgroup.RoundQuota(limits.CPU), Memory: cgroup.RoundMemory(limits.Memory)}
}
