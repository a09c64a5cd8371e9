package waitline

import (
	"cmp"
	"iter"
	"slices"
)

// line holds the waiters by shape, the most deserving of each first. A backlog is mostly a few jobs, so a node's room
// is weighed once for each job that it cannot help, and not once for each pod.
type line map[Shape][]*waiter

func (l line) add(entry *waiter) {
	place, _ := slices.BinarySearchFunc(l[entry.Shape], entry, compareWaiters)
	l[entry.Shape] = slices.Insert(l[entry.Shape], place, entry)
}

func (l line) remove(entry *waiter) {
	place, _ := slices.BinarySearchFunc(l[entry.Shape], entry, compareWaiters)
	if l[entry.Shape] = slices.Delete(l[entry.Shape], place, place+1); len(l[entry.Shape]) == 0 {
		delete(l, entry.Shape)
	}
}

// fitting yields the waiters, the most deserving first. It gives up on a shape the first time that fits refuses it.
func (l line) fitting(fits func(Shape) bool) iter.Seq[*waiter] {
	byFirst := func(a, b []*waiter) int { return compareWaiters(a[0], b[0]) }
	return func(yield func(*waiter) bool) {
		var jobs [][]*waiter
		for kind, alike := range l {
			if fits(kind) {
				jobs = append(jobs, alike)
			}
		}
		slices.SortFunc(jobs, byFirst)
		for len(jobs) > 0 {
			entry, rest := jobs[0][0], jobs[0][1:]
			if jobs = jobs[1:]; !fits(entry.Shape) {
				continue
			}
			if !yield(entry) {
				return
			}
			if len(rest) > 0 {
				place, _ := slices.BinarySearchFunc(jobs, rest, byFirst)
				jobs = slices.Insert(jobs, place, rest)
			}
		}
	}
}

func compareWaiters(a, b *waiter) int {
	return cmp.Or(
		cmp.Compare(b.Tenant.Priority, a.Tenant.Priority),
		a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time),
		cmp.Compare(a.pod.UID, b.pod.UID),
	)
}
