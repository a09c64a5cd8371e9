package trace

import (
	"errors"
	"time"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

var errNotMeasured = errors.New("the trace has no usage for this node at this time")

// Observe stands in for the agent's sensing: it shows the lender one step of this node, and returns the sample to decide on.
func (n Node) Observe(lender *lending.Lender, now time.Time, pods []Pod) lending.Sample {
	sample := lending.Sample{Capacity: reclaimed.Resources(n.Capacity), Allocatable: reclaimed.Resources(n.Capacity)}
	if len(pods) == 0 {
		sample.CPUError, sample.MemoryError = errNotMeasured, errNotMeasured
	}
	online := make([]lending.OnlinePod, 0, len(pods))
	for _, pod := range pods {
		if use := reclaimed.Resources(pod.Use); pod.Name == forecast.SystemID {
			sample.SystemUse = use
		} else {
			sample.OnlinePodsUse = sample.OnlinePodsUse.Add(use)
			online = append(online, lending.OnlinePod{UID: pod.Name, Workload: pod.Workload, Requests: reclaimed.Resources(pod.Request), Use: use})
		}
	}
	lender.Observe(now, &sample, online)
	return sample
}
