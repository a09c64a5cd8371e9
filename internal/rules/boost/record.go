package boost

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/runtime"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Label is "true" on a pod from its boost until that has ended, so that the controller watches no others.
	Label = "gleaner.dev/boosted"
	// AnnotationApplied records the boost that a pod got, and for how long.
	AnnotationApplied = "gleaner.dev/applied-boost"
)

// Record is all that it takes to end a pod's boost. It outlasts any edit to the request.
type Record struct {
	CPU      map[string]cpu  `json:"cpu"` // by boosted container
	Duration metav1.Duration `json:"duration"`
	Timeout  metav1.Duration `json:"timeout"`
	// Before is the CPU that a regrant replaces. The record and the resize are two writes, so either may be in force.
	Before map[string]cpu `json:"before,omitempty"`
	// Partial says that more is to be granted once the pod has started.
	Partial bool `json:"partial,omitempty"`

	original reclaimed.Original
}

// Marked reports whether the pod has a boost that has not been seen to end.
func Marked(pod *corev1.Pod) bool {
	return pod.Labels[Label] == "true"
}

// Recorded reads the record of a boosted pod. One that is missing or malformed is an error.
func Recorded(pod *corev1.Pod) (*Record, error) {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return nil, err
	}
	record := &Record{original: original}
	if err := json.Unmarshal([]byte(pod.Annotations[AnnotationApplied]), record); err != nil {
		return nil, fmt.Errorf("malformed %s: %w", AnnotationApplied, err)
	}
	if record.CPU == nil || record.Timeout.Duration <= 0 {
		return nil, fmt.Errorf("malformed %s: it needs cpu and a timeout", AnnotationApplied)
	}
	for _, granted := range []map[string]cpu{record.CPU, record.Before} {
		for name, boosted := range granted {
			if !boosted.isBoostOf(cpuOf(original[name])) {
				return nil, fmt.Errorf("malformed %s: it lacks the CPU that container %q was boosted from", v1alpha1.AnnotationOriginalResources, name)
			}
		}
	}
	return record, nil
}

// WriteTo stores the record in the pod's annotation.
func (r *Record) WriteTo(pod *corev1.Pod) {
	encoded, err := json.Marshal(r)
	runtime.Must(err) // strings always encode
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, AnnotationApplied, string(encoded))
}

// Open reports whether the boost is still Gleaner's to end: a container has it, or it is waiting for room or got none.
func (r *Record) Open(pod *corev1.Pod) bool {
	return r.Partial || len(r.CPU) == 0 || r.Undo(pod.DeepCopy())
}

// Unboosted returns the pod as it is without Gleaner's boost. It must not be changed.
func Unboosted(pod *corev1.Pod) *corev1.Pod {
	if record, err := Recorded(pod); err == nil {
		pod = pod.DeepCopy()
		record.Undo(pod)
	}
	return pod
}

// End returns when the boost is to end, and why: "ready" or "timeout". There is no reason while the pod waits for a node.
func (r *Record) End(pod *corev1.Pod) (end time.Time, reason string) {
	if start, started := startOnNode(pod); started {
		end, reason = start.Add(r.Timeout.Duration), "timeout"
	}
	if ready, isReady := trueSince(pod, corev1.PodReady); isReady {
		if afterReady := ready.Add(r.Duration.Duration); reason == "" || afterReady.Before(end) {
			return afterReady, "ready"
		}
	}
	return end, reason
}

// Undo gives the original CPU back to each container that still has the boosted one, and reports whether any had.
// Where someone else has resized the CPU since, theirs stands.
func (r *Record) Undo(pod *corev1.Pod) (changed bool) {
	for container := range reclaimed.Containers(pod) {
		if r.isBoosted(container.Name, container.Resources) {
			cpuOf(r.original[container.Name]).setOn(container)
			changed = true
		}
	}
	return changed
}

// Undone reports whether every boosted container is to have its original CPU.
func (r *Record) Undone(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		if _, boosted := r.CPU[container.Name]; boosted && cpuOf(container.Resources) != cpuOf(r.original[container.Name]) {
			return false
		}
	}
	return true
}

// AwaitsKubelet reports whether a container still runs with the boosted CPU.
func (r *Record) AwaitsKubelet(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && status.Resources != nil && r.isBoosted(status.Name, *status.Resources)
	})
}

func (r *Record) isBoosted(container string, resources corev1.ResourceRequirements) bool {
	now := cpuOf(resources)
	return now != cpu{} && (now == r.CPU[container] || now == r.Before[container])
}

// startOnNode falls back on the binding, so that a boost ends even if no kubelet takes the pod up.
func startOnNode(pod *corev1.Pod) (time.Time, bool) {
	if pod.Status.StartTime != nil {
		return pod.Status.StartTime.Time, true
	}
	return trueSince(pod, corev1.PodScheduled)
}

func trueSince(pod *corev1.Pod, conditionType corev1.PodConditionType) (time.Time, bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == conditionType && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// cpu is a container's CPU in millicores. Zero is none.
type cpu struct{ request, limit int64 }

func cpuOf(resources corev1.ResourceRequirements) cpu {
	return cpu{reclaimed.FromList(resources.Requests).CPU, reclaimed.FromList(resources.Limits).CPU}
}

// within lowers the request and the limit to the ceiling, but not below the floor's.
func (c cpu) within(floor cpu, ceiling int64) cpu {
	return cpu{max(min(c.request, ceiling), floor.request), max(min(c.limit, ceiling), floor.limit)}
}

// setOn replaces the container's request and limit, where it has them.
func (c cpu) setOn(container *corev1.Container) {
	now := cpuOf(container.Resources)
	if now.request > 0 {
		container.Resources.Requests[corev1.ResourceCPU] = reclaimed.CPUQuantity(c.request)
	}
	if now.limit > 0 {
		container.Resources.Limits[corev1.ResourceCPU] = reclaimed.CPUQuantity(c.limit)
	}
}

// isBoostOf keeps a record from making the end of a boost a rise, or a fall to zero.
func (c cpu) isBoostOf(original cpu) bool {
	return c.request >= original.request && (c.request > 0) == (original.request > 0) &&
		c.limit >= original.limit && (c.limit > 0) == (original.limit > 0)
}

// MarshalText writes "request/limit". The admission policy that guards Label looks for exactly this.
func (c cpu) MarshalText() ([]byte, error) {
	request, limit := reclaimed.CPUQuantity(c.request), reclaimed.CPUQuantity(c.limit)
	return fmt.Appendf(nil, "%s/%s", &request, &limit), nil
}

// UnmarshalText is the inverse of MarshalText.
func (c *cpu) UnmarshalText(text []byte) error {
	requestText, limitText, _ := strings.Cut(string(text), "/")
	request, requestErr := reclaimed.ParseQuantity(requestText)
	limit, limitErr := reclaimed.ParseQuantity(limitText)
	*c = cpu{reclaimed.MilliValue(request), reclaimed.MilliValue(limit)}
	return errors.Join(requestErr, limitErr)
}
