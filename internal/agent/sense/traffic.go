package sense

import (
	"errors"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	trafficEvery = 150 * time.Millisecond // every second tick
	// While a reclaimed pod uses the uplink, that and services' connections are read in each tick, but not in one that comes early.
	momentEvery = 50 * time.Millisecond
	// Otherwise the connections are read only to learn what is usual for them.
	usualDelaysEvery = time.Second
	// The uplinks are looked for once in findEvery, or after findWaits times the CPU that it took, and sooner after a fault.
	findEvery, findWaits, findAgainAfter = 10 * time.Second, 3000, time.Second
)

// byteMeter turns counters of bytes into traffic.
type byteMeter struct {
	bytes network.Bytes
	at    time.Time
	known bool
}

func (m *byteMeter) traffic(now time.Time, bytes network.Bytes) (traffic lending.Traffic) {
	last := *m
	*m = byteMeter{bytes, now, !last.at.IsZero() && now.After(last.at) && bytes[0] >= last.bytes[0] && bytes[1] >= last.bytes[1]}
	for way := range traffic {
		if m.known {
			traffic[way] = int64(8 * float64(bytes[way]-last.bytes[way]) / now.Sub(last.at).Seconds())
		}
	}
	return traffic
}

// errand runs work that could hold up a tick, one piece at a time.
type errand[T any] struct {
	result chan T // nil while none runs
}

func (e *errand[T]) running() bool { return e.result != nil }

func (e *errand[T]) start(work func() T) {
	result := make(chan T, 1)
	e.result = result
	go func() { result <- work() }()
}

func (e *errand[T]) finished() (result T, finished bool) {
	select {
	case result = <-e.result:
		e.result = nil
		return result, true
	default:
		return result, false
	}
}

// uplink is what is kept of the node's between readings.
type uplink struct {
	lending.Uplink

	open     func() (*network.Node, error)
	node     *network.Node
	search   errand[foundUplinks]
	searched time.Time
	cost     time.Duration // of the last search
	names    []string
	counters *network.Counters // nil while Error says why

	// moment measures each reading, and span the time between two readings of the pods.
	moment, span byteMeter
	pods         podTraffic
	witnesses    witnesses
}

type foundUplinks struct {
	names []string
	speed int64
	cost  time.Duration
	err   error
}

// readTraffic measures the uplink, and reclaimed pods only while that is busy.
func (s *Sensor) readTraffic(now time.Time, busy bool) lending.Uplink {
	u := &s.uplink
	u.find(now)
	u.Labelled = lending.LabelledBandwidth(s.view.Node.Labels)
	if u.node == nil {
		return u.Uplink
	}
	s.adoptQueues(now)
	wanted := s.view.Policy.LimitsTraffic(now)
	if wanted && u.counters != nil && (len(s.tenants) > 0 || u.witnesses.untried()) {
		s.scout(now)
	} else {
		u.witnesses.dismiss()
	}
	u.DelayError = u.witnesses.err
	if !wanted {
		u.Traffic, u.moment, u.span = lending.Traffic{}, byteMeter{}, byteMeter{}
		s.forgetPodTraffic()
		return u.Uplink
	}
	if u.counters != nil && (now.Sub(u.moment.at) >= trafficEvery || u.pods.loud > 0 && now.Sub(u.moment.at) >= momentEvery) {
		s.readUplink(now, busy)
	}
	return u.Uplink
}

func (s *Sensor) readUplink(now time.Time, busy bool) {
	u := &s.uplink
	bytes, err := u.counters.Bytes()
	if err != nil {
		u.lose(err)
		return
	}
	read := s.clock.Now()
	if traffic := u.moment.traffic(read, bytes); u.moment.known {
		u.Latest = lending.UplinkMoment{At: now, Traffic: traffic}
		if u.pods.loud > 0 || now.Sub(u.witnesses.listened) >= usualDelaysEvery {
			u.Latest.Delays = u.witnesses.listen(now)
		}
	}
	since := u.span.at
	if now.Sub(since) < u.pods.interval() {
		return
	}
	if u.Traffic = u.span.traffic(read, bytes); u.span.known {
		u.At = now
	}
	if busy {
		s.readPods(now, since)
	} else {
		s.forgetPodTraffic()
	}
}

// find keeps the list of uplinks up to date, since a cloud's node gains interfaces as it gains pods.
func (u *uplink) find(now time.Time) {
	if found, finished := u.search.finished(); finished {
		u.take(found)
	}
	wait := max(findEvery, findWaits*u.cost)
	if u.node != nil && u.Error != nil {
		wait = max(findAgainAfter, wait/20)
	}
	if u.search.running() || now.Sub(u.searched) < wait {
		return
	}
	u.searched = now
	node, err := u.open()
	if err != nil {
		u.node = nil
		u.lose(err)
		u.witnesses.dismiss()
		return
	}
	if u.node == nil {
		u.Error = errors.New("the node's interfaces have not been read yet")
	}
	u.node = node
	u.search.start(func() (found foundUplinks) {
		found.cost = network.CPUTimeOf(func() { found.names, found.speed, found.err = node.Uplinks() })
		return found
	})
}

func (u *uplink) take(found foundUplinks) {
	u.Speed, u.cost = found.speed, found.cost
	if found.err == nil && u.counters != nil && slices.Equal(found.names, u.names) {
		return
	}
	u.lose(found.err)
	if found.err == nil {
		u.names = found.names
		u.counters, u.Error = u.node.OpenCounters(found.names)
	}
}

func (u *uplink) lose(why error) {
	u.counters.Close()
	u.counters, u.Error = nil, why
	u.moment, u.span = byteMeter{}, byteMeter{}
}
