package sense

import (
	"path"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// stalls is what is kept between readings of how online pods suffer, and of what reclaimed pods do to the disks meanwhile.
type stalls struct {
	last    lending.Stalls
	diskUse map[types.UID]lending.Disks

	waiting, lent, ticks int64 // millicores, summed over the ticks since
	pods                 suffering
	disks                map[cgroup.Group]diskCounters

	diskError, cacheError error
}

// suffering measures one cgroup.
type suffering struct {
	io, taken, refaults meter
}

// refaultRate counts refaults only while pages are being taken. They go on for as long as it takes to read back what was
// lost, so alone they would not show that a cut has worked.
func (g *gauges) refaultRate(group cgroup.Group, s *suffering) (refaults, taken int64) {
	takenEver, refaultsEver, _ := g.tree.Paging(group)
	// A page is counted as a millisecond, so that a meter's thousandths are pages a second.
	taken, _ = s.taken.rate(g.clock.Now(), time.Duration(takenEver)*time.Millisecond, 0)
	refaults, _ = s.refaults.rate(g.clock.Now(), time.Duration(refaultsEver)*time.Millisecond, 0)
	return min(refaults, taken), taken
}

func (s *Sensor) readStalls(snapshot *Snapshot, waiting int64) {
	st := &s.stalls
	st.waiting, st.lent, st.ticks = st.waiting+waiting, st.lent+s.lent, st.ticks+1
	// Ticks are not quite even.
	if snapshot.Now.Sub(st.last.At) >= lending.StallEvery*9/10 {
		st.last = lending.Stalls{At: snapshot.Now, CPU: st.waiting / st.ticks, ReclaimedCPU: st.lent / st.ticks}
		st.waiting, st.lent, st.ticks = 0, 0, 0
		s.readSuffering(&st.last)
		st.diskUse = s.readDisks(snapshot)
	}
	sample := &snapshot.Sample
	sample.Stalls, sample.DiskUse, sample.DiskError, sample.CacheError = st.last, st.diskUse, st.diskError, st.cacheError
}

// readSuffering looks at online pods one by one only if all pods together show that there is something to find.
func (s *Sensor) readSuffering(into *lending.Stalls) {
	ioStall := func(group cgroup.Group, of *suffering) int64 {
		milli, _ := of.io.rate(s.clock.Now(), s.tree.Stall(group, cgroup.IOPressure).Total, 1000)
		return milli
	}
	anyWait := s.stalls.diskError == nil && ioStall(s.tree.Pods, &s.stalls.pods) > 0
	var anyTaken int64
	if s.stalls.cacheError == nil {
		_, anyTaken = s.refaultRate(s.tree.Pods, &s.stalls.pods)
	}
	for _, w := range append([]*watched{&s.demand.burstable.watched}, s.demand.guaranteed.members...) {
		if anyWait {
			into.IO += float64(ioStall(w.group, &w.suffering)) / 1000
		} else {
			w.suffering.io.at = keepUp(w.suffering.io.at, into.At)
		}
		if anyTaken > 0 {
			refaults, _ := s.refaultRate(w.group, &w.suffering)
			into.Refaults += float64(refaults)
		} else {
			w.suffering.taken.at = keepUp(w.suffering.taken.at, into.At)
		}
	}
}

// keepUp moves on the time of a meter whose counter is known to have stood still, so that its next rate is not spread over that time.
func keepUp(at, now time.Time) time.Time {
	if at.IsZero() {
		return at
	}
	return now
}

type diskCounters struct {
	io cgroup.IO
	at time.Time
}

// readDisks reads the pods outside the pool only while the cgroup that holds them is busy.
func (s *Sensor) readDisks(snapshot *Snapshot) map[types.UID]lending.Disks {
	before, use := s.stalls.disks, map[types.UID]lending.Disks{}
	s.stalls.disks = map[cgroup.Group]diskCounters{}
	if s.stalls.diskError != nil || len(s.tenants) == 0 {
		return use
	}
	read := func(group cgroup.Group) lending.Disks {
		io, err := s.tree.IO(group)
		now := diskCounters{io, s.clock.Now()}
		if err == nil {
			s.stalls.disks[group] = now
		}
		return now.since(before[group])
	}
	if snapshot.Pool.Exists {
		use[lending.ThePool] = read(s.tree.Pool())
	}
	busy := map[string]bool{}
	for _, t := range s.tenants {
		if !t.InPlace {
			continue
		}
		parent := path.Dir(string(t.Own))
		if _, known := busy[parent]; !known {
			busy[parent] = read(cgroup.Group(parent)).Busy()
		}
		if busy[parent] {
			use[t.UID] = read(t.Own)
		}
	}
	return use
}

func (c diskCounters) since(before diskCounters) lending.Disks {
	if before.at.IsZero() || !c.at.After(before.at) {
		return nil
	}
	disks := lending.Disks{}
	for device, counts := range c.io {
		var rates lending.DiskRates
		for i, count := range counts {
			rates[i] = int64(float64(max(count-before.io[device][i], 0)) / c.at.Sub(before.at).Seconds())
		}
		disks[device] = rates
	}
	return disks
}
