// Package placement decides whether a pod fits on a node. The scheduler, the CLI and simulations share it.
package placement

import (
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Tenant is what placement knows of a pod.
type Tenant struct {
	Lent      reclaimed.Resources // zero for an online pod
	Online    reclaimed.Resources // zero for a reclaimed pod
	Tolerance reclaimed.Rate
	Priority  int32
	// Format is the PodFormat that a node's agent must know.
	Format int32
}

// TenantOf reads a pod. A malformed tolerance counts as none stated: see reclaimed.Tolerance for the error.
func TenantOf(pod *corev1.Pod) Tenant {
	tolerance, _ := reclaimed.Tolerance(pod)
	tenant := Tenant{
		Lent:      reclaimed.Requests(pod),
		Online:    reclaimed.OnlineRequests(pod),
		Tolerance: tolerance,
		Priority:  ptr.Deref(pod.Spec.Priority, 0),
	}
	if tenant.Reclaimed() && !reclaimed.ByName(pod) {
		tenant.Format = v1alpha1.PodFormat
	}
	return tenant
}

// Reclaimed reports whether the pod runs on lent resources.
func (t Tenant) Reclaimed() bool { return t.Lent != reclaimed.Resources{} }

// strictCPU is the pod's CPU if it states a tolerance.
func (t Tenant) strictCPU() int64 {
	if t.Tolerance == reclaimed.AnyRate {
		return 0
	}
	return t.Lent.CPU
}

// Occupancy sums up the pods on one node. Start it with Vacant.
type Occupancy struct {
	Lent           reclaimed.Resources
	Online         reclaimed.Resources
	Tolerance      reclaimed.Rate // the strictest here
	StrictCPU      int64          // what is lent to the pods that state one
	LowestPriority int32          // among the reclaimed pods
	FreeSlots      int            // how many more reclaimed pods the node may take
}

// ReservedSlots is how many of a node's pod slots reclaimed pods leave free: what is stated, or else a tenth, up to 10.
func ReservedSlots(allocatablePods int, stated *int32) int {
	if stated != nil {
		return int(*stated)
	}
	return min((allocatablePods+9)/10, 10)
}

// Vacant is the occupancy of a node without pods.
func Vacant(allocatablePods, reservedPodSlots int) Occupancy {
	return Occupancy{Tolerance: reclaimed.AnyRate, LowestPriority: math.MaxInt32, FreeSlots: allocatablePods - reservedPodSlots}
}

// Add counts one more pod, online or reclaimed.
func (o *Occupancy) Add(pod Tenant) {
	o.Lent = o.Lent.Add(pod.Lent)
	o.Online = o.Online.Add(pod.Online)
	o.Tolerance = min(o.Tolerance, pod.Tolerance)
	o.StrictCPU = reclaimed.Sum(o.StrictCPU, pod.strictCPU())
	o.FreeSlots--
	if pod.Reclaimed() {
		o.LowestPriority = min(o.LowestPriority, pod.Priority)
	}
}

// Report is what placement reads of a NodeHeadroom. The zero Report is a missing one.
type Report struct {
	Time           time.Time // from which its age counts
	Unreadable     bool
	Lending        bool
	Offered        reclaimed.Resources
	StretchedCPU   int64 // the part of Offered that is not firm
	OnlineRequests reclaimed.Resources
	CPUBudget      int64
	MaxRate        reclaimed.Rate
	PodFormat      int32
	Overuse        [v1alpha1.MaxOveruse]Overuse
}

// Overuse is the memory that a namespace's pods on a node hold beyond what they are lent.
type Overuse struct {
	Namespace string
	Memory    int64
}

// ReportOf reads a NodeHeadroom, which may be nil. It dates the report by the older of updateTime and the API server's
// record of the write, so that a node whose clock runs ahead cannot keep a dead report fresh.
func ReportOf(headroom *v1alpha1.NodeHeadroom) Report {
	if headroom == nil || headroom.Status.UpdateTime.IsZero() {
		return Report{}
	}
	status := &headroom.Status
	report := Report{
		Time:           status.UpdateTime.Time,
		Lending:        meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionLending),
		Offered:        reclaimed.FromList(status.Offered),
		OnlineRequests: reclaimed.FromList(status.OnlineRequests),
		MaxRate:        reclaimed.Cap(status.MaxSuppressionToleranceRate),
		PodFormat:      status.PodFormat,
	}
	for i, entry := range status.Overuse[:min(len(status.Overuse), len(report.Overuse))] {
		report.Overuse[i] = Overuse{entry.Namespace, reclaimed.Value(entry.Memory)}
	}
	if status.CPUBudget != nil {
		report.CPUBudget = reclaimed.MilliValue(*status.CPUBudget)
	}
	if status.FirmCPU != nil {
		report.StretchedCPU = max(report.Offered.CPU-reclaimed.MilliValue(*status.FirmCPU), 0)
	}
	var written time.Time
	for _, entry := range headroom.ManagedFields {
		if entry.Subresource == "status" && entry.Time != nil && entry.Time.After(written) {
			written = entry.Time.Time
		}
	}
	if !written.IsZero() && written.Before(report.Time) {
		report.Time = written
	}
	return report
}

// Refusal says why a node does not admit a reclaimed pod.
type Refusal int

