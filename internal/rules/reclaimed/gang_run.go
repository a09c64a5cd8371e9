package reclaimed

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

// Run is one use of a gang. A PodGroup can be used again, as by each Job of a CronJob, while earlier runs' pods remain.
type Run struct {
	// Group has the status that the run's pods give it.
	Group *podgroup.PodGroup
	// Bound and Waiting are the live members.
	Bound, Waiting []*corev1.Pod
}

// PresentRun takes all of a gang's pods, finished ones too, and its PodGroup. Where that is nil, the members' AnnotationQuorum
// stands in for it. Without either, it returns nil.
func PresentRun(group *podgroup.PodGroup, pods []*corev1.Pod) *Run {
	bound, waiting := LiveMembers(pods)
	implied := group == nil
	if implied {
		group = ImpliedGroup(bound, waiting)
	}
	if group == nil {
		return nil
	}
	status := GangStatus(group, pods)
	if implied && ImpliedGroup(nil, waiting) != nil {
		status.Succeeded = 0 // a waiting member's annotation has them taken off already
	}
	return &Run{
		Group:   &podgroup.PodGroup{ObjectMeta: group.ObjectMeta, Spec: group.Spec, Status: status},
		Bound:   bound,
		Waiting: waiting,
	}
}

// Quorum returns how many live members the run needs.
func (r *Run) Quorum() int { return Quorum(r.Group, len(r.Waiting)) }

// Missing returns how many of the waiting members must be bound together, which may be more than there are.
func (r *Run) Missing() int { return max(r.Quorum()-len(r.Bound), 0) }

// Short reports whether the bound members are too few to work, whoever waits.
func (r *Run) Short() bool { return len(r.Bound) < Quorum(r.Group, 0) }

// Has reports whether a pod of the gang is of this run.
func (r *Run) Has(pod *corev1.Pod) bool {
	return !Finished(pod) || slices.Contains(strings.Split(r.Group.Status.OccupiedBy, ","), ownerOf(pod))
}
