package sense

import (
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// A pod that sends and receives less than quietTraffic, in bits a second, is quiet, and any other is loud.
	quietTraffic = 500_000
	// Loud pods are read together, and less often when there are many: one for each perLoudPod, up to longestInterval.
	perLoudPod, longestInterval = 50 * time.Millisecond, 2 * time.Second
	// Up to fewQuiet quiet ones are read with them. If there are more, they take turns, and all are read when the traffic
	// that no loud pod explains jumps. On average that reads no more than one for each perSweptPod.
	fewQuiet    = 4
	perSweptPod = 100 * time.Millisecond
	// For this long after its start the agent looks in every pod for the queues that an earlier one left.
	adoptFor = 2 * time.Second
)

// podTraffic bounds the cost of reading reclaimed pods' counters, however many there are.
type podTraffic struct {
	started time.Time
	loud    int
	next    int // the tenant whose turn it is

	unexplained lending.Traffic // at the last sweep, or the least since
	sweeps      allowance
	loss        lossMeter
}

func (p *podTraffic) interval() time.Duration {
	return min(max(trafficEvery, time.Duration(p.loud)*perLoudPod), longestInterval)
}

// allowance paces work. Each piece costs a wait, and may begin while the waits that are owed are short enough.
type allowance struct {
	paidUntil time.Time
}

func (a *allowance) allows(now time.Time, owed time.Duration) bool {
	return a.paidUntil.Before(now.Add(owed))
}

func (a *allowance) spend(now time.Time, wait time.Duration) {
	if a.paidUntil.Before(now) {
		a.paidUntil = now
	}
	a.paidUntil = a.paidUntil.Add(wait)
}

// flow is one pod's meter.
type flow struct {
	byteMeter

	packets [2]int64
	// byIP is whether to count what it receives at its IP layer.
	byIP bool
	// woke is whether its last reading showed that it is no longer quiet, but not by how much.
	woke bool
}

func quiet(traffic lending.Traffic) bool { return max(traffic[0], traffic[1]) < quietTraffic }

// trafficSince is a pod's, over the same time as the uplink's. One that was quiet has been read less often, and may have
// started only just now: its mean would leave most of its traffic to count as online, and its budget at nothing.
// So that reading only starts the meter.
func (f *flow) trafficSince(since, now time.Time, bytes network.Bytes) lending.Traffic {
	const aLot = quietTraffic / 8 // bytes, however long they took
	moved := max(bytes[0]-f.bytes[0], bytes[1]-f.bytes[1])
	longer := f.at.Before(since)
	traffic := f.traffic(now, bytes)
	f.woke = longer && moved > aLot
	if f.woke {
		return lending.Traffic{}
	}
	return traffic
}

// missesReceived notices an interface that does not count what it receives, as under Cilium on older kernels.
// The pod then seems to send a stream of acknowledgements and to get nothing.
func (f *flow) missesReceived(packets [2]int64) bool {
	const enough, lopsided = 50, 20
	sent, received := packets[0]-f.packets[0], packets[1]-f.packets[1]
	f.packets = packets
	return !f.at.IsZero() && sent > enough && sent > lopsided*received
}

func (s *Sensor) readPods(now, since time.Time) {
	p := &s.uplink.pods
	unexplained := s.uplink.Traffic
	var others []*tracked
	for _, t := range s.tenants {
		if quiet(t.Traffic) && !t.flow.woke {
			others = append(others, t)
			continue
		}
		s.readPodTraffic(t, since)
		unexplained[0] -= t.Traffic[0]
		unexplained[1] -= t.Traffic[1]
	}
	turns := 1
	if len(others) <= fewQuiet || p.sweep(now, unexplained, len(others)) {
		turns = len(others)
	}
	for range turns {
		p.next = (p.next + 1) % len(others)
		s.readPodTraffic(others[p.next], since)
	}
	p.loud = 0
	var sender *tracked
	for _, t := range s.tenants {
		if !quiet(t.Traffic) {
			p.loud++
		}
		// The last one stays while it has a fair part, since a change costs a reading.
		if t.Traffic[0] >= quietTraffic && (sender == nil || p.loss.weigh(t) > p.loss.weigh(sender)) {
			sender = t
		}
	}
	s.uplink.Lost = p.loss.read(sender)
}

