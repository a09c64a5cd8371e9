package sense

import (
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
)

func TestAPodThatStartsToSendIsNotTakenAtItsMean(t *testing.T) {
	const megabit = 1e6 / 8
	var f flow
	at := func(milliseconds int) time.Time { return time.UnixMilli(int64(milliseconds)) }
	for _, reading := range []struct {
		at, sent int
		want     lending.Traffic
		woke     bool
	}{
		{0, 0, lending.Traffic{}, false},
		{1000, 1000, lending.Traffic{8000}, false},
		{2000, 1000 + 20*megabit, lending.Traffic{}, true}, // all of it in the last 200 ms
		{2200, 1000 + 40*megabit, lending.Traffic{100e6}, false},
	} {
		got := f.trafficSince(at(reading.at-200), at(reading.at), network.Bytes{int64(reading.sent)})
		if got != reading.want || f.woke != reading.woke {
			t.Errorf("at %d ms: %v, woke %t", reading.at, got, f.woke)
		}
	}
}

func TestAnInterfaceThatCountsOnlyAcknowledgementsIsNoticed(t *testing.T) {
	for packets, want := range map[[2]int64]bool{{4000, 3}: true, {4000, 2000}: false, {5, 0}: false} {
		f := flow{byteMeter: byteMeter{at: time.UnixMilli(1)}}
		if got := f.missesReceived(packets); got != want {
			t.Errorf("after %v packets: %t", packets, got)
		}
	}
}

func TestQuietPodsAreAllReadWhenTrafficJumpsButNotForEver(t *testing.T) {
	const pods = 250
	var p podTraffic
	now := time.Unix(1e9, 0)
	sweeps := func(readings int, traffic ...int64) (count int) {
		for i := range readings {
			now = now.Add(200 * time.Millisecond)
			if p.sweep(now, lending.Traffic{traffic[i%len(traffic)]}, pods) {
				count++
			}
		}
		return count
	}
	if first, steady, jumped := sweeps(1, 50e6), sweeps(100, 50e6, 55e6), sweeps(1, 100e6); first != 1 || steady != 0 || jumped != 1 {
		t.Errorf("it swept %d times at first, %d under steady traffic and %d after a jump", first, steady, jumped)
	}
	if perSecond := sweeps(3000, 0, 100e6) * pods / 600; perSecond > 12 {
		t.Errorf("under bursts it reads %d pods a second", perSecond)
	}
}
