package sense

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Sensor measures the node. Online use is what is left of the totals after reclaimed pods' use,
// so a pod that the agent does not know of counts as online.
type Sensor struct {
	*gauges

	census *census
	demand *demand
	uplink uplink
	stalls stalls
	disks  disks
	hits   boundHits

	guarantees guarantees

	view    *kube.View
	tenants []*tracked
	next    int // the tenant to visit next
	owed    int // the part of a visit that the last tick left over, in ticksPerLap

	sized       time.Time
	allocatable reclaimed.Resources

	watermark     int64
	watermarkRead time.Time

	node, pods, pool    meter
	bestEffort          meter
	lent                int64 // the millicores that reclaimed pods used in the last tick
	podsHold, poolHolds cgroup.Memory
	poolUse             usageMeter
	podsMemory          int64 // all pods' working set when every tenant's was last read
}

// New returns a sensor that has read nothing.
func New(tree *cgroup.Tree, openNetwork func() (*network.Node, error), clock clock.PassiveClock) *Sensor {
	g := &gauges{tree: tree, clock: clock}
	d := &demand{gauges: g}
	return &Sensor{gauges: g, uplink: uplink{open: openNetwork}, demand: d, census: &census{gauges: g, demand: d}}
}

// Read returns the node as it is now, or nil if it has only started the meters.
// The last decision says what is short, and so is to be read of every reclaimed pod.
func (s *Sensor) Read(v *kube.View, pooling bool, last *decide.Decision) *Snapshot {
	changed := v != s.view
	if changed {
		s.follow(v)
		s.view = v
	}
	snapshot := &Snapshot{Now: s.clock.Now(), Pooling: pooling, Pool: Pool{Exists: s.tree.Exists(s.tree.Pool())}}
	sample := &snapshot.Sample
	s.readSize(snapshot.Now, changed)
	sample.Capacity, sample.Allocatable, sample.SpareMembers = s.capacity, s.allocatable, v.SpareMembers

	s.visit(snapshot)
	known, err := s.readCPU(snapshot)
	sample.CPUError = unmeasured("cannot measure CPU", err, sample.Capacity.CPU)
	sample.MemoryError = unmeasured("cannot measure memory, so none is offered", s.readMemory(snapshot, last), sample.Capacity.Memory)
	s.readStalls(snapshot, s.demand.read(sample, v, changed))
	sample.Uplink = s.readTraffic(snapshot.Now, last.Network.Busy)
	if !known && err == nil {
		// No lever has seen these visits.
		for _, t := range s.tenants {
			t.due = t.due || t.Visited.Equal(snapshot.Now)
		}
		return nil
	}

	snapshot.Tenants, sample.Reclaimed = make([]*Tenant, len(s.tenants)), make([]lending.ReclaimedPod, len(s.tenants))
	sample.AllPooled = snapshot.Pool.Exists
	for i, t := range s.tenants {
		sample.AllPooled = sample.AllPooled && !t.InPlace
		snapshot.Tenants[i], sample.Reclaimed[i] = t.publish(), t.sample(&snapshot.Pool)
	}
	snapshot.Census = s.census.take(snapshot, v, changed)
	snapshot.Settling, snapshot.AnyPinned = !s.census.complete, s.census.anyPinned
	return snapshot
}

// readSize takes the smaller of the Node and the machine, and looks at what the kernel can do.
func (s *Sensor) readSize(now time.Time, changed bool) {
	if !changed && now.Sub(s.sized) < censusEvery {
		return
	}
	node := &s.view.Node
	cpus, _ := s.tree.CPUs(cgroup.Root)
	machine, _ := s.tree.NodeMemory()
	s.machineMemory = machine.Total
	s.capacity.CPU, s.allocatable.CPU = lending.Within(int64(cpus)*1000, node.Capacity.CPU, node.Allocatable.CPU)
	s.capacity.Memory, s.allocatable.Memory = lending.Within(s.machineMemory, node.Capacity.Memory, node.Allocatable.Memory)
	// The kubelet limits all pods together to what it has not reserved, whatever the Node says.
	if limit, err := s.tree.Value(s.tree.Pods, cgroup.MemoryMax); err == nil {
		s.allocatable.Memory = min(s.allocatable.Memory, limit)
	}
	s.stalls.diskError, s.stalls.cacheError = s.tree.CanLimitDisks(), s.tree.CanBoundCache()
	// It seldom changes, and its file is long on a machine with many cores.
	if now.Sub(s.watermarkRead) >= time.Minute {
		s.watermark, s.watermarkRead = s.tree.Watermark(), now
	}
	s.sized = now
}

func unmeasured(what string, err error, capacity int64) error {
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case capacity == 0:
		return errors.New("the Node reports no capacity")
	default:
		return nil
	}
}

func (s *Sensor) readMemory(snapshot *Snapshot, last *decide.Decision) error {
	sample := &snapshot.Sample
	pods, err := s.memory(s.tree.Pods, &s.podsHold)
	if err != nil {
		return err
	}
	node, err := s.tree.NodeMemory()
	if err != nil {
		return err
	}
	// The total is always fresh. Whose it is matters once it has moved.
	moved := pods.WorkingSet - s.podsMemory
	all := last.ReclaimCache > 0 || max(moved, -moved) > sample.Capacity.Memory/100
	if all {
		s.podsMemory = pods.WorkingSet
	}
	var fresh []*tracked
	pressed := s.pressedTenants()
	for _, t := range s.tenants {
		// The cache of one that is reading or writing can grow fast, and the working set stay the same.
		if t.Visited.Equal(snapshot.Now) {
			fresh = append(fresh, t)
		} else if all || pressed[t.UID] || s.disks.last.Reclaimed[t.UID].Active() {
			s.readTenantMemory(t)
			fresh = append(fresh, t)
		}
	}
	if snapshot.Pool.Exists {
		snapshot.Pool.Memory, _ = s.memory(s.tree.Pool(), &s.poolHolds)
	}
	lent, leftover := cgroup.Memory{}, snapshot.Pool.Memory
	for _, t := range s.tenants {
		lent = lent.Add(t.Memory())
		// The cache of a pod that has gone stays charged to the pool.
		leftover.ActiveCache = max(leftover.ActiveCache-t.PooledMemory.ActiveCache, 0)
		leftover.InactiveCache = max(leftover.InactiveCache-t.PooledMemory.InactiveCache, 0)
	}
	sample.SystemUse.Memory, sample.LeftoverCache = max(node.WorkingSet-pods.WorkingSet, 0), leftover.ActiveCache
	sample.OnlinePodsUse.Memory = max(pods.WorkingSet-lent.WorkingSet-leftover.ActiveCache, 0)
	sample.PageCache = s.pageCache(snapshot, node.Free, fresh)
	sample.OnlineCache = max(pods.InactiveCache-lent.InactiveCache-leftover.InactiveCache, 0)
	sample.OnlineActiveCache = max(pods.ActiveCache-lent.ActiveCache-leftover.ActiveCache, 0)
	sample.SystemCache, sample.SystemActiveCache = max(node.InactiveCache-pods.InactiveCache, 0), max(node.ActiveCache-pods.ActiveCache, 0)
	s.addGuarantees(sample, all)
	return nil
}
