package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NodeHeadroom is one node's report of what it can lend. It is named after its Node, and written by that node's agent.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=nodeheadrooms,categories=gleaner
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Lending")].reason`
// +kubebuilder:printcolumn:name="CPU",type=string,JSONPath=`.status.offered.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.status.offered.memory`
// +kubebuilder:printcolumn:name="CPU-Budget",type=string,JSONPath=`.status.cpuBudget`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.status.isolationMode`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.status.nodePool`,priority=1
// +kubebuilder:printcolumn:name="Reported",type=date,JSONPath=`.status.updateTime`
type NodeHeadroom struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// Status is the report.
	// +optional
	Status NodeHeadroomStatus `json:"status,omitzero"`
}

// NodeHeadroomList is a list of NodeHeadroom.
//
// +kubebuilder:object:root=true
type NodeHeadroomList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodeHeadroom `json:"items"`
}

// NodeHeadroomStatus is a node's report. The agent writes it on a real change, and once a minute.
type NodeHeadroomStatus struct {
	// UpdateTime is when the agent wrote the report, by the node's clock.
	// +optional
	UpdateTime metav1.Time `json:"updateTime,omitzero"`

	// Offered is the cpu and memory that the scheduler may promise to reclaimed pods here, those already placed included.
	// A resource that is left out is not offered.
	// +optional
	Offered corev1.ResourceList `json:"offered,omitempty"`

	// FirmCPU is the part of the offered cpu that the forecast peak leaves. It is all that may be promised
	// to pods that state a suppression tolerance. Absent, all of the offer is firm.
	// +optional
	FirmCPU *resource.Quantity `json:"firmCPU,omitempty"`

	// CPUBudget is the recent low of cpu.budget, the CPU that the agent holds reclaimed pods to. The scheduler goes by this one.
	// +optional
	CPUBudget *resource.Quantity `json:"cpuBudget,omitempty"`

	// OnlineRequests sums the native requests of the online pods that this report knows.
	// The scheduler takes any excess over it off the offer.
	// +optional
	OnlineRequests corev1.ResourceList `json:"onlineRequests,omitempty"`

	// MaxSuppressionToleranceRate caps every pod's suppression tolerance. Absent means no cap.
	// +optional
	MaxSuppressionToleranceRate Decimal `json:"maxSuppressionToleranceRate,omitempty"`

	// PodFormat is the newest form of reclaimed pod that the agent can limit. A pod that requests nothing needs 2.
	// +optional
	PodFormat int32 `json:"podFormat,omitempty"`

	// Services sums up the online pods, for the controller to tell whether an autoscaler could do without the node.
	// +optional
	Services *Services `json:"services,omitempty"`

	// Overuse lists the namespaces whose reclaimed pods here hold most memory beyond what they are lent. That counts towards a team's share.
	// +optional
	// +listType=atomic
	Overuse []Overuse `json:"overuse,omitempty"`

	// Runs say what the reclaimed pods that have lately ended here used. The controller sizes their workloads' next pods by them.
	// +optional
	// +listType=atomic
	Runs []Run `json:"runs,omitempty"`

	// Conditions holds Lending, which must be True for the scheduler to admit a pod,
	// and Measured, Enforcing and PolicyValid, which say what is wrong.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Protections say, for each resource, whether services are protected from reclaimed pods.
	// +optional
	// +listType=map
	// +listMapKey=resource
	Protections []Protection `json:"protections,omitempty"`

	// CPU shows how the CPU offer was reached.
	// +optional
	CPU *Terms `json:"cpu,omitempty"`

	// Memory shows how the memory offer was reached. It is absent where memory cannot be measured.
	// +optional
	Memory *Terms `json:"memory,omitempty"`

	// NodePool is the node pool whose settings the node uses, if any.
	// +optional
	NodePool string `json:"nodePool,omitempty"`

	// PolicyGeneration is the generation of the ReclaimPolicy in force here.
	// +optional
	PolicyGeneration int64 `json:"policyGeneration,omitempty"`

	// IsolationMode is where new reclaimed containers run: Pool or InPlace.
	// +optional
	IsolationMode IsolationMode `json:"isolationMode,omitempty"`

	// IsolationReason is why the mode is InPlace: Configured, if the policy asks for that; NoNRI, if the container
	// runtime offers none; RuntimeIsCRIO, since CRI-O has no statistics for a container in the pool; or Tetragon,
	// whose policies would miss such a container.
	// +optional
	IsolationReason string `json:"isolationReason,omitempty"`

	// CgroupVersion is 1 or 2.
	// +optional
	CgroupVersion int32 `json:"cgroupVersion,omitempty"`

	// CgroupDriver is systemd or cgroupfs.
	// +optional
	CgroupDriver string `json:"cgroupDriver,omitempty"`

	// AgentVersion is the version of the agent that wrote the report.
	// +optional
	AgentVersion string `json:"agentVersion,omitempty"`
}

