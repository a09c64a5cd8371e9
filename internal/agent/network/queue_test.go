package network

import (
	"fmt"
	"sync/atomic"
	"testing"

	"gleaner.dev/gleaner/test/sandbox"
)

func TestTrafficGoesOnAfterEveryFallOfItsLimit(t *testing.T) {
	link := newLink(t)
	name, err := link.AddPod()
	must(t, err)
	pod := hold(t, name).own

	var received atomic.Int64
	for range 4 {
		conn, err := sandbox.DialFar(name, sandbox.FarIPv4, sandbox.Download)
		must(t, err)
		defer conn.Close()
		go sandbox.Stream(conn, sandbox.Download, &received)
	}
	for _, megabits := range []int64{700, 140, 90, 84, 72, 60, 48, 36, 24, 140, 90, 1} {
		must(t, pod.Limit([2]int64{0, megabits * 1e6}))
		// A tenth of a second's traffic is more than was on its way.
		want := received.Load() + min(max(megabits*1e6/80, 100_000), 1_000_000)
		must(t, sandbox.Poll(t.Context(), func() error {
			if received.Load() < want {
				return fmt.Errorf("the traffic has stopped at %d Mbit/s", megabits)
			}
			return nil
		}))
	}
}
