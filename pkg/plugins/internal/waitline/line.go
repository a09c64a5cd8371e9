package waitline

import (
	"cmp"
	"iter"
	"slices"

	"gleaner.dev/gleaner/internal/rules/placement"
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

// job is the waiters of one shape that are still to be served, and the turn of the first.
type job struct {
	waiters []*waiter
	turn    placement.Turn
}

// fitting yields the eligible waiters in turn. It gives up on a shape the first time that fits refuses it.
func (l line) fitting(fits func(Shape) bool, eligible func(*waiter) bool, turn func(*waiter) placement.Turn) iter.Seq[*waiter] {
	from := func(waiters []*waiter) *job {
		if first := slices.IndexFunc(waiters, eligible); first >= 0 {
			return &job{waiters[first:], turn(waiters[first])}
		}
		return &job{}
	}
	return func(yield func(*waiter) bool) {
		var jobs []*job
		for shape, alike := range l {
			if fits(shape) {
				jobs = append(jobs, from(alike))
			}
		}
		for {
			if jobs = slices.DeleteFunc(jobs, func(j *job) bool { return len(j.waiters) == 0 }); len(jobs) == 0 {
				return
			}
			next := slices.MinFunc(jobs, func(a, b *job) int {
				return cmp.Or(a.turn.Compare(b.turn), cmp.Compare(a.waiters[0].pod.UID, b.waiters[0].pod.UID))
			})
			served := next.turn.Team
			if !yield(next.waiters[0]) {
				return
			}
			*next = *from(next.waiters[1:])
			for _, j := range jobs {
				switch {
				case len(j.waiters) == 0 || !fits(j.waiters[0].Shape):
					j.waiters = nil
				case j.turn.Team == served: // its share has grown
					j.turn = turn(j.waiters[0])
				}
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
