package sense

import (
	"path"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// disks is what is kept between readings of the node's disks.
type disks struct {
	last lending.DiskReading

	groups      map[cgroup.Group]diskCounters // of those that hold reclaimed pods
	devices     map[string]cgroup.DeviceCounters
	devicesRead time.Time
}

type diskCounters struct {
	io cgroup.IO
	at time.Time
}

func (s *Sensor) readDisks(snapshot *Snapshot) {
	if s.stalls.diskError != nil {
		s.disks = disks{}
		return
	}
	s.disks.last = lending.DiskReading{Reclaimed: s.readReclaimedDisks(snapshot), Online: s.readOnlineDisks(), Devices: s.readDevices()}
}

// readReclaimedDisks reads the pods outside the pool only while the cgroup that holds them is busy.
func (s *Sensor) readReclaimedDisks(snapshot *Snapshot) map[types.UID]lending.Disks {
	before, use := s.disks.groups, map[types.UID]lending.Disks{}
	s.disks.groups = map[cgroup.Group]diskCounters{}
	read := func(group cgroup.Group) lending.Disks {
		counters := before[group]
		rates := s.diskRates(group, &counters)
		s.disks.groups[group] = counters
		return rates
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
			busy[parent] = read(cgroup.Group(parent)).Active()
		}
		use[t.UID] = nil
		if busy[parent] {
			use[t.UID] = read(t.Own)
		}
	}
	return use
}

// readOnlineDisks reads services one by one only if all pods together have used a disk.
func (s *Sensor) readOnlineDisks() lending.Disks {
	online, anyUse := lending.Disks{}, len(s.diskRates(s.tree.Pods, &s.stalls.pods.disks)) > 0
	for _, w := range s.services() {
		counters := &w.suffering.disks
		if !anyUse {
			counters.at = keepUp(counters.at, s.clock.Now())
			continue
		}
		for device, rates := range s.diskRates(w.group, counters) {
			online[device] = online[device].Plus(rates)
		}
	}
	return online
}

// diskRates brings last up to date, and returns the devices that have been used since.
func (g *gauges) diskRates(group cgroup.Group, last *diskCounters) lending.Disks {
	io, err := g.tree.IO(group)
	before, now := *last, g.clock.Now()
	if err != nil {
		*last = diskCounters{}
		return nil
	}
	*last = diskCounters{io, now}
	if before.at.IsZero() || !now.After(before.at) {
		return nil
	}
	used := lending.Disks{}
	for device, counts := range io {
		if counts != before.io[device] {
			used[device] = perSecond(counts, before.io[device], now.Sub(before.at))
		}
	}
	return used
}

func perSecond(counts, before [4]int64, elapsed time.Duration) (rates lending.DiskRates) {
	for i, count := range counts {
		rates[i] = int64(float64(max(count-before[i], 0)) / elapsed.Seconds())
	}
	return rates
}

func (s *Sensor) readDevices() map[string]lending.DeviceUse {
	d := &s.disks
	before, elapsed := d.devices, s.clock.Since(d.devicesRead)
	d.devices, d.devicesRead = s.tree.Devices(), s.clock.Now()
	if before == nil || d.devices == nil || elapsed <= 0 {
		return nil
	}
	use := make(map[string]lending.DeviceUse, len(d.devices))
	for name, now := range d.devices {
		last, known := before[name]
		if !known {
			last = now
		}
		use[name] = lending.DeviceUse{Rates: perSecond(now.IO, last.IO, elapsed), InFlight: float64(max(now.Waited-last.Waited, 0)) / float64(elapsed)}
	}
	return use
}
