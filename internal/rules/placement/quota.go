package placement

import (
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// quotaMemory is the time constant. A queue admits work for minutes at least, so a dip of seconds is no reason to stop.
	quotaMemory = 2 * time.Minute
	// quotaStep is the least change that is worth a write.
	quotaStep = 0.02
)

// Quota follows the cluster's offer smoothly, for a queue in front of the scheduler.
type Quota struct {
	Published   reclaimed.Resources
	cpu, memory float64
	at          time.Time
}

// Follow takes in the present offer. A quota that has offered nothing so far starts from it.
func (q Quota) Follow(offered reclaimed.Resources, now time.Time) Quota {
	weight := 1.0
	if q.Published != (reclaimed.Resources{}) {
		weight -= math.Exp(-float64(now.Sub(q.at)) / float64(quotaMemory))
	}
	follow := func(mean *float64, published *int64, offered int64) {
		*mean += weight * (float64(offered) - *mean)
		if math.Abs(*mean-float64(*published)) > quotaStep*float64(*published) {
			*published = reclaimed.Scale(1, *mean)
		}
	}
	follow(&q.cpu, &q.Published.CPU, offered.CPU)
	follow(&q.memory, &q.Published.Memory, offered.Memory)
	q.at = now
	return q
}
