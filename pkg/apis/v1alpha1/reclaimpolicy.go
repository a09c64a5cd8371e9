package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ReclaimPolicy says how much of each node may be lent to reclaimed pods, and when it is taken back.
// There is one, named "default". Without it the agents lend nothing.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=gleaner
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="the one ReclaimPolicy must be named default"
// +kubebuilder:printcolumn:name="Reclaim",type=boolean,JSONPath=`.spec.settings.enableReclaim`
// +kubebuilder:printcolumn:name="Dry-Run",type=boolean,JSONPath=`.spec.settings.dryRun`
// +kubebuilder:printcolumn:name="Paused",type=boolean,JSONPath=`.spec.paused`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Up-To-Date",type=integer,JSONPath=`.status.updatedNodes`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ReclaimPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// Spec holds the switches, the cluster's settings and the node pools that differ from them.
	// +optional
	Spec ReclaimPolicySpec `json:"spec"`
	// Status shows how the policy has reached the nodes.
	// +optional
	Status ReclaimPolicyStatus `json:"status,omitzero"`
}

// ReclaimPolicyList is a list of ReclaimPolicy.
//
// +kubebuilder:object:root=true
type ReclaimPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ReclaimPolicy `json:"items"`
}

// ReclaimPolicySpec is what the operator asks for.
type ReclaimPolicySpec struct {
	// Paused stops new reclaimed pods from coming to any node, and no node pool overrides it. Those that
	// already run are still limited and evicted as usual.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// Admission says what becomes of new pods that opt in. Convert, the default, makes them reclaimed pods.
	// Passthrough sends them, unconverted, to the default scheduler.
	// +optional
	Admission AdmissionMode `json:"admission,omitempty"`

	// AllowUnconfined converts even pods that can escape their limits, such as privileged ones and those on the
	// host's network. By default they run as ordinary pods.
	// +optional
	AllowUnconfined bool `json:"allowUnconfined,omitempty"`

	// NamespaceSelector picks the namespaces that may run reclaimed pods. Absent or empty means all.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Adopt has pods that did not opt in run on lent resources. The first rule that matches a pod decides.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Adopt []AdoptionRule `json:"adopt,omitempty"`

	// Sizing says how much a pod is lent. ByUse, the default, goes by what its workload has used. AsRequested goes by its requests.
	// +optional
	Sizing SizingMode `json:"sizing,omitempty"`

	// Settings apply to every node, over the built-in defaults.
	// +optional
	Settings Settings `json:"settings,omitzero"`

	// NodePools override settings on some nodes. Of several that match, the highest priority wins, then the first.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	NodePools []NodePool `json:"nodePools,omitempty"`
}

// AdmissionMode says what becomes of new pods that opt in.
//
// +kubebuilder:validation:Enum=Convert;Passthrough
type AdmissionMode string

// The admission modes.
const (
	AdmissionConvert     AdmissionMode = "Convert"
	AdmissionPassthrough AdmissionMode = "Passthrough"
)

// SizingMode says how much a pod is lent.
//
// +kubebuilder:validation:Enum=ByUse;AsRequested
type SizingMode string

// The sizing modes.
const (
	SizingByUse       SizingMode = "ByUse"
	SizingAsRequested SizingMode = "AsRequested"
)

// AdoptionRule picks workloads whose new pods become reclaimed ones, where that is safe.
type AdoptionRule struct {
	// Name is the value of an adopted pod's label gleaner.dev/adopted-by.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// NamespaceSelector picks the namespaces. It is required, and an empty one means all.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`

	// PodSelector picks pods by their labels. Absent or empty means all.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`

	// OwnerKinds are those of a pod's owner, or of the CronJob or Deployment above that. None names pods without an owner. Default [Job].
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[A-Z][A-Za-z0-9]*$`
	OwnerKinds []string `json:"ownerKinds,omitempty"`

	// Percent is how many of the matching workloads are adopted. Raising it only adds to those. Default 100.
	// +optional
	Percent *Percent `json:"percent,omitempty"`

	// FallbackAfter is how long an adopted pod may wait before an ordinary one replaces it. Default 10m.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	FallbackAfter *metav1.Duration `json:"fallbackAfter,omitempty"`

	// IgnoreNodeLabels are node labels on which an adopted pod's selectors and affinities are dropped. They come back in a fallback.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=317
	IgnoreNodeLabels []string `json:"ignoreNodeLabels,omitempty"`
}

// OwnerNone is the owner kind of a pod that has no owner.
const OwnerNone = "None"

// NodePool gives some nodes settings of their own.
type NodePool struct {
	// Name identifies the node pool in reports and messages.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// NodeSelector picks the node pool's nodes by label. It must not be empty.
	NodeSelector metav1.LabelSelector `json:"nodeSelector"`

	// Priority decides between node pools that match one node: the highest wins. Default 0.
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// Settings override spec.settings field by field, and resource lists key by key.
	// An explicit zero or false overrides.
	// +optional
	Settings Settings `json:"settings,omitzero"`
}

// ReclaimPolicyStatus shows how the policy has reached the nodes.
type ReclaimPolicyStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Nodes is the number of nodes in the cluster.
	// +optional
	Nodes int32 `json:"nodes"`

	// UpdatedNodes is the number of nodes whose agent reports the current generation.
	// +optional
	UpdatedNodes int32 `json:"updatedNodes"`

	// NodePools counts the nodes that each node pool wins.
	// +optional
	// +listType=map
	// +listMapKey=name
	NodePools []NodePoolStatus `json:"nodePools,omitempty"`

	// OverlappingNodes is the number of nodes that match two node pools of the same, winning priority.
	// +optional
	OverlappingNodes int32 `json:"overlappingNodes"`

	// Overlaps names some of those nodes.
	// +optional
	// +listType=atomic
	Overlaps []PoolOverlap `json:"overlaps,omitempty"`

	// Conditions holds Valid, which is False while agents refuse this generation.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodePoolStatus counts one node pool's nodes.
type NodePoolStatus struct {
	// Name is the node pool's name.
	Name string `json:"name"`
	// Nodes is the number of nodes that take this node pool's settings.
	Nodes int32 `json:"nodes"`
}

// PoolOverlap is a node that matches several node pools of equal priority.
type PoolOverlap struct {
	// Node is the node's name.
	Node string `json:"node"`
	// Pools are the node pools that it matches. The first wins.
	// +listType=atomic
	Pools []string `json:"pools"`
}
