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
