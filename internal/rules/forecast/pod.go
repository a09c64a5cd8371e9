package forecast

import (
	"math"
	"time"
)

const (
	// A peak fades to 1/e of its height in its memory. Several memories tell a pod that bursts often
	// from one that did so once.
	recentMemory   = 2 * hour
	midMemory      = 2 * day
	longMemory     = 1000 * hour
	dailyMemory    = 30 * day
	nodePeakMemory = 200 * hour
	floorMemory    = hour

	// The day is cut into slots, and a forecast looks at those from an hour back to two hours ahead.
	slots, slotsBack, slotsAhead = 48, 2, 4

	// settling is how long a new pod's use is taken for the cost of starting, and kept only as a recent peak.
	settling = 5 * minute
	// inheritedTrust is how much of the trust in a pod passes to its replacement.
	inheritedTrust = 0.75
	// trustLifetime is the gap in sampling after which a pod warms up from the beginning.
	trustLifetime = day
)

// step is what one observation means to every pod.
type step struct {
	clock, length float64
	slot          int
	// What is left of each kind of memory.
	recent, mid, long, daily, nodePeak, floor float64
}

func newStep(now time.Time, clock, length float64) step {
	left := func(memory float64) float64 { return math.Exp(-length / memory) }
	hours, minutes, _ := now.UTC().Clock()
	return step{
		clock: clock, length: length, slot: (hours*60 + minutes) * slots / (24 * 60),
		recent: left(recentMemory), mid: left(midMemory), long: left(longMemory),
		daily:    left(dailyMemory / slots), // a slot fades only during its own part of the day
		nodePeak: left(nodePeakMemory), floor: left(floorMemory),
	}
}

// pod is one pod's history. Its size is fixed.
type pod struct {
	id, workload string
	round        uint64
	arriving     bool

	request, use float64
	seen         float64 // the clock at its last sample
	lived        float64 // how long this pod has been watched
	age          float64 // the same, with the pods that it inherited from
	// trust goes from 0, when the pod counts at its request, to 1, when it counts by its history.
	trust float64

	recent, mid, long float64 // fading peaks
	floor             float64 // the lowest use lately
	// atNodePeak is the pod's part of the node's fading peak. Kept here, it leaves with the pod.
	atNodePeak float64
	daily      [slots]float64 // fading peaks by time of day
}

func newPod(u Usage, elder *pod, clock float64) *pod {
	p := &pod{seen: clock}
	if elder != nil {
		*p = *elder
		p.trust *= inheritedTrust
		p.distrust(clock)
	}
	p.id, p.workload, p.round, p.arriving, p.lived = u.ID, u.Workload, 0, true, 0
	return p
}

// distrust accounts for the time since the pod was last seen, if it is long enough to have hidden a change.
func (p *pod) distrust(clock float64) {
	if gap := clock - p.seen; gap > horizon {
		p.trust = max(p.trust-gap/trustLifetime, 0)
	}
	p.seen = clock
}

func (p *pod) observe(s *step, request, use float64) {
	// A pod's first sample says nothing of the time before it.
	if !p.arriving {
		p.lived += s.length
		p.age += s.length
		p.trust = min(p.trust+s.length/warmUp, 1)
	}
	p.distrust(s.clock)
	if request > p.request && p.age > 0 {
		p.trust *= p.request / request // what a resize adds is new
	}
	if p.id == SystemID {
		p.trust = 1 // it has no request to fall back on
	}
	p.request, p.use, p.arriving = request, use, false

	p.recent = max(use, p.recent*s.recent)
	p.atNodePeak *= s.nodePeak
	if p.age < warmUp {
		p.atNodePeak = use
	}
	if p.lived < settling {
		p.floor = use
		return
	}
	p.floor = min(use, use+(p.floor-use)*s.floor)
	p.mid = max(use, p.mid*s.mid)
	p.long = max(use, p.long*s.long)
	p.daily[s.slot] = max(use, p.daily[s.slot]*s.daily)
}

// usual is the pod's peak around this time of day.
func (p *pod) usual(slot int) (peak float64) {
	for i := slot - slotsBack; i <= slot+slotsAhead; i++ {
		if v := p.daily[(i+slots)%slots]; v > peak {
			peak = v
		}
	}
	return peak
}

// unknown is how far the pod may rise for all we know without its history: to its request or, if it is
// past that or has none, by as much again.
func (p *pod) unknown() float64 { return math.Abs(p.request - p.use) }
