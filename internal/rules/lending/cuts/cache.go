package cuts

import (
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// The margin of free memory lies this far above where the kernel begins to reclaim: a hundredth of the node, or more.
	leastMargin = 64 << 20
	// However short memory is, a cgroup may cache its programs' code: leastCache, or for each pod a sixteenth of its request
	// and at least leastPodCache. Anonymous memory grows into the same room between two ticks.
	leastCache, leastPodCache, requestsPerCache = 64 << 20, 16 << 20, 16
	// While anonymous memory grows, the bound stays so many times its last growth ahead of it.
	heapLead = 4
	// A cgroup within this much of its bound is recycling its cache.
	nearBound = 8 << 20
	// The bound grows into other cache by this part of the node's memory in each second.
	cacheGrowth = 0.0005
	// After online pods have missed their cache it does not grow for a while, which doubles.
	firstCachePause, longestCachePause = time.Minute, 16 * time.Minute
	harmlessRefaults                   = 10 // pages a second
)

func spareMemory(c *lending.PageCache, capacity int64) int64 {
	return c.Free - c.Watermark - max(leastMargin, capacity/100)
}

// cacheBound keeps reclaimed pods' cache within what is free, so that they recycle their own and the kernel never gets
// as far as a service's. No bound stops the little that the kernel reclaims against fragmentation (watermark_boost_factor),
// which it does however much is free, and which a heap that grows in huge pages sets off.
type cacheBound struct {
	// allowance is the cache that they may have even if nothing is free. It grows into what nobody comes back for.
	allowance  int64
	pause      time.Duration
	growsAfter time.Time
	read       time.Time // the last reading of the stalls

	holders map[types.UID]boundHolder
	pressed time.Time // when a holder was last at its bound
	reread  int64     // by holders at their bounds, since the last reading of the stalls
}

type boundHolder struct {
	fixed, lead, bound, reread int64
	seen                       time.Time
}

// decide returns the bounds on all the memory of the cgroups that have just been measured.
func (b *cacheBound) decide(now time.Time, s *lending.Sample) map[types.UID]int64 {
	c := &s.PageCache
	b.grow(s)
	total := max(c.Reclaimed+spareMemory(c, s.Capacity.Memory), b.allowance, 0)
	if b.holders == nil {
		b.holders = map[types.UID]boundHolder{}
	}
	bounds, atBound := make(map[types.UID]int64, len(c.Holders)), 0
	for _, h := range c.Holders {
		if last, known := b.holders[h.UID]; known && h.Fixed+h.Cache >= last.bound-nearBound {
			b.pressed = now
			b.reread += max(h.Reread-last.reread, 0)
			atBound++
		}
	}
	for _, h := range c.Holders {
		last, known := b.holders[h.UID]
		next := boundHolder{fixed: h.Fixed, reread: h.Reread, seen: now}
		if known {
			next.lead = max(heapLead*(h.Fixed-last.fixed), last.lead/2)
		}
		least := max(leastCache, int64(h.Pods)*leastPodCache, h.Requests/requestsPerCache)
		room := max(cacheShare(total, c.Reclaimed, h.Cache, atBound), least+next.lead)
		next.bound = h.Fixed + room
		// Each change is a write, and a small one is worth it only near the bound.
		if change := next.bound - last.bound; max(change, -change) <= max(nearBound/4, (room-h.Cache)/16) {
			next.bound = last.bound
		}
		b.holders[h.UID], bounds[h.UID] = next, next.bound
	}
	return bounds
}

// cacheShare is the cache that one holder may have, when all may have total. What is spare is shared by those that want more.
func cacheShare(total, allHold, holds int64, wantMore int) int64 {
	if total < allHold {
		return reclaimed.Scale(holds, float64(total)/float64(allHold))
	}
	return holds + (total-allHold)/int64(max(wantMore, 1))
}

func (b *cacheBound) grow(s *lending.Sample) {
	now := s.Stalls.At
	if !now.After(b.read) {
		return
	}
	b.read = now
	maps.DeleteFunc(b.holders, func(_ types.UID, h boundHolder) bool { return now.Sub(h.seen) > time.Minute })
	// Growing costs services a little before it shows, so it is only for pods that come back for what they have lost.
	step := min(reclaimed.Scale(s.Capacity.Memory, cacheGrowth*lending.StallEvery.Seconds()), b.reread)
	b.reread = 0
	switch {
	case s.Stalls.Refaults > harmlessRefaults:
		if b.allowance > 0 {
			b.pause = min(2*b.pause, longestCachePause)
		}
		b.pause = max(b.pause, firstCachePause)
		b.allowance, b.growsAfter = 0, now.Add(b.pause)
	case step > 0 && !now.Before(b.growsAfter):
		b.allowance = min(max(b.allowance, s.PageCache.Reclaimed), s.PageCache.Reclaimed+nearBound) + step
	default:
		// What they no longer hold has to be earned again.
		b.allowance = min(b.allowance, s.PageCache.Reclaimed+nearBound)
	}
}

// limiting is whether reclaimed pods have lately been held by the bound.
func (b *cacheBound) limiting(now time.Time) bool { return now.Sub(b.pressed) < smooth.LimitingFor }

func describeCache(c *lending.PageCache) string {
	return fmt.Sprintf("little memory is free, so reclaimed pods recycle their %d MiB of page cache", c.Reclaimed>>20)
}

// crowded is whether online pods are losing their cache for want of memory on the node, and not for limits of their own.
func crowded(s *lending.Sample) bool {
	return s.Stalls.Refaults > harmlessRefaults && s.PageCache.Free < s.PageCache.Watermark+leastMargin/2
}
