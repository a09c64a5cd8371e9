package agent

import (
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
)

const (
	// Less cache than this is a program's own code, which it would only read again.
	minReclaim = 16 << 20
	// Cache that comes straight back is paid for in disk reads, so unless memory gets shorter, rounds are rare.
	reclaimSoon, reclaimAgain = time.Second, 30 * time.Second
)

// cacheReclaimer runs one round at a time in the background, since the kernel can take seconds over it.
type cacheReclaimer struct {
	busy    atomic.Bool
	started time.Time
	wanted  int64 // in that round
}

// reclaimCache takes back reclaimed pods' page cache, until their working sets have fallen by bytes.
func (e *enforcer) reclaimCache(now time.Time, bytes int64) {
	wait := reclaimAgain
	if bytes > e.cache.wanted+minReclaim {
		wait = reclaimSoon
	}
	if bytes <= 0 {
		e.cache.wanted = 0
		return
	}
	if now.Sub(e.cache.started) < wait || !e.cache.busy.CompareAndSwap(false, true) {
		return
	}
	e.cache.started, e.cache.wanted = now, bytes
	groups := []cgroup.Group{e.tree.Pool()}
	for _, t := range e.tenants.list {
		if t.own != "" {
			groups = append(groups, t.own)
		}
	}
	amounts := map[cgroup.Group]int64{}
	for _, group := range groups {
		// The kernel takes inactive cache first, which is not in the working set.
		if memory, _ := e.tree.Memory(group); bytes > 0 && memory.ActiveCache >= minReclaim {
			amounts[group], bytes = memory.InactiveCache+min(memory.ActiveCache, bytes), bytes-memory.ActiveCache
		}
	}
	go func() {
		defer e.cache.busy.Store(false)
		for group, amount := range amounts {
			if err := e.tree.ReclaimCache(group, amount); err != nil {
				klog.ErrorS(err, "Cannot reclaim page cache", "cgroup", group)
			}
		}
	}()
}

// kill ends a tenant's processes. It needs neither the API server nor the runtime.
func (e *enforcer) kill(uid types.UID) error {
	t := e.tenants.find(uid)
	var errs []error
	if t.pooled != "" && len(t.pooledChildren) > 0 {
		errs = append(errs, e.tree.Kill(t.pooled))
	}
	if t.own != "" && (t.inPlace || len(t.pooledChildren) == 0) {
		errs = append(errs, e.tree.Kill(t.own))
	}
	return errors.Join(errs...)
}
