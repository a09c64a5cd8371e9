package sizing

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// ObserveEvery is as often as a pod's use is worth looking at.
	ObserveEvery = time.Second
	// A run stays in the reports for longer than they are apart, and costs no report of its own.
	reportedFor = 70 * time.Second
	// maxReported keeps a report small. Where pods are so short, a sample of them is enough.
	maxReported = 32
	// shortestRun is the least in which a pod is measured more than once.
	shortestRun = 5.0
	// lap is how much of a pod that never ends counts as a run.
	lap = time.Hour
	// A pod that had run for longer than this when it was first seen may have peaked unseen.
	seenInTime = 30 * time.Second
)

// Journal turns what a node's reclaimed pods use into the runs of its reports. The zero one has seen none.
type Journal struct {
	pods     map[types.UID]*followed
	observed time.Time
	recent   []reported
}

type followed struct {
	Meter
	pod  *corev1.Pod
	key  string // empty if its runs are not wanted
	seen time.Time
	late bool
	runs int
}

type reported struct {
	v1alpha1.Run
	at time.Time
}

// Observe takes a sample's pods, and looks up the object of each that is new.
func (j *Journal) Observe(now time.Time, pods []lending.ReclaimedPod, objectOf func(types.UID) *corev1.Pod) {
	elapsed := now.Sub(j.observed)
	if elapsed < ObserveEvery {
		return
	}
	if j.pods == nil {
		j.pods = map[types.UID]*followed{}
	}
	j.observed = now
	for i := range pods {
		p := &pods[i]
		f := j.pods[p.UID]
		if f == nil {
			f = &followed{pod: objectOf(p.UID), late: !p.Started.IsZero() && now.Sub(p.Started) > seenInTime}
			source, _ := SourceOf(f.pod)
			f.key, j.pods[p.UID] = source.Key, f
		} else if !p.InTransit {
			f.Add(elapsed.Seconds(), p.Use.CPU, p.Throttled)
		}
		f.seen = now
		f.Hold(p.Held())
		if f.pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && f.seconds() >= lap.Seconds() {
			j.note(now, f, v1alpha1.RunWhole)
			f.Meter, f.late = Meter{}, false
		}
	}
	if len(j.pods) > len(pods) {
		maps.DeleteFunc(j.pods, func(_ types.UID, f *followed) bool { return now.Sub(f.seen) > reportedFor })
	}
}

// Evicted notes a pod that is to go for memory. It reports whether its workload's size must rise at once.
func (j *Journal) Evicted(now time.Time, pod *lending.ReclaimedPod) (urgent bool) {
	f := j.pods[pod.UID]
	if f == nil {
		return false
	}
	f.Hold(pod.Held())
	return f.Outgrew(pod.Requests) && j.finish(now, f, v1alpha1.RunOutgrown)
}

// Ended takes the last version of a pod. It reports whether its workload's size must rise at once.
func (j *Journal) Ended(now time.Time, pod *corev1.Pod) (urgent bool) {
	f := j.pods[pod.UID]
	// Spark and GitLab delete the pods that have done their work.
	done := pod.Status.Phase == corev1.PodSucceeded || pod.DeletionTimestamp != nil && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
	switch {
	case f == nil:
	case ranOutOfMemory(pod):
		return j.finish(now, f, v1alpha1.RunOutgrown)
	case done && !reclaimed.Evicted(pod) && !f.late && f.seconds() >= shortestRun:
		j.finish(now, f, v1alpha1.RunWhole)
	case f.peak > 0:
		j.finish(now, f, v1alpha1.RunInterrupted)
	}
	return false
}

func ranOutOfMemory(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(status corev1.ContainerStatus) bool {
		now, before := status.State.Terminated, status.LastTerminationState.Terminated
		return now != nil && now.Reason == "OOMKilled" || before != nil && before.Reason == "OOMKilled"
	})
}

// finish notes a pod's last run, and reports whether that was wanted.
func (j *Journal) finish(now time.Time, f *followed, ending v1alpha1.RunEnding) bool {
	wanted := f.key != ""
	j.note(now, f, ending)
	f.key = ""
	return wanted
}

func (j *Journal) note(now time.Time, f *followed, ending v1alpha1.RunEnding) {
	if f.key == "" {
		return
	}
	requested, _ := reclaimed.Requested(f.pod)
	run := f.Run(requested, reclaimed.Requests(f.pod), ending)
	f.runs++
	run.ID, run.Namespace, run.Workload = fmt.Sprintf("%.13s-%d", f.pod.UID, f.runs), f.pod.Namespace, f.key
	if j.recent = append(j.recent, reported{run, now}); len(j.recent) > maxReported {
		// One that raises a size is the last to give way.
		at := max(slices.IndexFunc(j.recent, func(r reported) bool { return r.Ending != v1alpha1.RunOutgrown }), 0)
		j.recent = slices.Delete(j.recent, at, at+1)
	}
}

// Recent returns the runs for a report.
func (j *Journal) Recent(now time.Time) (runs []v1alpha1.Run) {
	j.recent = slices.DeleteFunc(j.recent, func(r reported) bool { return now.Sub(r.at) > reportedFor })
	for _, r := range j.recent {
		runs = append(runs, r.Run)
	}
	return runs
}
