package lending

import (
	"math"
	"strconv"
	"time"
)

// Traffic is bits a second: sent, and then received.
type Traffic [2]int64

// Uplink is the node's way to other machines: all such interfaces together.
type Uplink struct {
	// Speed is what it claims, and Labelled what a cloud's label on the Node says. Either is 0 if there is none.
	Speed, Labelled int64
	Traffic         Traffic
	At              time.Time // when Traffic, and the pods', was measured
	// Lost is the share of what reclaimed pods sent that had to be sent again.
	Lost float64
	// Latest is read more often than that.
	Latest UplinkMoment
	// Error says why it cannot be measured, DelayError why services' connections cannot, and LimitError why a pod's limit is not in force.
	Error, DelayError, LimitError error
}

// UplinkMoment is the uplink since its last reading. It is never changed.
type UplinkMoment struct {
	At      time.Time
	Traffic Traffic
	// Delays has one entry for each connection of a service, among those that are watched, that has sent something.
	Delays []time.Duration
}

// LabelledBandwidth returns the bits a second that a cloud's label promises a node, or 0.
func LabelledBandwidth(labels map[string]string) int64 {
	// Both give the baseline, in Mbit/s. An instance may burst above it on credits, which are the services' to spend.
	for _, key := range []string{"karpenter.k8s.aws/instance-network-bandwidth", "eks.amazonaws.com/instance-network-bandwidth"} {
		if megabits, err := strconv.ParseInt(labels[key], 10, 32); err == nil && megabits > 0 {
			return megabits * 1e6
		}
	}
	return 0
}

// LossCosts is about what a lost packet costs a request: TCP's shortest wait before it sends one again.
const LossCosts = 200 * time.Millisecond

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
	if acked == 0 && resent == 0 && c.Unanswered <= c.LeastRTT {
		return 0, false
	}
	// One that is waiting behind a queue must count, or readings would have only the connections that the queue does not delay.
	rtt := max(c.Unanswered, c.RTT)
	if acked > 0 {
		// Each acknowledgement moves the smoothed figure by an eighth. A connection that sends little would show
		// a queue long after it had gone, so the old figure's part is taken out.
		old := math.Pow(7.0/8, acked)
		rtt = max(c.Unanswered, time.Duration((float64(c.RTT)-old*float64(before.RTT))/(1-old)))
	}
	delay = max(rtt-c.LeastRTT, 0)
	if resent > 0 {
		delay += time.Duration(float64(LossCosts) * resent / (acked + resent))
	}
	return delay, true
}
