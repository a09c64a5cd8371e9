package v1alpha1

import corev1 "k8s.io/api/core/v1"

// The names of the lent resources, in a ResourceQuota and in a pod that requests them by name.
const (
	// ResourceMilliCPU is lent CPU, in whole millicores.
	ResourceMilliCPU corev1.ResourceName = "gleaner.dev/millicpu"
	// ResourceMemory is lent memory, in bytes.
	ResourceMemory corev1.ResourceName = "gleaner.dev/memory"
)

const (
	// PolicyName is the name of the one ReclaimPolicy.
	PolicyName = "default"
	// SchedulerName is the shipped scheduler profile. A pod opts in by naming it.
	SchedulerName = "gleaner"
)

// Pod labels.
const (
	// LabelClass set to ClassOnline skips the conversion. ClassReclaimed converts a Spark driver or a Ray head too.
	LabelClass     = "gleaner.dev/class"
	ClassOnline    = "online"
	ClassReclaimed = "reclaimed"

	// LabelReclaimed is set to "true" at admission. A pod that has it, and no native requests, is reclaimed.
	LabelReclaimed = "gleaner.dev/reclaimed"

	// LabelAdoptedBy names the rule of the ReclaimPolicy that has made the pod a reclaimed one.
	LabelAdoptedBy = "gleaner.dev/adopted-by"

	// LabelWorkload names the pods of a namespace that are alike in what they use.
	LabelWorkload = "gleaner.dev/workload"

	// LabelFellBack is set to "true" on an ordinary pod that replaces a reclaimed one which waited past its deadline.
	LabelFellBack = "gleaner.dev/fell-back"
)

// Pod annotations.
const (
	// AnnotationLent is the cpu and memory that are lent to the whole pod, as JSON. Admission writes it.
	AnnotationLent = "gleaner.dev/lent"
	// AnnotationSize set to SizeAsRequested has the pod lent what it requests, whatever its workload has used.
	AnnotationSize  = "gleaner.dev/size"
	SizeAsRequested = "as-requested"
	// AnnotationSizedFrom names the pod's workload, and says from how many of its runs AnnotationLent was worked out.
	AnnotationSizedFrom = "gleaner.dev/sized-from"
	// AnnotationWarnings has admission's warnings about a pod that has an owner, one on each line.
	AnnotationWarnings = "gleaner.dev/warnings"
	// AnnotationOriginalResources records each container's CPU and memory before Gleaner changed them.
	AnnotationOriginalResources = "gleaner.dev/original-resources"
	// AnnotationSuppressionTolerance is the highest suppression rate that a reclaimed pod accepts, at least 1.
	AnnotationSuppressionTolerance = "gleaner.dev/suppression-tolerance"

	// AnnotationFallbackAfter is how long a reclaimed pod may wait for a node before an ordinary pod replaces it: "30m".
	AnnotationFallbackAfter = "gleaner.dev/fallback-after"

	// AnnotationUnconfined is set at admission on a pod that opted in but runs as an ordinary one, because it could
	// escape its limits. It gives the cause.
	AnnotationUnconfined = "gleaner.dev/unconfined"

	// AnnotationStartupBoost asks for more CPU while an online pod starts: "3x", "+2" or "+1500m".
	AnnotationStartupBoost = "gleaner.dev/startup-boost"
	// AnnotationStartupBoostDuration is how long the boost lasts after the pod is Ready.
	AnnotationStartupBoostDuration = "gleaner.dev/startup-boost-duration"
	// AnnotationStartupBoostTimeout is when the boost ends regardless, counted from the pod's start on its node.
	AnnotationStartupBoostTimeout = "gleaner.dev/startup-boost-timeout"
	// AnnotationStartupBoostContainers lists the containers to boost, separated by commas.
	AnnotationStartupBoostContainers = "gleaner.dev/startup-boost-containers"
	// AnnotationStartupBoostMode set to "LimitOnly" leaves requests alone.
	AnnotationStartupBoostMode = "gleaner.dev/startup-boost-mode"
)

// A Namespace's marks.
const (
	// LabelTeam names the namespace's team. Without it, the team has the namespace's name.
	LabelTeam = "gleaner.dev/team"
	// AnnotationShareWeight is the team's weight, 1 by default.
	AnnotationShareWeight = "gleaner.dev/share-weight"
)

// AnnotationHeldUntil on a Node holds its reclaimed pods to a tenth of their budgets until an RFC 3339 time,
// which is at most 30 minutes ahead.
const AnnotationHeldUntil = "gleaner.dev/held-until"

// AnnotationPaused set to "true" on a Node stops new reclaimed pods from coming to it.
const AnnotationPaused = "gleaner.dev/paused"

// AnnotationDraining set to "true" on a Node or on the ReclaimPolicy stops new reclaimed pods from coming, as a pause does.
// On a Namespace, it has new pods there run as ordinary ones. A drain sets it before it evicts, and only a resume removes it.
const AnnotationDraining = "gleaner.dev/draining"

// AnnotationResting on a NodeHeadroom says why the node is to take no new reclaimed pods, so that Karpenter can remove one.
// The controller writes it, and the node's agent follows it.
const AnnotationResting = "gleaner.dev/resting"

// PodFormat is that of a reclaimed pod which requests nothing and has AnnotationLent. Components before v0.2.0
// would take such a pod for an ordinary one.
const PodFormat = 2

// PodOutgrown is the condition of a pod that is evicted because of its own use of memory. Its Job counts that as a failure.
const PodOutgrown corev1.PodConditionType = "gleaner.dev/Outgrown"

// The shipped priority classes. All are below -10, so that node autoscalers add no nodes for them.
const (
	PriorityClassReclaimed     = "gleaner-reclaimed"
	PriorityClassReclaimedHigh = "gleaner-reclaimed-high"
	PriorityClassReclaimedLow  = "gleaner-reclaimed-low"
)

// ReasonWaitingForHeadroom is that of a waiting reclaimed pod's PodScheduled condition. Autoscalers act only on Unschedulable.
const ReasonWaitingForHeadroom = "WaitingForHeadroom"

// MetricOthers stands, in a metric's label, for the teams or workloads that are too many to name. None can have this name.
const MetricOthers = "(other)"

// Reasons of the events that the agent leaves on a pod.
const (
	// EventEvictedForMemory means that the node's memory use passed memoryEvictPercent, or that the pod was found above its limit.
	EventEvictedForMemory = "EvictedForMemory"
	// EventEvictedForSuppression means that the pod was squeezed past its tolerance for too long.
	EventEvictedForSuppression = "EvictedForSuppression"
	// EventKilledForMemory means that the agent killed the pod's processes because eviction was too slow.
	EventKilledForMemory = "KilledForMemory"
	// EventSuppressed means that the pod has had well under the CPU that it is lent for minutes.
	EventSuppressed = "Suppressed"
	// EventEvictionRefused means that the API server, or a disruption budget, refused an eviction.
	EventEvictionRefused = "EvictionRefused"
	// EventInvalidAnnotation means that the agent cannot read one of the pod's annotations.
	EventInvalidAnnotation = "InvalidAnnotation"
)
