package cgroup

import "sync"

// Background runs the writes that the kernel can take seconds over, one at a time for each cgroup.
type Background struct {
	running sync.Map
	all     sync.WaitGroup
}

// Start does nothing, and returns false, while earlier work for the cgroup goes on.
func (b *Background) Start(g Group, work func()) bool {
	_, busy := b.running.LoadOrStore(g, true)
	if !busy {
		b.all.Go(func() {
			defer b.running.Delete(g)
			work()
		})
	}
	return !busy
}

func (b *Background) busy(g Group) bool {
	_, busy := b.running.Load(g)
	return busy
}

// Wait returns when all the work has ended.
func (b *Background) Wait() { b.all.Wait() }
