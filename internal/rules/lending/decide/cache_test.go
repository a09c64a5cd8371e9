package decide

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const mebibyte, gibibyte = 1 << 20, 1 << 30

// cacheNode has a pool that caches all that it may. When nothing is free, that comes out of a service's cold cache and then its hot.
type cacheNode struct {
	*testNode

	heap, cache, cold, lostHot, reread int64
	// streams means that it reads nothing twice.
	streams bool
}

func newCacheNode(t *testing.T, free, cold int64) *cacheNode {
	n := &cacheNode{testNode: newTestNode(t, `{}`), cold: cold}
	n.PageCache = lending.PageCache{Free: free, Watermark: 200 * mebibyte}
	n.add("a", 0, 1000, gibibyte)
	return n
}

func (n *cacheNode) tick() (bound int64) {
	c := &n.PageCache
	if !n.streams {
		n.reread += gibibyte
	}
	c.Reclaimed, c.Holders = n.cache, []lending.Holder{{UID: lending.ThePool, Fixed: n.heap, Cache: n.cache, Reread: n.reread, Pods: 1, Requests: gibibyte}}
	bound = n.step(lending.StallEvery).CacheBounds[lending.ThePool]
	c.Free, n.cache = c.Free+n.cache-(bound-n.heap), bound-n.heap
	short := max(c.Watermark-c.Free, 0)
	hot := max(short-n.cold, 0)
	c.Free, n.cold, n.lostHot, n.Stalls.Refaults = c.Free+short, n.cold-short+hot, n.lostHot+hot, float64(hot>>12)
	return bound
}

func (n *cacheNode) run(during time.Duration) {
	for range during / lending.StallEvery {
		n.tick()
	}
}

func TestTheCacheBoundIsWhatIsHeldAndFreeLessAMargin(t *testing.T) {
	n := newCacheNode(t, 10*gibibyte, 0)
	n.heap, n.cache = gibibyte, 2*gibibyte
	if got, want := n.tick(), int64(13*gibibyte-200*mebibyte-percent); got != want {
		t.Errorf("the bound is %d MiB, want %d", got>>20, want>>20)
	}
	if p := n.decision.Outlook.Protections.PageCache; p.State != v1alpha1.ProtectionReady {
		t.Errorf("below the bound: %+v", p)
	}
	if n.tick(); n.decision.Outlook.Protections.PageCache.State != v1alpha1.ProtectionLimiting {
		t.Errorf("at the bound: %+v", n.decision.Outlook.Protections.PageCache)
	}
	n.configure("protect: {pageCache: false}")
	if bounds := n.step(lending.StallEvery).CacheBounds; bounds != nil {
		t.Errorf("when it is turned off: %v", bounds)
	}
}

func TestTheCacheBoundGrowsIntoColdCacheAndGivesWayToHot(t *testing.T) {
	n := newCacheNode(t, 200*mebibyte, 20*gibibyte)
	if n.run(10 * time.Second); n.cache > 600*mebibyte {
		t.Errorf("after 10 s batch has %d MiB", n.cache>>20)
	}
	if n.run(5 * time.Minute); n.cache < 10*gibibyte || n.lostHot > 0 {
		t.Errorf("after 5 minutes batch has %d MiB, and the service has lost %d", n.cache>>20, n.lostHot>>20)
	}
	if n.run(time.Hour); n.cache < 18*gibibyte || n.lostHot > 200*mebibyte {
		t.Errorf("after an hour batch has %d MiB, and the service has lost %d", n.cache>>20, n.lostHot>>20)
	}
}

func TestTheCacheBoundDoesNotGrowForPodsThatReadNothingTwice(t *testing.T) {
	n := newCacheNode(t, 10*gibibyte, 0)
	n.streams = true
	if n.run(time.Hour); n.lostHot > 0 || n.PageCache.Free < n.PageCache.Watermark+percent/2 {
		t.Errorf("the service has lost %d MiB, and %d are free", n.lostHot>>20, n.PageCache.Free>>20)
	}
}

func TestTheCacheBoundStaysAheadOfAHeap(t *testing.T) {
	n := newCacheNode(t, 0, 90*gibibyte)
	n.tick()
	ticks := 0
	for ; n.heap < 8*gibibyte; ticks++ {
		n.heap, n.cache = n.tick(), 0
	}
	if ticks > 5 {
		t.Errorf("a heap of 8 GiB took %d ticks", ticks)
	}
}

func TestPodsOutsideThePoolShareWhatIsFree(t *testing.T) {
	n := newTestNode(t, `{}`)
	holders := []lending.Holder{{UID: "a", Cache: 3 * gibibyte, Pods: 1}, {UID: "b", Cache: gibibyte, Pods: 1}}
	n.PageCache = lending.PageCache{Free: 0, Reclaimed: 4 * gibibyte, Holders: holders}
	want := map[types.UID]int64{"a": 2304 * mebibyte, "b": 768 * mebibyte}
	for uid, bound := range n.step(time.Second).CacheBounds {
		if bound != want[uid] {
			t.Errorf("when a GiB is short, %s has %d MiB, want %d", uid, bound>>20, want[uid]>>20)
		}
	}
	n.PageCache.Free = 3 * gibibyte
	want = map[types.UID]int64{"a": 4 * gibibyte, "b": 2 * gibibyte}
	for uid, bound := range n.step(time.Second).CacheBounds {
		if bound != want[uid] {
			t.Errorf("when 2 GiB are spare, %s has %d MiB, want %d", uid, bound>>20, want[uid]>>20)
		}
	}
}

func TestAMemoryStallStopsLendingOnlyIfTheNodeIsShort(t *testing.T) {
	for free, want := range map[int64]string{10 * gibibyte: v1alpha1.ReasonLending, 200 * mebibyte: v1alpha1.ReasonMemoryPressure} {
		n := newCacheNode(t, free, 0)
		n.MemoryStall, n.Stalls.Refaults = 0.5, 5000
		n.expectEvictions(40*time.Second, "")
		n.expectReason(want)
	}
}
