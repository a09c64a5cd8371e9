package lending

import (
	"math"
	"time"
)

const (
	// A lost packet costs a request about this much, which is TCP's shortest wait before it sends one again.
	lossCosts = 200 * time.Millisecond
	// Delays well below slightDelay are all the same to a service.
	slightDelay = 100 * time.Microsecond
	// Harm is a delay of at least twice the usual one, which also stands out from the usual jitter.
	harmfulRise, harmfulJitters = math.Ln2, 3
)

// Connection is what the kernel knows of one TCP connection.
type Connection struct {
	RTT, LeastRTT time.Duration // RTT is smoothed
	// Unanswered is how long it has been waiting for an acknowledgement.
	Unanswered time.Duration
	// Acked and Resent count its segments, and wrap around.
	Acked, Resent uint32
}

// DelaySince returns what queues and losses have added to a round trip since an earlier reading, if anything was sent.
func (c Connection) DelaySince(before Connection) (delay time.Duration, known bool) {
	acked, resent := float64(c.Acked-before.Acked), float64(c.Resent-before.Resent)
	if acked == 0 && resent == 0 && c.Unanswered <= c.RTT {
		return 0, false
	}
	rtt := c.Unanswered
	if acked > 0 {
		// Each acknowledgement moves the smoothed figure by an eighth. A connection that sends little would show
		// a queue long after it had gone, so the old figure's part is taken out.
		old := math.Pow(7.0/8, acked)
		rtt = max(rtt, time.Duration((float64(c.RTT)-old*float64(before.RTT))/(1-old)))
	}
	delay = max(rtt-c.LeastRTT, 0)
	if resent > 0 {
		delay += time.Duration(float64(lossCosts) * resent / (acked + resent))
	}
	return delay, true
}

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
}

func (u *usualCongestion) margin() float64 { return max(harmfulRise, harmfulJitters*u.jitter) }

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
