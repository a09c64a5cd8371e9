package cuts

import (
	"math"
	"time"
)

const (
	// Delays well below slightDelay are all the same to a service.
	slightDelay = 100 * time.Microsecond
	// Harm is a delay of at least twice the usual one, which also stands out from the usual jitter.
	harmfulRise, harmfulJitters = math.Ln2, 3
)

// congestion sums up connections' delays as the mean of their logarithms. A full uplink delays them all, and so moves it far.
// A few bad paths across the internet move it little, and connections that never leave the node cannot hide the others.
func congestion(delays []time.Duration) float64 {
	var sum float64
	for _, delay := range delays {
		sum += math.Log1p(float64(delay) / float64(slightDelay))
	}
	return sum / float64(max(len(delays), 1))
}

// usualCongestion is what services' connections show whatever reclaimed pods do.
type usualCongestion struct {
	level, jitter float64
	// cleared is the level when reclaimed pods were last known not to be its cause.
	cleared float64
}

func (u *usualCongestion) margin() float64 { return max(harmfulRise, harmfulJitters*u.jitter) }

func (u *usualCongestion) set(level float64) { u.level, u.cleared = level, level }

func (u *usualCongestion) exceededBy(congestion float64) bool { return congestion > u.level+u.margin() }

// add follows a reading slowly, unless it shows that the level is far too high.
func (u *usualCongestion) add(congestion float64) {
	const slowly, quickly = 0.03, 0.3
	distance := congestion - u.level
	if distance < -u.margin() {
		u.level += quickly * distance
		return
	}
	u.level += slowly * distance
	u.jitter += slowly * (min(math.Abs(distance), u.margin()) - u.jitter)
}

// doubt takes back a rise of the level that came while reclaimed pods were suspected, so that it counts as harm and is tried.
// No single reading shows a queue that grows slowly, or one that is no longer than the worst of erratic delays.
func (u *usualCongestion) doubt(suspected bool) {
	switch rise := u.level - u.cleared; {
	case !suspected:
		u.cleared = u.level
	case rise > max(2*harmfulRise, u.jitter):
		u.level, u.jitter = u.cleared, min(u.jitter, rise/2/harmfulJitters)
	default:
		u.cleared = min(u.cleared, u.level+u.margin())
	}
}
