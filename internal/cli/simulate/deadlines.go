package simulate

import (
	"container/heap"
	"math"

	"k8s.io/apimachinery/pkg/types"
)

type deadline struct {
	at  float64
	pod types.UID
}

// deadlines is a heap, the earliest first. A pod that has started stays in it until its time.
type deadlines []deadline

func (d *deadlines) Len() int           { return len(*d) }
func (d *deadlines) Less(i, j int) bool { return (*d)[i].at < (*d)[j].at }
func (d *deadlines) Swap(i, j int)      { (*d)[i], (*d)[j] = (*d)[j], (*d)[i] }

func (d *deadlines) Push(one any) {
	added, _ := one.(deadline)
	*d = append(*d, added)
}

func (d *deadlines) Pop() any {
	last := (*d)[len(*d)-1]
	*d = (*d)[:len(*d)-1]
	return last
}

// expire has the pods that are past their deadlines fall back, and returns when the next will be.
func (c *Cluster) expire() float64 {
	for len(c.deadlines) > 0 {
		first := c.deadlines[0]
		_, waits := c.waiting[first.pod]
		if waits && first.at > c.clock {
			return first.at
		}
		heap.Pop(&c.deadlines)
		if waits {
			c.line.RemovePod(first.pod, c.now())
			p := c.dequeue(first.pod)
			c.fallBack(&p.waiter)
		}
	}
	return math.Inf(1)
}

func (c *Cluster) overdue(w *waiter) bool {
	limit := c.jobs[w.job].Deadline.Seconds()
	return limit > 0 && c.clock >= w.since+limit
}

func (c *Cluster) fallBack(w *waiter) {
	job := &c.jobs[w.job]
	c.fates[w.job].FellBack += w.copies
	c.count(job, func(t *tally) {
		if t.fellBack += int(w.copies); !w.evicted {
			t.waits.Add(job.Deadline.Seconds(), float64(w.copies))
		}
	})
}
