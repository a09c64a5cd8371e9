package v1alpha1

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Settings tune one node's lending. An absent field is inherited: a node pool's from spec.settings,
// and that from the built-in defaults.
type Settings struct {
	// EnableReclaim lets the node offer resources. When false the offer is zero, and reclaimed pods
	// that already run are still suppressed and evicted as usual. Default false.
	// +optional
	EnableReclaim *bool `json:"enableReclaim,omitempty"`

	// DryRun reports what would be offered, and offers nothing. Reclaimed pods that already run are still
	// limited and evicted as usual. Default false.
	// +optional
	DryRun *bool `json:"dryRun,omitempty"`

	// IsolationMode says where reclaimed containers run. Pool is an idle-priority cgroup of Gleaner's own, and
	// needs NRI: without it the node lends nothing. InPlace is the kubelet's cgroups. Auto, the default,
	// is Pool where it can be had, and InPlace elsewhere and under CRI-O.
	// +optional
	IsolationMode IsolationMode `json:"isolationMode,omitempty"`

	// VictimOrder ranks reclaimed pods from most to least important; victims come from the end.
	// Name always breaks the last tie. Default [Priority, CPURequest, StartTime, Name].
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=5
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a == b))",message="must not repeat a key"
	VictimOrder []VictimKey `json:"victimOrder,omitempty"`

	// ReservedResourceForAllocate is kept back for online use. It lowers the budget and the offer.
	// +optional
	ReservedResourceForAllocate Amounts `json:"reservedResourceForAllocate,omitempty"`

	// MinReclaimedResourceForAllocate is a floor under both the budget and the offer.
	// +optional
	MinReclaimedResourceForAllocate Amounts `json:"minReclaimedResourceForAllocate,omitempty"`

	// ReservedResourceForReport lowers the offer only.
	// +optional
	ReservedResourceForReport Amounts `json:"reservedResourceForReport,omitempty"`

	// MinReclaimedResourceForReport is a floor under the offer only.
	// +optional
	MinReclaimedResourceForReport Amounts `json:"minReclaimedResourceForReport,omitempty"`

	// CPUHeadroom tunes the CPU offer.
	// +optional
	CPUHeadroom CPUHeadroom `json:"cpuHeadroom,omitzero"`

	// MemoryHeadroom tunes the memory offer.
	// +optional
	MemoryHeadroom MemoryHeadroom `json:"memoryHeadroom,omitzero"`

	// Thresholds say when reclaimed pods are suppressed and evicted.
	// +optional
	Thresholds Thresholds `json:"thresholds,omitzero"`

	// Protect turns the protections beyond CPU and memory on and off.
	// +optional
	Protect Protect `json:"protect,omitzero"`

	// NetworkBandwidth is what the node's uplink carries each way, in bits a second, such as 10G.
	// It replaces a cloud's label and the interface's speed. If the link turns out slower, the agent goes by what it measures.
	// +optional
	NetworkBandwidth *resource.Quantity `json:"networkBandwidth,omitempty"`
}

// Protect turns the protections beyond CPU and memory on and off.
type Protect struct {
	// Disk keeps reclaimed pods from filling a disk that online pods use. Default true.
	// +optional
	Disk *bool `json:"disk,omitempty"`

	// PageCache bounds reclaimed pods' page cache, so that online pods keep theirs. Default true.
	// +optional
	PageCache *bool `json:"pageCache,omitempty"`

	// Network holds reclaimed pods to the bandwidth that online traffic leaves. Default true.
	// +optional
	Network *bool `json:"network,omitempty"`
}

// CPUHeadroom tunes the CPU offer.
type CPUHeadroom struct {
	// AcceptedSlowdown is how many times longer reclaimed pods may be expected to take, so that more CPU is offered.
	// Default "1.1".
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) >= 1.0",message="must be at least 1"
	AcceptedSlowdown Decimal `json:"acceptedSlowdown,omitempty"`

	// RiskPercent is the accepted chance that the next hour's online peak beats the forecast. Default "1".
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) > 0.0 && double(self) < 100.0",message="must be above 0 and below 100"
	RiskPercent Decimal `json:"riskPercent,omitempty"`

	// MaxCapacityPercent caps the offer at this share of the node's capacity. Default 100.
	// +optional
	MaxCapacityPercent *Percent `json:"maxCapacityPercent,omitempty"`

	// Oversell offers more while unthrottled reclaimed pods use little of their requests.
	// +optional
	Oversell Oversell `json:"oversell,omitzero"`
}

// Oversell offers more CPU while unthrottled reclaimed pods use little of their requests.
type Oversell struct {
	// TargetUtilizationPercent is the share of their requests below which reclaimed pods count as using little.
	// The headroom is multiplied by this target divided by their utilization. Default 60.
	// +optional
	TargetUtilizationPercent *Percent `json:"targetUtilizationPercent,omitempty"`

	// MaxRate caps the factor by which CPU is oversold. The default, "1", never oversells.
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) >= 1.0",message="must be at least 1"
	MaxRate Decimal `json:"maxRate,omitempty"`
}