// The refusals, in the order in which they are tried.
const (
	Admitted Refusal = iota
	NoReport
	UnreadableReport
	OutdatedReport
	NotLending
	EarlierAgent
	ShortOfCPU
	ShortOfMemory
	ShortOfSlots
	PastOwnTolerance
	PastResidentTolerance
	ShortOfFirmCPU
	KeptForOthers // never from Fit: the scheduler has set the room aside
	PastQuota     // never from Fit either: see Bound
	Refusals      // how many values there are
)

// String is the fixed reason that the scheduler counts nodes by.
func (r Refusal) String() string {
	return [Refusals]string{
		Admitted:              "node(s) had room",
		NoReport:              "node(s) had no headroom report",
		UnreadableReport:      "node(s) had an unreadable headroom report",
		OutdatedReport:        "node(s) had an outdated headroom report",
		NotLending:            "node(s) were not lending",
		EarlierAgent:          "node(s) had an agent or a NodeHeadroom definition too old for this pod",
		PastQuota:             "node(s) would take the namespace past its ResourceQuota",
		ShortOfCPU:            "Insufficient " + string(v1alpha1.ResourceMilliCPU),
		ShortOfMemory:         "Insufficient " + string(v1alpha1.ResourceMemory),
		ShortOfSlots:          "node(s) had only the pod slots reserved for online pods",
		PastOwnTolerance:      "node(s) would exceed the pod's suppression tolerance",
		PastResidentTolerance: "node(s) would exceed a running pod's suppression tolerance",
		ShortOfFirmCPU:        "node(s) had too little firm CPU for a pod that states a suppression tolerance",
		KeptForOthers:         "node(s) had room that is kept for a team or a gang that is ahead in line",
	}[r]
}

// Closed returns why the node admits no reclaimed pod at all, or Admitted. A report from before freshSince is outdated.
func (r *Report) Closed(freshSince time.Time) Refusal {
	switch {
	case r.Unreadable:
		return UnreadableReport
	case r.Time.IsZero():
		return NoReport
	case r.Time.Before(freshSince):
		return OutdatedReport
	case !r.Lending:
		return NotLending
	default:
		return Admitted
	}
}

// Lendable is the offer, less the online requests that came after the report.
func (r *Report) Lendable(node *Occupancy) reclaimed.Resources {
	return r.Offered.Sub(node.Online.Sub(r.OnlineRequests))
}

// Firm is the lendable CPU that the forecast peak leaves.
func (r *Report) Firm(node *Occupancy) int64 { return max(r.Lendable(node).CPU-r.StretchedCPU, 0) }

// Verdict is the outcome of Fit.
type Verdict struct {
	Refusal Refusal
	// Shortfall is how much more the node would have to offer or, past a tolerance, how much less CPU
	// its reclaimed pods would have to request.
	Shortfall reclaimed.Resources
}

// Fit is the admission rule: whether a node with this report and occupancy takes one more reclaimed pod.
func Fit(pod *Tenant, report *Report, node *Occupancy, freshSince time.Time) Verdict {
	if refusal := report.Closed(freshSince); refusal != Admitted {
		return Verdict{Refusal: refusal}
	}
	if pod.Format > report.PodFormat {
		return Verdict{Refusal: EarlierAgent}
	}
	lendable, lent := report.Lendable(node), node.Lent.Add(pod.Lent)
	short := reclaimed.Resources{
		CPU:    shortfall(pod.Lent.CPU, lent.CPU, lendable.CPU),
		Memory: shortfall(pod.Lent.Memory, lent.Memory, lendable.Memory),
	}
	switch {
	case short.CPU > 0:
		return Verdict{Refusal: ShortOfCPU, Shortfall: short}
	case short.Memory > 0:
		return Verdict{Refusal: ShortOfMemory, Shortfall: short}
	case node.FreeSlots <= 0:
		return Verdict{Refusal: ShortOfSlots}
	}
	own := min(pod.Tolerance, report.MaxRate)
	excess := lent.CPU - min(own, node.Tolerance).Admits(report.CPUBudget)
	// Pods that state a tolerance are evicted when it is passed, so they get only firm CPU. For them the node also
	// gives up as much of the rest of its offer as they are lent.
	strict, firm := reclaimed.Sum(node.StrictCPU, pod.strictCPU()), report.Firm(node)
	unfirm := max(shortfall(pod.strictCPU(), strict, firm), shortfall(pod.Lent.CPU, lent.CPU, max(lendable.CPU-strict, firm)))
	switch {
	case unfirm > max(excess, 0):
		return Verdict{Refusal: ShortOfFirmCPU, Shortfall: reclaimed.Resources{CPU: unfirm}}
	case excess <= 0:
		return Verdict{}
	case own.Exceeded(lent.CPU, report.CPUBudget):
		return Verdict{Refusal: PastOwnTolerance, Shortfall: reclaimed.Resources{CPU: excess}}
	default:
		return Verdict{Refusal: PastResidentTolerance, Shortfall: reclaimed.Resources{CPU: excess}}
	}
}

// shortfall is zero for a resource that the pod does not request, and never zero for a total too large to count.
func shortfall(request, total, lendable int64) int64 {
	if request == 0 {
		return 0
	}
	return max(total-min(lendable, reclaimed.Saturated-1), 0)
}

// Fullness is what nodes are ranked by, from 0 to 1. Memory has the weight that cpuShare leaves.
func Fullness(requested, available reclaimed.Resources, cpuShare float64) float64 {
	part := func(requested, available int64) float64 {
		if requested >= available {
			return 1
		}
		return float64(requested) / float64(available)
	}
	return cpuShare*part(requested.CPU, available.CPU) + (1-cpuShare)*part(requested.Memory, available.Memory)
}
