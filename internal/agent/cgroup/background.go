package cgroup

import "sync"

// Background runs the writes that the kernel can take seconds over, one at a time for each cgroup, or file of one.
type Background struct {
	running, failed sync.Map
	all             sync.WaitGroup
}

// Start does nothing while earlier work for the cgroup goes on. Otherwise it returns the error of that work.
func (b *Background) Start(g Group, work func() error) (started bool, earlier error) {
	if _, busy := b.running.LoadOrStore(g, true); busy {
		return false, nil
	}
	if err, failed := b.failed.LoadAndDelete(g); failed {
		earlier = err.(error)
	}
	b.all.Go(func() {
		defer b.running.Delete(g)
		if err := work(); err != nil {
			b.failed.Store(g, err)
		}
	})
	return true, earlier
}

func (b *Background) busy(g Group) bool {
	_, busy := b.running.Load(g)
	return busy
}

// Wait returns when all the work has ended.
func (b *Background) Wait() { b.all.Wait() }
