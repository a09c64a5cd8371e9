package sense

import (
	"os"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// boundHits is how often cgroups had run into their bounds when that was last read.
type boundHits struct {
	pods    int64
	tenants map[types.UID]int64
}

// pressedTenants returns those outside the pool that have just run into their bound. Their memory cannot wait for a visit,
// since it may be anonymous memory that the bound is holding up.
func (s *Sensor) pressedTenants() (pressed map[types.UID]bool) {
	before := s.hits
	if s.hits.pods = s.tree.BoundHits(s.tree.Pods); s.hits.pods == before.pods {
		return nil
	}
	pressed, s.hits.tenants = map[types.UID]bool{}, map[types.UID]int64{}
	for _, t := range s.tenants {
		// Taking memory takes CPU time.
		if t.InPlace && !t.idle() {
			hits := s.tree.BoundHits(t.Own)
			pressed[t.UID], s.hits.tenants[t.UID] = hits != before.tenants[t.UID], hits
		}
	}
	return pressed
}

// pageCache takes the tenants whose memory has been read in this tick.
func (s *Sensor) pageCache(snapshot *Snapshot, free int64, fresh []*tracked) lending.PageCache {
	cache := lending.PageCache{Free: free, Watermark: s.watermark, Reclaimed: snapshot.Pool.Memory.Cache()}
	pool := holder(lending.ThePool, snapshot.Pool.Memory)
	for _, t := range s.tenants {
		cache.Reclaimed += t.OwnMemory.Cache()
		if t.InPool() {
			pool.Pods, pool.Requests = pool.Pods+1, pool.Requests+t.Requests.Memory
		}
	}
	if snapshot.Pool.Exists {
		cache.Holders = append(cache.Holders, pool)
	}
	for _, t := range fresh {
		if t.InPlace {
			own := holder(t.UID, t.OwnMemory)
			own.Pods, own.Requests = 1, t.Requests.Memory
			cache.Holders = append(cache.Holders, own)
		}
	}
	return cache
}

func holder(uid types.UID, memory cgroup.Memory) lending.Holder {
	return lending.Holder{UID: uid, Fixed: max(memory.Held(), 0), Cache: memory.Cache(), Reread: memory.Refaults * int64(os.Getpagesize())}
}
