package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// A tick reads totals, and visits only this many pods. That keeps its cost flat however full the node is.
	visitsPerTick = 4
	visitEvery    = 2 * time.Second
)

// sampler measures the node. Online use is what is left of the totals after reclaimed pods' use,
// so a pod that the agent does not know of counts as online.
type sampler struct {
	gauges

	tenants *tenants
	census  *census
	demand  *demand

	node, pods, pool meter
	next             int   // the tenant to visit next
	podsMemory       int64 // all pods' working set when every tenant's was last read
	reclaimed        []lending.ReclaimedPod
}

func newSampler(tree *cgroup.Tree, ts *tenants, clock clock.PassiveClock) *sampler {
	g := gauges{tree, clock}
	d := &demand{gauges: g}
	return &sampler{gauges: g, tenants: ts, demand: d, census: &census{gauges: g, tenants: ts, demand: d}}
}

// read fills a sample. It returns false if it has only started the meters.
// When memory is short, every reclaimed pod's is read afresh.
func (s *sampler) read(sample *lending.Sample, v *view, changed, memoryIsShort bool) bool {
	s.visit()
	known, err := s.readCPU(sample)
	if err != nil {
		sample.CPUError = fmt.Errorf("cannot measure CPU: %w", err)
	} else if sample.Capacity.CPU == 0 {
		sample.CPUError = errNoCapacity
	}
	if err := s.readMemory(sample, memoryIsShort); err != nil {
		sample.MemoryError = fmt.Errorf("cannot measure memory, so none is offered: %w", err)
	} else if sample.Capacity.Memory == 0 {
		sample.MemoryError = errNoCapacity
	}
	s.demand.read(sample, v, changed)

	s.reclaimed = s.reclaimed[:0]
	for _, t := range s.tenants.list {
		s.reclaimed = append(s.reclaimed, t.sample(&s.tenants.poolUse))
	}
	sample.Reclaimed = s.reclaimed
	return known || err != nil
}

var errNoCapacity = errors.New("the Node reports no capacity")

// visit looks at a few tenants in turn, and at once at those that have changed or are starting.
func (s *sampler) visit() {
	ts, now := s.tenants, s.clock.Now()
	ts.poolExists = s.tree.Exists(s.tree.Pool())
	for range min(len(ts.list), visitsPerTick) {
		s.next = (s.next + 1) % len(ts.list)
		if t := ts.list[s.next]; len(ts.list) <= visitsPerTick || now.Sub(t.visited) >= visitEvery {
			t.visited = time.Time{}
		}
	}
	for _, t := range ts.list {
		// Until its limits are on, a pod outside the pool has none.
		if !t.visited.IsZero() && (t.own != "" || s.tree.FindPod(t.UID) == "") {
			continue
		}
		t.visited, t.due = now, true
		t.locate(s.tree, ts.poolExists)
		s.refresh(t.own, &t.ownUse)
		s.refresh(t.pooled, &t.pooledUse)
		s.readTenantMemory(t)
	}
	ts.list = slices.DeleteFunc(ts.list, func(t *tenant) bool { return t.gone && t.own == "" && len(t.pooledChildren) == 0 })
}

func (s *sampler) readCPU(sample *lending.Sample) (known bool, err error) {
	node, nodeKnown, nodeErr := s.millicores(cgroup.Root, &s.node)
	pods, podsKnown, podsErr := s.millicores(s.tree.Pods, &s.pods)
	var lent int64
	if s.tenants.poolExists {
		lent, _, _ = s.millicores(s.tree.Pool(), &s.pool)
		s.refresh(s.tree.Pool(), &s.tenants.poolUse)
	}
	for _, t := range s.tenants.list {
		// A pooled pod has only its sandbox in the kubelet's cgroup, which is not worth a read.
		if t.own != "" && (t.inPlace || len(t.pooledChildren) == 0) {
			use, _, _ := s.millicores(t.own, &t.ownCPU)
			lent += use
		} else {
			t.ownCPU = meter{}
		}
	}
	sample.SystemUse.CPU, sample.OnlinePodsUse.CPU = max(node-pods, 0), max(pods-lent, 0)
	return nodeKnown && podsKnown, cmp.Or(nodeErr, podsErr)
}

func (s *sampler) readMemory(sample *lending.Sample, short bool) error {
	pods, err := s.tree.Memory(s.tree.Pods)
	if err != nil {
		return err
	}
	node, err := s.tree.NodeWorkingSet()
	if err != nil {
		return err
	}
	// The total is always fresh. Whose it is matters once it has moved.
	if moved := pods.WorkingSet - s.podsMemory; short || max(moved, -moved) > sample.Capacity.Memory/100 {
		s.podsMemory = pods.WorkingSet
		for _, t := range s.tenants.list {
			s.readTenantMemory(t)
		}
	}
	var lent, leftover cgroup.Memory
	if s.tenants.poolExists {
		leftover, _ = s.tree.Memory(s.tree.Pool())
	}
	for _, t := range s.tenants.list {
		lent = lent.Add(t.memory)
		// The cache of a pod that has gone stays charged to the pool.
		leftover.ActiveCache = max(leftover.ActiveCache-t.pooledMemory.ActiveCache, 0)
		leftover.InactiveCache = max(leftover.InactiveCache-t.pooledMemory.InactiveCache, 0)
	}
	sample.SystemUse.Memory, sample.LeftoverCache = max(node-pods.WorkingSet, 0), leftover.ActiveCache
	sample.OnlinePodsUse.Memory = max(pods.WorkingSet-lent.WorkingSet-leftover.ActiveCache, 0)
	sample.OnlineCache = max(pods.InactiveCache-lent.InactiveCache-leftover.InactiveCache, 0)
	return nil
}

// readTenantMemory drops errors: what cannot be read counts as online.
func (s *sampler) readTenantMemory(t *tenant) {
	t.memory, t.pooledMemory = cgroup.Memory{}, cgroup.Memory{}
	if t.own != "" {
		t.memory, _ = s.tree.Memory(t.own)
	}
	if t.pooled != "" {
		t.pooledMemory, _ = s.tree.Memory(t.pooled)
	}
	t.memory = t.memory.Add(t.pooledMemory)
}
