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
	InBytes = iota
	InOps
)

// The two ways in which a disk is used.
const (
	Reading = iota
	Writing
)

// LargeRequest is the size from which a request takes longer for its bytes than for being a request.
const LargeRequest = 64 << 10

// KernelSlices is how many slices a second the kernel enforces a limit in. It rounds down to whole requests in each.
// Each slice's requests go through in a burst. On a volume that cannot absorb one, a service waits behind it, so a limit protects less well.
const KernelSlices = 10

// DiskFloor is the least limit each way, at which a pod still starts, answers its probes and exits.
func DiskFloor() DiskLoad { return DiskLoad{2 << 20, 50} }

// Active reports whether any device may be used enough for a limit to matter.
func (d Disks) Active() bool {
	for _, rates := range d {
		if rates.Way(Reading).Busy() || rates.Way(Writing).Active() {
			return true
		}
	}
	return false
}

// Busy is whether the device is busy either way.
func (r DiskRates) Busy() bool { return r.Way(Reading).Busy() || r.Way(Writing).Busy() }

// Way returns the reads or the writes.
func (r DiskRates) Way(way int) DiskLoad { return DiskLoad{r[way], r[2+way]} }

// SetWay replaces the reads or the writes.
func (r *DiskRates) SetWay(way int, load DiskLoad) { r[way], r[2+way] = load[InBytes], load[InOps] }

// Load counts reads and writes alike.
func (r DiskRates) Load() DiskLoad { return DiskLoad{r[0] + r[1], r[2] + r[3]} }

// Work counts a large request as several, so that it does not pass for a slow one.
func (r DiskRates) Work() float64 {
	load := r.Load()
	return float64(load[InOps] + load[InBytes]/LargeRequest)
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

// Busy begins below the floor, so that a pod which is held there still shows that it wants more.
func (l DiskLoad) Busy() bool { return l.PartOf(DiskFloor()) >= 0.5 }

// Active also takes in a few writes, which may be the pieces of a large one whose bytes were counted earlier.
func (l DiskLoad) Active() bool { return l.Busy() || l[InOps] >= KernelSlices/2 }

// Scaled never comes to zero, which as a limit would be none.
func (l DiskLoad) Scaled(by float64) DiskLoad {
	return DiskLoad{max(reclaimed.Scale(l[InBytes], by), 1), max(reclaimed.Scale(l[InOps], by), 1)}
}

// PartOf is how much of a limit a load takes up, in whichever of the two it is nearer to.
func (l DiskLoad) PartOf(limit DiskLoad) (part float64) {
	for i := range l {
		if limit[i] > 0 {
			part = max(part, float64(l[i])/float64(limit[i]))
		}
	}
	return part
}

// Size is the mean size of a request, or 0 if there were none.
func (l DiskLoad) Size() int64 {
	if l[InOps] == 0 {
		return 0
	}
	return l[InBytes] / l[InOps]
}

// Lower returns the tighter of two limits, where zero is none.
func Lower(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// Within returns the tighter of two limits in each part.
func (l DiskLoad) Within(other DiskLoad) DiskLoad {
	return DiskLoad{Lower(l[InBytes], other[InBytes]), Lower(l[InOps], other[InOps])}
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

// Latency is how long a request takes, in seconds.
func (u DeviceUse) Latency() float64 { return u.InFlight / max(u.Rates.Work(), 1) }

// ReclaimedOn adds up what reclaimed pods did on a device.
func (r *DiskReading) ReclaimedOn(device string) (sum DiskRates) {
	for _, disks := range r.Reclaimed {
		sum = sum.Plus(disks[device])
	}
	return sum
}

// Completed is what a device has done for others than online pods, or nil if that is not known.
func (r *DiskReading) Completed(device string) *DiskRates {
	use, known := r.Devices[device]
	if !known {
		return nil
	}
	return new(use.Rates.minus(r.Online[device]))
}