// MemoryHeadroom tunes the memory offer. Memory is never oversold.
type MemoryHeadroom struct {
	// RiskPercent is the accepted chance that the next hour's online peak beats the forecast. Default "0.1".
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) > 0.0 && double(self) < 100.0",message="must be above 0 and below 100"
	RiskPercent Decimal `json:"riskPercent,omitempty"`

	// MaxCapacityPercent caps the offer at this share of the node's capacity. Default 100.
	// +optional
	MaxCapacityPercent *Percent `json:"maxCapacityPercent,omitempty"`

	// CacheLendPercent is how much of online pods' inactive page cache the offer counts as free. Default 50.
	// +optional
	CacheLendPercent *Percent `json:"cacheLendPercent,omitempty"`

	// MaxLimitRatio caps a reclaimed pod's memory limit at this multiple of its request. By default there is no cap.
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) >= 1.0",message="must be at least 1"
	MaxLimitRatio Decimal `json:"maxLimitRatio,omitempty"`
}

// Thresholds say when reclaimed pods are suppressed and evicted. Percentages are of the node's capacity.
//
// +kubebuilder:validation:XValidation:rule="!has(self.memoryEvictPercent) || !has(self.memoryEvictLowerPercent) || self.memoryEvictLowerPercent < self.memoryEvictPercent",message="must be below memoryEvictPercent",fieldPath=".memoryEvictLowerPercent"
type Thresholds struct {
	// CPUSuppressPercent is the node CPU use that reclaimed pods may fill up to. Default 90.
	// +optional
	CPUSuppressPercent *Percent `json:"cpuSuppressPercent,omitempty"`

	// NetworkSuppressPercent is the share of the uplink's bandwidth that reclaimed pods may fill up to. Default 85.
	// +optional
	NetworkSuppressPercent *Percent `json:"networkSuppressPercent,omitempty"`

	// MemoryEvictPercent is the node working set above which reclaimed pods are evicted. Default 90.
	// +optional
	MemoryEvictPercent *Percent `json:"memoryEvictPercent,omitempty"`

	// MemoryEvictLowerPercent is where eviction stops, and the most that the offer fills a node to.
	// Default 5 below memoryEvictPercent.
	// +optional
	MemoryEvictLowerPercent *Percent `json:"memoryEvictLowerPercent,omitempty"`

	// MaxSuppressionToleranceRate caps every pod's suppression tolerance. The suppression rate is
	// the node's reclaimed CPU requests divided by its CPU budget. Default "5".
	// +optional
	// +kubebuilder:validation:XValidation:rule="double(self) >= 1.0",message="must be at least 1"
	MaxSuppressionToleranceRate Decimal `json:"maxSuppressionToleranceRate,omitempty"`

	// MinSuppressionToleranceDuration is how long the rate must stay above a pod's tolerance before
	// the pod is evicted. Default 5m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration that is not negative, such as 5m"
	MinSuppressionToleranceDuration *metav1.Duration `json:"minSuppressionToleranceDuration,omitempty"`
}

// IsolationMode says where reclaimed containers run.
//
// +kubebuilder:validation:Enum=Auto;Pool;InPlace
type IsolationMode string

// The isolation modes.
const (
	IsolationAuto    IsolationMode = "Auto"
	IsolationPool    IsolationMode = "Pool"
	IsolationInPlace IsolationMode = "InPlace"
)

// VictimKey is one comparator of the victim order.
//
// +kubebuilder:validation:Enum=Priority;CPURequest;MemoryRequest;StartTime;Name
// +kubebuilder:validation:MaxLength=16
type VictimKey string

// The comparators. Each comment says which pod is the more important.
const (
	VictimByPriority      VictimKey = "Priority"      // the higher
	VictimByCPURequest    VictimKey = "CPURequest"    // the smaller
	VictimByMemoryRequest VictimKey = "MemoryRequest" // the smaller
	VictimByStartTime     VictimKey = "StartTime"     // the older; pods that have not started tie, last
	VictimByName          VictimKey = "Name"          // the greater namespace/name
)

// Amounts holds quantities of cpu and memory.
//
// +kubebuilder:validation:MaxProperties=8
// +kubebuilder:validation:XValidation:rule="self.all(name, name == 'cpu' || name == 'memory')",message="only cpu and memory may be listed"
// +kubebuilder:validation:XValidation:rule="self.all(name, type(self[name]) == int ? self[name] >= 0 : !self[name].startsWith('-'))",message="must not be negative"
type Amounts map[corev1.ResourceName]resource.Quantity

// Percent is a whole number from 0 to 100.
//
// +kubebuilder:validation:Minimum=0
// +kubebuilder:validation:Maximum=100
type Percent int32

// Decimal is a number written as a string, such as "1.5".
//
// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?$`
// +kubebuilder:validation:MaxLength=24
type Decimal string

// Float returns the number, or 0 if it is absent or malformed.
func (d Decimal) Float() float64 {
	value, err := strconv.ParseFloat(string(d), 64)
	if err != nil {
		return 0
	}
	return value
}
