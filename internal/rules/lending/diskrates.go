package lending

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// ThePool stands for the pooled pods where others go by their UIDs.
const ThePool types.UID = "pool"

// DiskRates are, each second, the bytes read and written, and then the reads and the writes. As a limit, zero is none.
type DiskRates [4]int64

// Disks has the rates of each device, by its major:minor.
type Disks map[string]DiskRates

// DiskLoad is bytes and then requests, each second. A disk can run out of either.
type DiskLoad [2]int64

// The parts of a DiskLoad.
const inBytes, inOps = 0, 1

// The two ways in which a disk is used.
const reading, writing = 0, 1

// largeRequest is the size from which a request takes longer for its bytes than for being a request.
const largeRequest = 64 << 10

// diskFloor is the least limit each way, at which a pod still starts, answers its probes and exits.
func diskFloor() DiskLoad { return DiskLoad{2 << 20, 50} }

// Active reports whether any device may be used enough for a limit to matter.
func (d Disks) Active() bool {
	for _, rates := range d {
		if rates.way(reading).busy() || rates.way(writing).active() {
			return true
		}
	}
	return false
}

func (r DiskRates) busy() bool { return r.way(reading).busy() || r.way(writing).busy() }

func (r DiskRates) way(way int) DiskLoad { return DiskLoad{r[way], r[2+way]} }

func (r *DiskRates) setWay(way int, load DiskLoad) { r[way], r[2+way] = load[inBytes], load[inOps] }

// load counts reads and writes alike.
func (r DiskRates) load() DiskLoad { return DiskLoad{r[0] + r[1], r[2] + r[3]} }

// work counts a large request as several, so that it does not pass for a slow one.
func (r DiskRates) work() float64 {
	load := r.load()
	return float64(load[inOps] + load[inBytes]/largeRequest)
}

// Plus returns the sum.
func (r DiskRates) Plus(other DiskRates) DiskRates {
	for i := range r {
		r[i] = reclaimed.Sum(r[i], other[i])
	}
	return r
}

func (r DiskRates) minus(other DiskRates) DiskRates {
	for i := range r {
		r[i] = max(r[i]-other[i], 0)
	}
	return r
}

// busy begins below the floor, so that a pod which is held there still shows that it wants more.
func (l DiskLoad) busy() bool { return l.partOf(diskFloor()) >= 0.5 }

// active also takes in a few writes, which may be the pieces of a large one whose bytes were counted earlier.
func (l DiskLoad) active() bool { return l.busy() || l[inOps] >= kernelSlices/2 }

func (l DiskLoad) scaled(by float64) DiskLoad {
	return DiskLoad{max(reclaimed.Scale(l[inBytes], by), 1), max(reclaimed.Scale(l[inOps], by), 1)}
}

// partOf is how much of a limit a load takes up, in whichever of the two it is nearer to.
func (l DiskLoad) partOf(limit DiskLoad) (part float64) {
	for i := range l {
		if limit[i] > 0 {
			part = max(part, float64(l[i])/float64(limit[i]))
		}
	}
	return part
}

// size is the mean size of a request, or 0 if there were none.
func (l DiskLoad) size() int64 {
	if l[inOps] == 0 {
		return 0
	}
	return l[inBytes] / l[inOps]
}

// lower returns the tighter of two limits, where zero is none.
func lower(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func (l DiskLoad) within(other DiskLoad) DiskLoad {
	return DiskLoad{lower(l[inBytes], other[inBytes]), lower(l[inOps], other[inOps])}
}