// lossMeter follows one of the pods that send most. A policer drops the same share of everyone's packets.
type lossMeter struct {
	namespace    network.Namespace
	sent, resent int64
}

func (m *lossMeter) weigh(t *tracked) int64 {
	if t.Network == m.namespace {
		return 2 * t.Traffic[0]
	}
	return t.Traffic[0]
}

// read returns the share of the pod's segments that it has sent again since the last call, or 0 if that was for another.
func (m *lossMeter) read(t *tracked) float64 {
	last := *m
	*m = lossMeter{}
	if t == nil {
		return 0
	}
	sent, resent, err := t.Network.Segments()
	if err != nil {
		return 0
	}
	*m = lossMeter{t.Network, sent, resent}
	if m.namespace != last.namespace || sent <= last.sent {
		return 0
	}
	return float64(resent-last.resent) / float64(resent-last.resent+sent-last.sent)
}

// sweep is whether to read all the quiet pods now.
func (p *podTraffic) sweep(now time.Time, unexplained lending.Traffic, pods int) bool {
	const owed = time.Minute
	jumped := false
	for way, traffic := range unexplained {
		p.unexplained[way] = max(min(p.unexplained[way], traffic), 0)
		jumped = jumped || traffic > p.unexplained[way]*5/4+4*quietTraffic
	}
	if !jumped || !p.sweeps.allows(now, owed) {
		return false
	}
	p.unexplained = unexplained
	p.sweeps.spend(now, time.Duration(pods)*perSweptPod)
	return true
}

func (s *Sensor) readPodTraffic(t *tracked, since time.Time) {
	t.Traffic, t.flow.woke = lending.Traffic{}, false
	counts, found := s.podCounts(t)
	if !found {
		return
	}
	f := &t.flow
	if !f.byIP && f.missesReceived(counts.Packets) {
		f.byIP, f.byteMeter = true, byteMeter{}
	}
	if f.byIP {
		received, err := t.Network.ReceivedByIP()
		if err != nil {
			return
		}
		// The two are not read at the same instant, and a counter that fell would void the reading.
		counts.Bytes[1] = max(received-counts.Loopback, f.bytes[1])
	}
	t.Traffic = f.trafficSince(since, s.clock.Now(), counts.Bytes)
}

// podCounts finds the pod's namespace if it has to.
func (s *Sensor) podCounts(t *tracked) (counts network.Counts, found bool) {
	t.published = nil
	if t.Object.Spec.HostNetwork {
		return counts, false
	}
	counts, err := t.Network.Counts()
	if err != nil {
		var pids []int
		for _, group := range []cgroup.Group{t.Own, t.Pooled} {
			if group != "" {
				pids = append(pids, s.tree.Processes(group)...)
			}
		}
		t.Network, t.flow = s.uplink.node.Pod(pids), flow{}
		counts, err = t.Network.Counts()
	}
	t.Queued = counts.Queued
	return counts, err == nil
}

func (s *Sensor) adoptQueues(now time.Time) {
	p := &s.uplink.pods
	if p.started.IsZero() {
		p.started = now
	}
	if now.Sub(p.started) >= adoptFor {
		return
	}
	for _, t := range s.tenants {
		if t.Network == (network.Namespace{}) {
			s.podCounts(t)
		}
	}
}

func (s *Sensor) forgetPodTraffic() {
	s.uplink.pods.loud, s.uplink.pods.unexplained = 0, lending.Traffic{}
	for _, t := range s.tenants {
		if t.Traffic != (lending.Traffic{}) {
			t.published = nil
		}
		t.flow, t.Traffic = flow{byIP: t.flow.byIP}, lending.Traffic{}
	}
}
