package reclaimed

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Pod is what the victim order knows of a pod.
type Pod struct {
	UID      types.UID
	Name     string // namespace/name
	Priority int32
	Requests Resources // lent ones, or native ones for an online pod
	Started  time.Time // zero if it has not
	Gang     string    // namespace/name of its PodGroup, if any
}

// Describe reads what the victim order needs.
func Describe(pod *corev1.Pod) Pod {
	described := Pod{
		UID:      pod.UID,
		Name:     pod.Namespace + "/" + pod.Name,
		Priority: ptr.Deref(pod.Spec.Priority, 0),
		Requests: Requests(pod).Add(OnlineRequests(pod)),
	}
	if pod.Status.StartTime != nil {
		described.Started = pod.Status.StartTime.Time
	}
	if group := GangName(pod); group != "" {
		described.Gang = pod.Namespace + "/" + group
	}
	return described
}

// Order is a list of comparators that ranks pods from most to least important.
type Order []v1alpha1.VictimKey

// Compare is negative if a is more important than b. Name breaks the last tie.
func (o Order) Compare(a, b Pod) int {
	for _, key := range o {
		if result := compareBy(key, a, b); result != 0 {
			return result
		}
	}
	return compareBy(v1alpha1.VictimByName, a, b)
}

func compareBy(key v1alpha1.VictimKey, a, b Pod) int {
	switch key {
	case v1alpha1.VictimByPriority:
		return cmp.Compare(b.Priority, a.Priority)
	case v1alpha1.VictimByCPURequest:
		return cmp.Compare(a.Requests.CPU, b.Requests.CPU)
	case v1alpha1.VictimByMemoryRequest:
		return cmp.Compare(a.Requests.Memory, b.Requests.Memory)
	case v1alpha1.VictimByStartTime:
		if a.Started.IsZero() || b.Started.IsZero() {
			return b.Started.Compare(a.Started) // the zero time is the earliest, and must rank last
		}
		return a.Started.Compare(b.Started)
	default:
		return cmp.Compare(b.Name, a.Name)
	}
}

// Validate reports unknown and repeated keys.
func (o Order) Validate(path *field.Path) field.ErrorList {
	known := []v1alpha1.VictimKey{
		v1alpha1.VictimByPriority, v1alpha1.VictimByCPURequest, v1alpha1.VictimByMemoryRequest,
		v1alpha1.VictimByStartTime, v1alpha1.VictimByName,
	}
	var errs field.ErrorList
	for i, key := range o {
		if !slices.Contains(known, key) {
			errs = append(errs, field.NotSupported(path.Index(i), key, known))
		} else if slices.Contains(o[:i], key) {
			errs = append(errs, field.Duplicate(path.Index(i), key))
		}
	}
	return errs
}

// SpareMembers holds, by gang, how many members it has above its Quorum. A gang that is not listed has none.
type SpareMembers map[string]int

// Victims returns the pods in the order in which they are taken.
func (o Order) Victims(pods []Pod, spare SpareMembers) []Pod {
	victims := slices.SortedFunc(slices.Values(pods), func(a, b Pod) int { return o.Compare(b, a) })
	return spare.KeepGangsWhole(victims)
}

// KeepGangsWhole reorders a sequence of victims so that, among those of equal priority,
// lone pods and spare members go before any pod whose loss would break its gang.
func (s SpareMembers) KeepGangsWhole(victims []Pod) []Pod {
	left := maps.Clone(s)
	free, breaking := map[int32][]Pod{}, map[int32][]Pod{}
	for _, pod := range victims {
		if pod.Gang != "" {
			if left[pod.Gang] <= 0 {
				breaking[pod.Priority] = append(breaking[pod.Priority], pod)
				continue
			}
			left[pod.Gang]--
		}
		free[pod.Priority] = append(free[pod.Priority], pod)
	}
	// Each priority keeps the places that it had, since the order need not start with Priority.
	reordered := make([]Pod, len(victims))
	for i, pod := range victims {
		queue := free
		if len(free[pod.Priority]) == 0 {
			queue = breaking
		}
		reordered[i], queue[pod.Priority] = queue[pod.Priority][0], queue[pod.Priority][1:]
	}
	return reordered
}

// MayPreempt reports whether other pods may be preempted for this one.
func MayPreempt(pod *corev1.Pod) bool {
	return ptr.Deref(pod.Spec.PreemptionPolicy, "") != corev1.PreemptNever
}
