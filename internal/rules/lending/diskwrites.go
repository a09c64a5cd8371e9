package lending

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	largestPiece = 4 << 20
	// farthestAhead bounds how long a spell above the limit keeps the next step down.
	farthestAhead = -0.5
	// These are in readings.
	sizeStandsFor, largeFor = int(10 * time.Second / StallEvery), int(30 * time.Second / StallEvery)
)

// diskWrites follows how reclaimed pods write to one device.
//
// Writeback makes requests of tens of MiB, which the kernel sends to the device in pieces. A cgroup's counter of bytes jumps
// by the whole request, and its counter of writes follows the pieces. Limits work in the same way. So such lumps are
// measured and limited by the number of their pieces, which takes knowing the size of one.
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
func (w *diskWrites) read(asked DiskLoad, completed int64) {
	if w.largeFor--; asked.size() >= largeRequest {
		w.largeFor = largeFor
	}
	if !asked.active() || asked[inOps] == 0 {
		return
	}
	// The device also writes for the system, so its figure is taken only where the cgroups' may be wrong.
	if w.largeFor <= 0 || completed == 0 {
		completed = asked[inBytes]
	}
	const weight = 0.3
	w.bytes += weight * (float64(completed) - w.bytes)
	w.pieces += weight * (float64(asked[inOps]) - w.pieces)
	size := min(int64(w.bytes/w.pieces), largestPiece)
	switch change := float64(size) / float64(max(w.size, 1)); {
	case change > 1.02 || w.sizeAge > sizeStandsFor:
		w.size, w.sizeAge = size, 0
	case change >= 0.9:
		w.sizeAge = 0
	default:
		w.sizeAge++
	}
	if !w.lumps && w.size >= largeRequest && w.largeFor > 0 && (asked[inBytes] == 0 || asked.size() > w.size*3/2) {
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
func (w *diskWrites) smoothed(rates DiskRates) DiskRates {
	if pieces := rates.way(writing)[inOps]; w.lumps && w.largeFor > 0 {
		rates.setWay(writing, DiskLoad{reclaimed.Scale(w.size, float64(pieces)), pieces})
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
func enforceable(l DiskLoad, way int, w *diskWrites, user appetite) DiskLoad {
	whole := func(requests int64) int64 { return requests / kernelSlices * kernelSlices }
	floor := diskFloor()
	limit := DiskLoad{max(l[inBytes], floor[inBytes]), max(whole(l[inOps]+kernelSlices/2), floor[inOps])}
	if way == reading || w.size < largeRequest {
		return limit
	}
	pieces := limit[inBytes] / w.size
	if !w.lumps {
		limit[inOps] = min(limit[inOps], whole(pieces)+kernelSlices)
		return limit
	}
	// On a slow disk one more piece in each slice is a large step. It is taken by turns, so that the mean comes out right.
	const largestStep = 1.35
	enough := whole(pieces)
	if w.behind > 0 && user == hungry {
		enough = min(enough+kernelSlices, whole(reclaimed.Scale(pieces, largestStep)))
	}
	limit[inOps] = min(limit[inOps], max(enough, kernelSlices))
	if enough > 0 || user == unused {
		// A lump would wait unseen for all its bytes, and then for each piece, which halves the speed.
		const loose = 16
		limit[inBytes] = reclaimed.Scale(limit[inBytes], loose)
	}
	return limit
}
