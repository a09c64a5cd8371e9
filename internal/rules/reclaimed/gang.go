package reclaimed

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

// AnnotationQuorum stands in for a PodGroup on the members of a gang that was declared in a peer's way.
const AnnotationQuorum = "gleaner.dev/gang-quorum"

// GangName names the pod's PodGroup: that of scheduler-plugins, or else Kubernetes' own. It is empty for a lone pod.
func GangName(pod *corev1.Pod) string {
	if name := pod.Labels[podgroup.PodGroupLabel]; name != "" || pod.Spec.SchedulingGroup == nil {
		return name
	}
	return ptr.Deref(pod.Spec.SchedulingGroup.PodGroupName, "")
}

// Quorum returns how many live members a gang needs, when this many are waiting for a node. It goes by the group's status,
// which lags, so a caller that has the gang's pods uses PresentRun.
//
// Members that have succeeded count towards minMember, or an evicted straggler's replacement could never start.
// They count only while their run goes on, and a full set of waiting members is a new run, whatever the status says.
func Quorum(group *podgroup.PodGroup, waiting int) int {
	quorum, phase := int(max(group.Spec.MinMember, 1)), group.Status.Phase
	if waiting < quorum && (phase == podgroup.PodGroupScheduling || phase == podgroup.PodGroupRunning) {
		quorum -= int(max(group.Status.Succeeded, 0))
	}
	return max(quorum, 0)
}

// OfEarlierRun reports whether a stored status has yet to catch up with these live members, who all have other owners.
func OfEarlierRun(status *podgroup.PodGroupStatus, live []*corev1.Pod) bool {
	return status.OccupiedBy != "" && !ownersOf(live).HasAny(strings.Split(status.OccupiedBy, ",")...)
}

// Spare returns how many members a gang can lose, for a caller that sees its PodGroup but not all its pods.
func Spare(group *podgroup.PodGroup) int { return int(group.Status.Running) - Quorum(group, 0) }

// LiveMembers sorts out the pods that have not finished and are not being deleted.
func LiveMembers(pods []*corev1.Pod) (bound, waiting []*corev1.Pod) {
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil || Finished(pod):
		case pod.Spec.NodeName != "":
			bound = append(bound, pod)
		default:
			waiting = append(waiting, pod)
		}
	}
	return bound, waiting
}

// ImpliedGroup returns the PodGroup that the members' AnnotationQuorum stands for, or nil.
// The annotation is kept up to date only on those that wait.
func ImpliedGroup(bound, waiting []*corev1.Pod) *podgroup.PodGroup {
	for _, members := range [][]*corev1.Pod{waiting, bound} {
		var largest int64
		for _, pod := range members {
			stated, _ := strconv.ParseInt(pod.Annotations[AnnotationQuorum], 10, 32)
			largest = max(largest, stated)
		}
		if largest > 0 {
			return &podgroup.PodGroup{Spec: podgroup.PodGroupSpec{MinMember: int32(largest)}}
		}
	}
	return nil
}

// GangStatus counts the pods of a group's present run. No phase is final, since a group can be used again.
func GangStatus(group *podgroup.PodGroup, pods []*corev1.Pod) podgroup.PodGroupStatus {
	bound, waiting := LiveMembers(pods)
	owners := runOwners(group, slices.Concat(bound, waiting), pods)
	status := podgroup.PodGroupStatus{OccupiedBy: strings.Join(sets.List(owners), ",")}
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil || !owners.Has(ownerOf(pod)):
		case pod.Status.Phase == corev1.PodRunning:
			status.Running++
		case pod.Status.Phase == corev1.PodSucceeded:
			status.Succeeded++
		case pod.Status.Phase == corev1.PodFailed:
			status.Failed++
		}
	}
	minMember, live := max(group.Spec.MinMember, 1), int32(len(bound)+len(waiting))
	// No owner tells bare pods' runs apart, so each minMember of successes ends one, unless only its stragglers are left.
	if rest := status.Succeeded % minMember; status.OccupiedBy == "" && (len(waiting) > 0 || live+rest >= minMember) {
		status.Succeeded = rest
	}
	switch {
	case live == 0 && status.Succeeded >= minMember:
		status.Phase = podgroup.PodGroupFinished
	case status.Running > 0 && status.Running+status.Succeeded >= minMember:
		status.Phase = podgroup.PodGroupRunning
	case live+status.Succeeded >= minMember:
		status.Phase = podgroup.PodGroupScheduling
	case status.Failed > 0 && len(waiting) == 0:
		status.Phase = podgroup.PodGroupFailed
	default:
		status.Phase = podgroup.PodGroupPending
	}
	return status
}

// runOwners returns the owners whose pods make up the present run. A run ends when only other owners' pods are live.
func runOwners(group *podgroup.PodGroup, live, all []*corev1.Pod) sets.Set[string] {
	last := sets.New(strings.Split(group.Status.OccupiedBy, ",")...)
	present := ownersOf(live)
	if len(live) == 0 {
		present = ownersOf(all)
	}
	switch {
	case last.Intersection(present).Len() == 0:
		return present
	case len(live) == 0:
		return last // the others' pods are left over from earlier runs
	case overlapped(group, last.Difference(present), present, all):
		return present
	default:
		return last.Union(present)
	}
}

// overlapped tells two runs, of which one began before the other had ended, from one run with several owners, such as
// a driver's and its workers'. Each of two runs has a full set of members of its own.
func overlapped(group *podgroup.PodGroup, ended, present sets.Set[string], all []*corev1.Pod) bool {
	var ofEnded, ofPresent int32
	for _, pod := range all {
		switch owner := ownerOf(pod); {
		case ended.Has(owner):
			ofEnded++
		case present.Has(owner) && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed:
			ofPresent++
		}
	}
	return min(ofEnded, ofPresent) >= max(group.Spec.MinMember, 1)
}

func ownersOf(pods []*corev1.Pod) sets.Set[string] {
	owners := sets.New[string]()
	for _, pod := range pods {
		owners.Insert(ownerOf(pod))
	}
	return owners
}

func ownerOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return string(owner.UID)
	}
	return ""
}
