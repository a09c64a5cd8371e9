package cuts

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	largestPiece = 4 << 20
	// farthestAhead bounds how long a spell above the limit keeps the next step down.
	farthestAhead = -0.5
	// These are in readings.
	sizeStandsFor, largeFor = int(10 * time.Second / lending.StallEvery), int(30 * time.Second / lending.StallEvery)
)

// diskWrites follows how reclaimed pods write to one device.
//
// Writeback makes requests of tens of MiB, which the kernel sends to the device in pieces. A cgroup's counter of bytes jumps
// by the whole request, and its counter of writes follows the pieces. Limits work in the same way. So such lumps are
// measured and limited by the number of their pieces, which takes knowing the size of one.
// Buffered writes count only on file systems that charge them to a cgroup, such as ext4, XFS and Btrfs.
type diskWrites struct {
	// size is the largest of late, since too small a size would let too many bytes through.
	size    int64
	sizeAge int
	// bytes and pieces are running means, because a piece can be counted in one reading and completed in the next.
	bytes, pieces float64

	largeFor int
	lumps    bool // they have been seen, at any time
	// behind is how far the device's recent load has fallen short of the limit, in readings' worth of it.
	behind float64
}

// read takes what reclaimed pods asked for, and the bytes that the device completed, or 0 if that is not known.
func (w *diskWrites) read(asked lending.DiskLoad, completed int64) {
	if w.largeFor--; asked.Size() >= lending.LargeRequest {
		w.largeFor = largeFor
	}
	if !asked.Active() || asked[lending.InOps] == 0 {
		return
	}
	// The device also writes for the system, so its figure is taken only where the cgroups' may be wrong.
	if w.largeFor <= 0 || completed == 0 {
		completed = asked[lending.InBytes]
	}
	const weight = 0.3
	w.bytes += weight * (float64(completed) - w.bytes)
	w.pieces += weight * (float64(asked[lending.InOps]) - w.pieces)
	size := min(int64(w.bytes/w.pieces), largestPiece)
	switch change := float64(size) / float64(max(w.size, 1)); {
	case change > 1.02 || w.sizeAge > sizeStandsFor:
		w.size, w.sizeAge = size, 0
	case change >= 0.9:
		w.sizeAge = 0
	default:
		w.sizeAge++
	}
	if !w.lumps && w.size >= lending.LargeRequest && w.largeFor > 0 && (asked[lending.InBytes] == 0 || asked.Size() > w.size*3/2) {
		w.lumps, w.behind = true, farthestAhead // any shortfall so far was that of another kind of limit
	}
}

// follow takes the part of the limit that was used in the last reading.
func (w *diskWrites) follow(used float64) {
	// Near enough will do, since each step up takes the device close to full.
	const enough = 0.9
	w.behind = min(max(w.behind+enough-used, farthestAhead), 0.1)
}

// smoothed counts a lump's bytes as its pieces go out.
func (w *diskWrites) smoothed(rates lending.DiskRates) lending.DiskRates {
	if pieces := rates.Way(lending.Writing)[lending.InOps]; w.lumps && w.largeFor > 0 {
		rates.SetWay(lending.Writing, lending.DiskLoad{reclaimed.Scale(w.size, float64(pieces)), pieces})
	}
	return rates
}

// appetite is how a cgroup has used its limit one way.
type appetite int

const (
	unused appetite = iota
	content
	hungry
)

// enforceable returns the limits that hold one cgroup to a load one way.
func enforceable(l lending.DiskLoad, way int, w *diskWrites, user appetite) lending.DiskLoad {
	whole := func(requests int64) int64 { return requests / lending.KernelSlices * lending.KernelSlices }
	floor := lending.DiskFloor()
	limit := lending.DiskLoad{max(l[lending.InBytes], floor[lending.InBytes]), max(whole(l[lending.InOps]+lending.KernelSlices/2), floor[lending.InOps])}
	if way == lending.Reading || w.size < lending.LargeRequest {
		return limit
	}
	pieces := limit[lending.InBytes] / w.size
	if !w.lumps {
		limit[lending.InOps] = min(limit[lending.InOps], whole(pieces)+lending.KernelSlices)
		return limit
	}
	// On a slow disk one more piece in each slice is a large step. It is taken by turns, so that the mean comes out right.
	const largestStep = 1.35
	enough := whole(pieces)
	if w.behind > 0 && user == hungry {
		enough = min(enough+lending.KernelSlices, whole(reclaimed.Scale(pieces, largestStep)))
	}
	limit[lending.InOps] = min(limit[lending.InOps], max(enough, lending.KernelSlices))
	if enough > 0 || user == unused {
		// A lump would wait unseen for all its bytes, and then for each piece, which halves the speed.
		const loose = 16
		limit[lending.InBytes] = reclaimed.Scale(limit[lending.InBytes], loose)
	}
	return limit
}
