//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The CronJob knows nothing of Gleaner. Each of its pods holds 20Mi, and idles for ten seconds or until the signal "busy" is lowered.
func adoptsACronJob(t *testing.T, s *scene) {
	s.patchPolicy(t, types.MergePatchType, fmt.Sprintf(
		`{"spec": {"adopt": [{"name": "nightly", "namespaceSelector": {"matchLabels": {%q: %q}}}]}}`, corev1.LabelMetadataName, s.namespace))
	removeRule := func() { s.patchPolicy(t, types.MergePatchType, `{"spec": {"adopt": null}}`) }
	defer removeRule()
	work := "dd if=/dev/zero bs=20M count=1 | (head -c 1 >/dev/null; sleep 10; while [ -e /signals/busy ]; do " + pause + "; done); true"
	job := jobOf(s.onlinePod("report", "200m", "200Mi", work))
	job.Spec.BackoffLimit, job.Spec.Completions, job.Spec.Parallelism = nil, new(int32(2)), new(int32(2))
	s.create(t, &batchv1.CronJob{ObjectMeta: job.ObjectMeta, Spec: batchv1.CronJobSpec{
		Schedule: "* * * * *", ConcurrencyPolicy: batchv1.ForbidConcurrent, JobTemplate: batchv1.JobTemplateSpec{Spec: job.Spec},
	}})
	find := func(what string, matches func(*corev1.Pod) bool) (found *corev1.Pod) {
		eventually(t, what, func() error {
			var pods corev1.PodList
			must(t, s.Client.List(t.Context(), &pods, client.InNamespace(s.namespace)))
			for _, pod := range pods.Items {
				if !reclaimed.Finished(&pod) && matches(&pod) {
					found = &pod
				}
			}
			return expect(found != nil, "none of %d pods does", len(pods.Items))
		})
		return found
	}
	find("a pod is adopted at its request", func(pod *corev1.Pod) bool {
		return pod.Labels[v1alpha1.LabelAdoptedBy] == "nightly" && reclaimed.Requests(pod) == reclaimed.Resources{CPU: 200, Memory: 200 << 20}
	})
	sized := find("a pod is lent by use", func(pod *corev1.Pod) bool {
		source, _ := sizing.SourceOf(pod)
		return source.Runs >= sizing.EnoughRuns
	})
	s.raise(t, "busy")
	s.waitForPhase(t, sized, corev1.PodRunning)
	explanation := s.gleaner(t, "explain", "-n", s.namespace, sized.Name)
	t.Log(explanation)
	if lent := reclaimed.Requests(sized); lent.CPU > 150 || lent.Memory < 20<<20 || lent.Memory > 64<<20 || !strings.Contains(explanation, "runs of CronJob/report") {
		t.Errorf("the pod is lent %+v", lent)
	}

	must(t, s.Client.SubResource("eviction").Create(t.Context(), sized, &policyv1.Eviction{}))
	s.waitUntilGone(t, sized)
	s.calm(t)
	job.Name = metav1.GetControllerOf(sized).Name
	eventually(t, "its Job completes at no cost in retries", func() error {
		s.refresh(t, job)
		return expect(job.Status.Succeeded == 2 && job.Status.Failed == 0, "its status is %+v", job.Status)
	})

	removeRule()
	find("a pod is ordinary again", func(pod *corev1.Pod) bool {
		return pod.Spec.SchedulerName == corev1.DefaultSchedulerName && reclaimed.OnlineRequests(pod).CPU == 200 && pod.Labels[v1alpha1.LabelAdoptedBy] == ""
	})
}