// Services are the online pods that would have to move if the node went: all but static pods and those of DaemonSets.
type Services struct {
	// Pods is how many there are.
	Pods int32 `json:"pods"`
	// Requests sums their native requests.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitempty"`
	// OtherPods counts the other online pods, which take pod slots too.
	OtherPods int32 `json:"otherPods"`
	// Pinned says that one of them asks Karpenter not to disrupt it.
	// +optional
	Pinned bool `json:"pinned,omitempty"`
}

// Run is what one reclaimed pod used, in thousandths of what it requested.
type Run struct {
	// ID tells the run from the node's others.
	ID string `json:"id"`
	// Namespace is the pod's.
	Namespace string `json:"namespace"`
	// Workload stands for the pod's workload.
	Workload string `json:"workload"`
	// CPU is its mean use. Time in which it was held back counts as no less than it was lent.
	CPU int32 `json:"cpu"`
	// Memory is the most that it held.
	Memory int32 `json:"memory"`
	// Ending is absent for a whole run. It is Interrupted for a part of one, and Outgrown for a pod that was ended for its memory.
	// +optional
	Ending RunEnding `json:"ending,omitempty"`
}

// RunEnding says how much a Run tells of its workload.
type RunEnding string

// The endings of a Run.
const (
	RunWhole       RunEnding = ""
	RunInterrupted RunEnding = "Interrupted"
	RunOutgrown    RunEnding = "Outgrown"
)

// MaxOveruse is how many namespaces a report lists under overuse.
const MaxOveruse = 8

// Overuse is the memory that one namespace's reclaimed pods hold beyond what they are lent.
type Overuse struct {
	// Namespace is the pods'.
	Namespace string `json:"namespace"`
	// Memory is how much more they hold.
	Memory resource.Quantity `json:"memory"`
}

// The reasons for InPlace mode.
const (
	ReasonConfigured    = "Configured"
	ReasonNoNRI         = "NoNRI"
	ReasonRuntimeIsCRIO = "RuntimeIsCRIO"
	ReasonTetragon      = "Tetragon"
)

// Protection says whether services are protected from reclaimed pods' use of one resource.
type Protection struct {
	// Resource is CPU, Memory, Disk, PageCache or Network.
	Resource string `json:"resource"`
	// State is Limiting if reclaimed pods are held back, or lately were, and Ready if they would be.
	// It is Off by a setting, and Unavailable if the node cannot do it.
	State string `json:"state"`
	// Reason is the cause of any state but Ready, in one word.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message gives the figures, or the fix.
	// +optional
	Message string `json:"message,omitempty"`
	// HeldPods are the UIDs of the pods that a disk or network limit holds back.
	// +optional
	// +listType=atomic
	HeldPods []types.UID `json:"heldPods,omitempty"`
}

// The resources and the states of a Protection.
const (
	ProtectionCPU       = "CPU"
	ProtectionMemory    = "Memory"
	ProtectionDisk      = "Disk"
	ProtectionPageCache = "PageCache"
	ProtectionNetwork   = "Network"

	ProtectionReady       = "Ready"
	ProtectionLimiting    = "Limiting"
	ProtectionOff         = "Off"
	ProtectionUnavailable = "Unavailable"
)

