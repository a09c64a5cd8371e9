package lending

import (
	"testing"
	"time"
)

func TestUnmetCPU(t *testing.T) {
	for _, c := range []struct {
		use, pinned int64
		waiting     float64
		want        int64
	}{{1000, 0, 0.05, 0}, {1000, 0, 0.2, 250}, {1000, 0, 1, 1000}, {500, 4000, 0, 3500}, {4000, 4000, 0.9, 0}} {
		if got := UnmetCPU(c.use, c.pinned, c.waiting); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAConnectionsDelayIsThatOfItsNewSegments(t *testing.T) {
	const ms = time.Millisecond
	before := Connection{RTT: 41 * ms, LeastRTT: ms, Acked: 1<<32 - 1}
	for name, c := range map[string]struct {
		now   Connection
		want  time.Duration
		known bool
	}{
		"nothing was sent":    {before, 0, false},
		"the queue stays":     {Connection{RTT: 41 * ms, LeastRTT: ms, Acked: 9}, 40 * ms, true},
		"the queue has gone":  {Connection{RTT: 36 * ms, LeastRTT: ms, Acked: 0}, 0, true},
		"a tenth was lost":    {Connection{RTT: 41 * ms, LeastRTT: 41 * ms, Acked: 8, Resent: 1}, 20 * ms, true},
		"no answer has come":  {Connection{RTT: 41 * ms, LeastRTT: ms, Acked: before.Acked, Unanswered: 91 * ms}, 90 * ms, true},
		"it is in the queue":  {Connection{RTT: 41 * ms, LeastRTT: ms, Acked: before.Acked, Unanswered: 20 * ms}, 40 * ms, true},
		"none is due to come": {Connection{RTT: 41 * ms, LeastRTT: 30 * ms, Acked: before.Acked, Unanswered: 20 * ms}, 0, false},
	} {
		if got, known := c.now.DelaySince(before); got.Round(ms) != c.want || known != c.known {
			t.Errorf("%s: got %v, %t", name, got, known)
		}
	}
}
