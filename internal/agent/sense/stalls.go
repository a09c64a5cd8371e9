package sense

import (
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// stalls is what is kept between readings of how online pods suffer.
type stalls struct {
	last lending.Stalls

	waiting, lent, ticks int64 // millicores, summed over the ticks since
	pods                 suffering

	diskError, cacheError error
}

// suffering measures one cgroup.
type suffering struct {
	io, refaults meter
	disks        diskCounters
}

// refaultRate is in pages a second.
func (g *gauges) refaultRate(group cgroup.Group, s *suffering) int64 {
	ever, _ := g.tree.Refaults(group)
	// A page is counted as a millisecond, so that a meter's thousandths are pages a second.
	rate, _ := s.refaults.rate(g.clock.Now(), time.Duration(ever)*time.Millisecond, 0)
	return rate
}

func (s *Sensor) readStalls(snapshot *Snapshot, waiting int64) {
	st := &s.stalls
	st.waiting, st.lent, st.ticks = st.waiting+waiting, st.lent+s.lent, st.ticks+1
	// Ticks are not quite even.
	if snapshot.Now.Sub(st.last.At) >= lending.StallEvery*9/10 {
		st.last = lending.Stalls{At: snapshot.Now, CPU: st.waiting / st.ticks, ReclaimedCPU: st.lent / st.ticks}
		st.waiting, st.lent, st.ticks = 0, 0, 0
		s.readSuffering(&st.last)
		s.readDisks(snapshot)
	}
	sample := &snapshot.Sample
	sample.Stalls, sample.Disks, sample.DiskError, sample.CacheError = st.last, s.disks.last, st.diskError, st.cacheError
}

// readSuffering looks at online pods one by one only if all pods together show that there is something to find.
func (s *Sensor) readSuffering(into *lending.Stalls) {
	ioStall := func(group cgroup.Group, of *suffering) int64 {
		milli, _ := of.io.rate(s.clock.Now(), s.tree.Stall(group, cgroup.IOPressure).Total, 1000)
		return milli
	}
	anyWait := s.stalls.diskError == nil && ioStall(s.tree.Pods, &s.stalls.pods) > 0
	anyRefaults := s.stalls.cacheError == nil && s.refaultRate(s.tree.Pods, &s.stalls.pods) > 0
	for _, w := range s.services() {
		if anyWait {
			into.IO += float64(ioStall(w.group, &w.suffering)) / 1000
		} else {
			w.suffering.io.at = keepUp(w.suffering.io.at, into.At)
		}
		if anyRefaults {
			into.Refaults += float64(s.refaultRate(w.group, &w.suffering))
		} else {
			w.suffering.refaults.at = keepUp(w.suffering.refaults.at, into.At)
		}
	}
}

// services returns cgroups that hold all Burstable and Guaranteed pods between them.
func (s *Sensor) services() []*watched {
	return append([]*watched{&s.demand.burstable.watched}, s.demand.guaranteed.members...)
}

// keepUp moves on the time of a meter whose counter is known to have stood still, so that its next rate is not spread over that time.
func keepUp(at, now time.Time) time.Time {
	if at.IsZero() {
		return at
	}
	return now
}
