package forecast

import (
	"math"
	"slices"
	"time"
)

const (
	// Horizon is how far ahead Peak looks.
	Horizon = time.Hour
	// WarmUp is how long a new pod counts at some or all of its request.
	WarmUp = time.Hour
	// SystemID is the ID of the entry for everything outside pods.
	SystemID = "system"
)

// Inside the package, times are seconds.
const (
	minute = 60.0
	hour   = float64(time.Hour / time.Second)
	day    = 24 * hour

	horizon = float64(Horizon / time.Second)
	warmUp  = float64(WarmUp / time.Second)
	// maxStep is the most that one observation counts for, so that a gap neither earns trust nor wears history away.
	maxStep = 15 * minute
	// maxDeparted is how many pods that have left are kept for their replacements.
	maxDeparted = 128
)

// Usage is one pod's state for one resource, in millicores or bytes.
type Usage struct {
	ID       string // the pod's UID, or SystemID
	Workload string // the pod's owner, or ""
	Request  int64
	Use      int64
	// Starting marks a startup boost: the pod counts at max(Request, Use) and leaves no history.
	// Its spike would otherwise shrink the offer for weeks after one rollout.
	Starting bool
}

// History is what is known of one resource on one node. It is not safe for concurrent use.
type History struct {
	lastMilli int64   // the wall clock at the last observation
	clock     float64 // time since the first one; it never goes back
	// burstiness is the square of how far, for their size, this node's pods have lately risen above their use.
	burstiness float64

	pods, departed []*pod // departed is oldest first
	byID           map[string]*pod
	round          uint64 // counts observations, to tell which pods were in this one

	outlook     outlook
	calibration calibration
}

// NewHistory returns the history of a node that has never been observed.
func NewHistory() *History { return &History{byID: map[string]*pod{}} }

// Observe records the complete set of online pods. It keeps no reference to the slice.
func (h *History) Observe(now time.Time, capacity int64, usage []Usage) {
	step := h.advance(now)
	pods := make([]*pod, 0, len(usage))
	var sum totals
	for _, u := range usage {
		request, use := float64(max(u.Request, 0)), float64(max(u.Use, 0))
		p := h.byID[u.ID]
		if p == nil && !u.Starting {
			p = h.admit(u)
			h.byID[u.ID] = p
		}
		first := p != nil && p.round != h.round
		if first {
			p.round = h.round
			pods = append(pods, p)
		}
		if u.Starting || !first {
			sum.addStarting(request, use)
			continue
		}
		p.observe(&step, request, use)
		sum.add(p, step.slot)
	}
	h.retire(pods)

	if sum.use >= sum.atNodePeak {
		for _, p := range pods {
			p.atNodePeak = p.use
		}
	}
	h.burstiness = max(h.burstiness*math.Exp(-step.length/burstinessMemory), sum.burstiness(float64(capacity)))
	h.outlook = sum.outlook(h.burstiness, float64(capacity))
	h.calibration.observe(h.clock, step.length, &sum, &h.outlook.margin)
}

// advance moves the clock. A step back takes no time, and a step forward is a gap like any other.
func (h *History) advance(now time.Time) step {
	var elapsed float64
	if len(h.pods) > 0 || h.clock > 0 {
		elapsed = max(float64(now.UnixMilli())-float64(h.lastMilli), 0) / 1000
	}
	h.lastMilli = now.UnixMilli()
	h.clock += elapsed
	h.round++
	return newStep(now, h.clock, min(elapsed, maxStep))
}

// admit starts a pod's history, from the longest in its workload if there is one.
func (h *History) admit(u Usage) *pod {
	if i := slices.IndexFunc(h.departed, func(p *pod) bool { return p.id == u.ID }); i >= 0 {
		p := h.departed[i] // it was only missing from some samples
		h.departed = slices.Delete(h.departed, i, i+1)
		return p
	}
	var elder *pod
	for _, group := range [][]*pod{h.departed, h.pods} {
		for _, p := range group {
			if u.Workload != "" && p.workload == u.Workload && (elder == nil || p.age >= elder.age) {
				elder = p
			}
		}
	}
	return newPod(u, elder, h.clock)
}

// retire makes present the node's pods, and keeps the latest of those that left.
func (h *History) retire(present []*pod) {
	for _, p := range h.pods {
		if p.round != h.round {
			delete(h.byID, p.id)
			h.departed = append(h.departed, p)
		}
	}
	h.departed = slices.Delete(h.departed, 0, max(len(h.departed)-maxDeparted, 0))
	h.pods = present
}

// Peak is the use that the next hour beats with a chance of riskPercent. It is never below present use,
// and a higher risk never gives more.
func (h *History) Peak(riskPercent float64) int64 {
	peak := h.outlook.peak(h.calibration.caution(riskPercent))
	h.calibration.told(peak)
	return amount(peak)
}

// Expected is the mean use to plan for over the coming hours. It is never below present use.
func (h *History) Expected() int64 {
	// A mean rises much less than a peak does. Some margin is needed, because reclaimed pods are placed when use is low
	// and stay while it rises. The share is a round figure that was checked by replaying jobs, and is not fitted.
	const shareOfMargin = 0.2
	o := &h.outlook
	return amount(min(o.use+o.unproven+shareOfMargin*o.at(0), o.limit))
}

// Unproven is the part of Peak(riskPercent) that is there only because pods are new or starting.
func (h *History) Unproven(riskPercent float64) int64 {
	caution, proven := h.calibration.caution(riskPercent), h.outlook
	proven.unproven, proven.doubt = 0, 0
	return amount(h.outlook.peak(caution)) - amount(proven.peak(caution))
}

// Misses counts the five-minute periods in which Peak gave an answer that the next hour beat. It is not stored.
func (h *History) Misses() uint64 { return h.calibration.misses }

// amount rounds up, and saturates.
func amount(v float64) int64 {
	if v >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(math.Ceil(v))
}
