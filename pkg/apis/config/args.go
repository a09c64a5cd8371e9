// Package config holds the args of Gleaner's scheduler plugins, as they appear under pluginConfig
// in a KubeSchedulerConfiguration.
package config

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// HeadroomArgs configures the Headroom plugin.
type HeadroomArgs struct {
	metav1.TypeMeta `json:",inline"`

	// MaxReportAge is how long a node's report admits pods after the scheduler saw it change.
	MaxReportAge metav1.Duration `json:"maxReportAge"`
	// ReservedPodSlots is how many of each node's pod slots reclaimed pods leave free. Absent means a tenth of them, up to 10.
	ReservedPodSlots *int32 `json:"reservedPodSlots,omitempty"`
	// ScoringStrategy chooses among the nodes that admit a pod.
	ScoringStrategy ScoringStrategy `json:"scoringStrategy"`
}

// ScoringStrategy ranks nodes by the share of their offer that would be requested.
type ScoringStrategy struct {
	// Type is LeastAllocated or MostAllocated.
	Type ScoringStrategyType `json:"type"`
	// Resources weighs CPU against memory. Empty means equally; one that is left out does not count.
	Resources []ResourceWeight `json:"resources,omitempty"`
}

// ScoringStrategyType says whether pods are spread or packed.
type ScoringStrategyType string

// The scoring strategies.
const (
	LeastAllocated ScoringStrategyType = "LeastAllocated"
	MostAllocated  ScoringStrategyType = "MostAllocated"
)

// ResourceWeight is one resource's weight in a node's score.
type ResourceWeight struct {
	// Name is cpu or memory. gleaner.dev/millicpu and gleaner.dev/memory mean the same.
	Name corev1.ResourceName `json:"name"`
	// Weight is from 1 to 100. Absent means 1.
	Weight *int64 `json:"weight,omitempty"`
}

// HeadroomPreemptionArgs configures the HeadroomPreemption plugin.
type HeadroomPreemptionArgs struct {
	metav1.TypeMeta `json:",inline"`

	// VictimOrder ranks pods from most to least important. Victims come from the end. Empty means the policy's default.
	VictimOrder []v1alpha1.VictimKey `json:"victimOrder,omitempty"`
	// MinCandidateNodesPercentage and MinCandidateNodesAbsolute bound the search for a node, as in DefaultPreemption.
	MinCandidateNodesPercentage int32 `json:"minCandidateNodesPercentage"`
	MinCandidateNodesAbsolute   int32 `json:"minCandidateNodesAbsolute"`
}

// FairShareArgs configures the FairShare plugin.
type FairShareArgs struct {
	metav1.TypeMeta `json:",inline"`

	// TakeBackAfter is how long a team waits below its fair share before it preempts pods of equal priority. Zero is never.
	TakeBackAfter metav1.Duration `json:"takeBackAfter"`
}

// Validate reports every field that is out of range.
func (a *FairShareArgs) Validate() field.ErrorList {
	if a.TakeBackAfter.Duration < 0 {
		return field.ErrorList{field.Invalid(field.NewPath("takeBackAfter"), a.TakeBackAfter.Duration.String(), "must not be negative")}
	}
	return nil
}

// DefaultHeadroomArgs returns the values of the args that a configuration leaves out.
func DefaultHeadroomArgs() HeadroomArgs {
	return HeadroomArgs{
		MaxReportAge:    metav1.Duration{Duration: 3 * time.Minute},
		ScoringStrategy: ScoringStrategy{Type: LeastAllocated},
	}
}

// DefaultHeadroomPreemptionArgs returns the values of the args that a configuration leaves out.
func DefaultHeadroomPreemptionArgs() HeadroomPreemptionArgs {
	return HeadroomPreemptionArgs{MinCandidateNodesPercentage: 10, MinCandidateNodesAbsolute: 100}
}

// Validate reports every field that is out of range.
func (a *HeadroomArgs) Validate() field.ErrorList {
	var errs field.ErrorList
	if a.MaxReportAge.Duration <= 0 {
		errs = append(errs, field.Invalid(field.NewPath("maxReportAge"), a.MaxReportAge.Duration.String(), "must be more than zero"))
	}
	if ptr.Deref(a.ReservedPodSlots, 0) < 0 {
		errs = append(errs, field.Invalid(field.NewPath("reservedPodSlots"), *a.ReservedPodSlots, "must not be negative"))
	}
	return append(errs, a.ScoringStrategy.validate(field.NewPath("scoringStrategy"))...)
}

// Weights returns the weights of CPU and memory.
func (s *ScoringStrategy) Weights() (cpu, memory int64) {
	if len(s.Resources) == 0 {
		return 1, 1
	}
	for _, resource := range s.Resources {
		if resource.nativeName() == corev1.ResourceCPU {
			cpu = resource.weight()
		} else {
			memory = resource.weight()
		}
	}
	return cpu, memory
}

func (s *ScoringStrategy) validate(path *field.Path) field.ErrorList {
	const maxWeight = 100
	var errs field.ErrorList
	if types := []ScoringStrategyType{LeastAllocated, MostAllocated}; !slices.Contains(types, s.Type) {
		errs = append(errs, field.NotSupported(path.Child("type"), s.Type, types))
	}
	names := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, v1alpha1.ResourceMilliCPU, v1alpha1.ResourceMemory}
	seen := map[corev1.ResourceName]bool{}
	for i, resource := range s.Resources {
		path := path.Child("resources").Index(i)
		if !slices.Contains(names, resource.Name) {
			errs = append(errs, field.NotSupported(path.Child("name"), resource.Name, names))
		} else if seen[resource.nativeName()] {
			errs = append(errs, field.Duplicate(path.Child("name"), resource.Name))
		}
		seen[resource.nativeName()] = true
		if weight := resource.weight(); weight < 1 || weight > maxWeight {
			errs = append(errs, field.Invalid(path.Child("weight"), weight, fmt.Sprintf("must be from 1 to %d", maxWeight)))
		}
	}
	return errs
}

func (r ResourceWeight) nativeName() corev1.ResourceName {
	switch r.Name {
	case v1alpha1.ResourceMilliCPU:
		return corev1.ResourceCPU
	case v1alpha1.ResourceMemory:
		return corev1.ResourceMemory
	default:
		return r.Name
	}
}

func (r ResourceWeight) weight() int64 { return ptr.Deref(r.Weight, 1) }
