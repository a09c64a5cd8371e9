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
const (
	inBytes = iota
	inOps
)

// The two ways in which a disk is used.
const (
	reading = iota
	writing
)

// largeRequest is the size from which a request takes longer for its bytes than for being a request.
const largeRequest = 64 << 10

// kernelSlices is how many slices a second the kernel enforces a limit in. It rounds down to whole requests in each.
const kernelSlices = 10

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

// busy is whether the device is busy either way.
func (r DiskRates) busy() bool { return r.way(reading).busy() || r.way(writing).busy() }

// way returns the reads or the writes.
func (r DiskRates) way(way int) DiskLoad { return DiskLoad{r[way], r[2+way]} }

// setWay replaces the reads or the writes.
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

// scaled never comes to zero, which as a limit would be none.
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

// within returns the tighter of two limits in each part.
func (l DiskLoad) within(other DiskLoad) DiskLoad {
	return DiskLoad{lower(l[inBytes], other[inBytes]), lower(l[inOps], other[inOps])}
}

// DiskReading is what went on on the node's disks over the same time as Stalls. It is never changed.
type DiskReading struct {
	// Reclaimed has the pool, and every pod outside it. The use of one that is surely idle is nil.
	Reclaimed map[types.UID]Disks
	// Online is what online pods did together.
	Online Disks
	// Devices is the kernel's own account of each device, or nil if it was not read.
	Devices map[string]DeviceUse
}

// DeviceUse is all that one device has completed, whoever asked for it.
type DeviceUse struct {
	Rates DiskRates
	// InFlight is the mean number of requests that were waiting for it.
	InFlight float64
}

// latency is how long a request takes, in seconds.
func (u DeviceUse) latency() float64 { return u.InFlight / max(u.Rates.work(), 1) }

// reclaimedOn adds up what reclaimed pods did on a device.
func (r *DiskReading) reclaimedOn(device string) (sum DiskRates) {
	for _, disks := range r.Reclaimed {
		sum = sum.Plus(disks[device])
	}
	return sum
}

// completed is what a device has done for others than online pods, or nil if that is not known.
func (r *DiskReading) completed(device string) *DiskRates {
	use, known := r.Devices[device]
	if !known {
		return nil
	}
	return new(use.Rates.minus(r.Online[device]))
}
