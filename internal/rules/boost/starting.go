package boost

import (
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// MaxStarting is how long after its start a pod can count as starting, since anyone can write the annotations.
const MaxStarting = 30 * time.Minute

// The annotations of the Vertical Pod Autoscaler and of kube-startup-cpu-boost.
const (
	vpaBoost           = "startup-cpu-boost"
	vpaContainerPrefix = "vpaCpuStartupBoost/"
	vpaUpdates         = "vpaUpdates"
	kubeStartupBoost   = "autoscaling.x-k8s.io/startup-cpu-boost"
)

// Starting reports whether an online pod is boosted, by Gleaner or another tool, and the CPU to hold back for it:
// its whole boosted request, with the boosted limit for a container whose limit alone was raised.
func Starting(pod *corev1.Pod, now time.Time) (milliCPU int64, starting bool) {
	if !Marked(pod) && otherTool(pod) == "" || reclaimed.Is(pod) || reclaimed.Finished(pod) {
		return 0, false
	}
	if start, known := startOnNode(pod); known && now.Sub(start) >= MaxStarting {
		return 0, false
	}
	aboveRequests, starting := boostedByGleaner(pod)
	if !starting && !boostedByVPA(pod) && !boostedByKubeStartup(pod) {
		return 0, false
	}
	return reclaimed.Sum(reclaimed.OnlineRequests(pod).CPU, aboveRequests), true
}

func boostedByGleaner(pod *corev1.Pod) (aboveRequests int64, boosted bool) {
	if !Marked(pod) {
		return 0, false
	}
	record, err := Recorded(pod)
	if err != nil {
		return 0, true // the controller cannot end this boost
	}
	for container := range reclaimed.Containers(pod) {
		if !record.isBoosted(container.Name, container.Resources) {
			continue
		}
		if now := cpuOf(container.Resources); now.request == cpuOf(record.original[container.Name]).request {
			aboveRequests = reclaimed.Sum(aboveRequests, max(now.limit-now.request, 0))
		}
	}
	return aboveRequests, record.Open(pod)
}

// boostedByVPA goes by the presence of a record, which VPA removes at the end. It boosts from its own
// recommendation, so the boosted CPU need not be above the recorded one.
func boostedByVPA(pod *corev1.Pod) bool {
	for key, text := range pod.Annotations {
		var record struct{ Requests, Limits map[string]reclaimed.Quantity }
		if isVPABoost(key) && json.Unmarshal([]byte(text), &record) == nil {
			return true
		}
	}
	return false
}

// boostedByKubeStartup compares with the record, which that tool may leave on the pod.
func boostedByKubeStartup(pod *corev1.Pod) bool {
	var record struct {
		State    string                        `json:"state"`
		Requests map[string]reclaimed.Quantity `json:"initCPURequests"`
		Limits   map[string]reclaimed.Quantity `json:"initCPULimits"`
	}
	if json.Unmarshal([]byte(pod.Annotations[kubeStartupBoost]), &record) != nil || record.State == "Reverted" {
		return false
	}
	for container := range reclaimed.Containers(pod) {
		now := cpuOf(container.Resources)
		request, hadRequest := record.Requests[container.Name]
		limit, hadLimit := record.Limits[container.Name]
		if hadRequest && now.request > reclaimed.MilliValue(request.Quantity) || hadLimit && now.limit > reclaimed.MilliValue(limit.Quantity) {
			return true
		}
	}
	return false
}

// otherTool returns an annotation by which another tool claims the pod's CPU, if there is one.
func otherTool(pod *corev1.Pod) string {
	for key := range pod.Annotations {
		if isVPABoost(key) || key == vpaUpdates || key == kubeStartupBoost {
			return key
		}
	}
	return ""
}

func isVPABoost(annotation string) bool {
	return annotation == vpaBoost || strings.HasPrefix(annotation, vpaContainerPrefix)
}