// Terms are the steps from a node's capacity down to its offer of one resource, as of the last report.
type Terms struct {
	// Capacity is the node's capacity.
	Capacity resource.Quantity `json:"capacity"`
	// Ceiling is the most that online and reclaimed use may add up to: capacity × cpuSuppressPercent
	// or memoryEvictLowerPercent, and less where the node's reservations require it.
	Ceiling resource.Quantity `json:"ceiling"`
	// OnlineUse is what online pods and the system use now.
	OnlineUse resource.Quantity `json:"onlineUse"`
	// SystemUse is the system's part of onlineUse: its measured use, or capacity − allocatable if that is more.
	SystemUse resource.Quantity `json:"systemUse"`
	// OnlineForecast is the expected online peak over the next hour.
	OnlineForecast resource.Quantity `json:"onlineForecast"`
	// NewPods is the part of onlineForecast that is there only because some pods have not been watched for long.
	NewPods resource.Quantity `json:"newPods"`
	// Boosted is the part of onlineForecast that is held for pods with a startup boost.
	Boosted resource.Quantity `json:"boosted"`
	// KeptCache is the part of onlineForecast that is inactive page cache which cacheLendPercent does not lend.
	KeptCache resource.Quantity `json:"keptCache"`
	// Budget is what reclaimed pods may use: ceiling − onlineUse − reservedResourceForAllocate, or its floor.
	// For CPU it is what the agent has held them to, averaged over a few seconds.
	Budget resource.Quantity `json:"budget"`
	// Headroom is the same, with onlineForecast in place of onlineUse.
	Headroom resource.Quantity `json:"headroom"`
	// Oversold is the headroom after overselling.
	Oversold resource.Quantity `json:"oversold"`
	// OnlineExpected is the online CPU use that the coming hours are expected to have. It is absent for memory.
	// +optional
	OnlineExpected *resource.Quantity `json:"onlineExpected,omitempty"`
	// Stretched is acceptedSlowdown × what onlineExpected leaves, after overselling. The offer follows it in place of oversold.
	// +optional
	Stretched *resource.Quantity `json:"stretched,omitempty"`
	// Offer is what the node offers while it is Lending, and so what a dry run would offer.
	Offer resource.Quantity `json:"offer"`
	// ReclaimedRequests sums the requests of the reclaimed pods here.
	ReclaimedRequests resource.Quantity `json:"reclaimedRequests"`
	// ReclaimedUse is what they use now.
	ReclaimedUse resource.Quantity `json:"reclaimedUse"`
}

// Condition types of a NodeHeadroom. Each is True on a healthy node that lends.
const (
	// ConditionLending says whether the node takes new reclaimed pods.
	ConditionLending = "Lending"
	// ConditionMeasured says whether the agent can measure both CPU and memory.
	ConditionMeasured = "Measured"
	// ConditionEnforcing says whether the agent's limits are in force.
	ConditionEnforcing = "Enforcing"
	// ConditionPolicyValid is False while the agent refuses the policy and keeps its last good settings.
	ConditionPolicyValid = "PolicyValid"
)

// Reasons of the Lending condition. It is True only with ReasonLending.
const (
	ReasonLending        = "Lending"
	ReasonPaused         = "Paused"
	ReasonDraining       = "Draining"
	ReasonNoPolicy       = "NoPolicy"
	ReasonDisabled       = "Disabled"
	ReasonDryRun         = "DryRun"
	ReasonNotMeasured    = "NotMeasured"
	ReasonNotEnforcing   = "NotEnforcing"
	ReasonMemoryPressure = "MemoryPressure"
	ReasonIOPressure     = "IOPressure"
	ReasonRecovering     = "Recovering"
	ReasonResting        = "Resting"
)

// ReasonHeld is the reason of a protection that is Limiting because of AnnotationHeldUntil.
const ReasonHeld = "Held"

// ReasonInvalidPolicy is the reason of a False PolicyValid condition.
const ReasonInvalidPolicy = "InvalidPolicy"
