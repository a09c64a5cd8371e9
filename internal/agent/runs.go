package agent

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// noteRuns keeps the journal of what reclaimed pods use. A size that must rise is reported before the pod's replacement comes.
func (a *agent) noteRuns(s *sense.Snapshot, d *decide.Decision) {
	pods := s.Sample.Reclaimed
	if s.Sample.CPUError == nil && s.Sample.MemoryError == nil {
		a.journal.Observe(s.Now, pods, func(uid types.UID) *corev1.Pod { return s.Find(uid).Object })
	}
	for _, eviction := range d.Evictions {
		at := slices.IndexFunc(pods, func(pod lending.ReclaimedPod) bool { return pod.UID == eviction.Pod.UID })
		if eviction.Reason == v1alpha1.EventEvictedForMemory && a.journal.Evicted(s.Now, &pods[at]) {
			a.reporter.Hurry()
		}
	}
	for _, pod := range a.cluster.TakeEnded() {
		if a.journal.Ended(s.Now, pod) {
			a.reporter.Hurry()
		}
	}
}
