package isolate

import (
	"errors"
	"time"

	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// Less cache than this is a program's own code, which it would only read again.
	minReclaim = 16 << 20
	// Cache that comes straight back is paid for in disk reads, so unless memory gets shorter, rounds are rare.
	reclaimSoon, reclaimAgain = time.Second, 30 * time.Second
)

// cacheLever bounds reclaimed pods' page cache. When memory is short it also takes that cache back, until their working sets
// have fallen by what the decision says. It does that in the background, since the kernel can take seconds over it.
type cacheLever struct {
	cgroups

	started time.Time
	wanted  int64 // in that round
}

func (l *cacheLever) apply(r *round) error {
	wait := reclaimAgain
	if r.ReclaimCache > l.wanted+minReclaim {
		wait = reclaimSoon
	}
	if r.ReclaimCache <= 0 {
		l.wanted = 0
	} else if r.Now.Sub(l.started) >= wait && l.start(l.fromWorkingSets(r)) {
		l.started, l.wanted = r.Now, r.ReclaimCache
	}
	return l.bound(r)
}

// bound leaves the bounds as they are while memory cannot be measured.
func (l *cacheLever) bound(r *round) error {
	if r.Sample.MemoryError != nil {
		return nil
	}
	for _, t := range r.Tenants {
		bound, decided := r.CacheBounds[t.UID]
		if bound >= t.MemoryLimit {
			bound = 0 // its own limit comes first
		}
		if t.Own != "" && (decided || t.Visited.Equal(r.Now)) {
			r.check(t, l.writer.Set(t.Own, cgroup.MemoryHigh, bound))
		}
	}
	if !r.Pool.Exists {
		return nil
	}
	return l.writer.Set(l.tree.Pool(), cgroup.MemoryHigh, r.CacheBounds[lending.ThePool])
}

func (l *cacheLever) fromWorkingSets(r *round) map[cgroup.Group]int64 {
	amounts, left := map[cgroup.Group]int64{}, r.ReclaimCache
	take := func(group cgroup.Group, memory cgroup.Memory) {
		// The kernel takes inactive cache first, which is not in the working set.
		if left > 0 && memory.ActiveCache >= minReclaim {
			amounts[group], left = memory.InactiveCache+min(memory.ActiveCache, left), left-memory.ActiveCache
		}
	}
	take(l.tree.Pool(), r.Pool.Memory)
	for _, t := range r.Tenants {
		take(t.Own, t.OwnMemory)
	}
	return amounts
}

func (l *cacheLever) start(amounts map[cgroup.Group]int64) bool {
	started, earlier := l.writer.Background.Start(l.tree.Pods, func() (err error) {
		for group, amount := range amounts {
			err = errors.Join(err, l.tree.ReclaimCache(group, amount))
		}
		return err
	})
	if earlier != nil {
		klog.ErrorS(earlier, "Cannot reclaim page cache")
	}
	return started
}

// LiftCacheBound is for an agent that stops. A bound that nobody raises would come to hold up anonymous memory,
// and the next agent may be of a release that does not know it.
// After a crash the bound stays until the agent is back.
func (i *Isolator) LiftCacheBound(s *sense.Snapshot) error {
	writer := i.pool.writer
	writer.Background.Wait()
	err := writer.Set(i.pool.tree.Pool(), cgroup.MemoryHigh, 0)
	for _, t := range s.Tenants {
		if t.Own != "" {
			err = errors.Join(err, writer.Set(t.Own, cgroup.MemoryHigh, 0))
		}
	}
	return err
}
