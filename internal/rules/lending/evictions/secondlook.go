package evictions

import (
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// secondLook is how long cache that has turned active waits to count against the marks, or up to twice that.
// Cache that stays active must count, because the kubelet counts it too and would otherwise choose the victims.
const secondLook = time.Second

// relabelled measures the page cache that has lately gone from inactive to active. That raises a working set and takes no
// free memory. The multi-generational LRU does it to gigabytes at a time, and undoes it when it next ages them.
type relabelled struct {
	leastActive, mostInactive smooth.Lowest
}

func (r *relabelled) add(now time.Time, active, inactive int64) int64 {
	rise := active - r.leastActive.Add(now, active, secondLook)
	fall := -r.mostInactive.Add(now, -inactive, secondLook) - inactive
	return min(rise, fall)
}

// FirmMemory is the online memory use that is grounds for ending a pod.
type FirmMemory struct {
	system, pods relabelled
}

// Of returns online use without the cache that is still in doubt, and the marks to hold it against. Any other growth counts at once.
func (f *FirmMemory) Of(now time.Time, s lending.Sample, thresholds *v1alpha1.Thresholds) (online int64, marks Marks) {
	s.SystemUse.Memory = max(s.SystemUse.Memory-f.system.add(now, s.SystemActiveCache, s.SystemCache), 0)
	s.OnlinePodsUse.Memory = max(s.OnlinePodsUse.Memory-f.pods.add(now, s.OnlineActiveCache, s.OnlineCache), 0)
	return reclaimed.Sum(lending.System(s.SystemUse, s.Capacity, s.Allocatable).Memory, s.OnlinePodsUse.Memory), NewMarks(&s, thresholds)
}
