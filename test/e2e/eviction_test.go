//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The node is paused when the service grows, which must make no difference.
func givesMemoryBack(t *testing.T, s *scene) {
	resume := func() {}
	defer func() { resume() }()
	jobs := takeLentMemory(t, s, func() { resume = s.pauseLending(t) })
	eventually(t, "a Job has replaced its pod, at no cost in retries", func() error {
		var pods corev1.PodList
		must(t, s.Client.List(t.Context(), &pods, client.InNamespace(s.namespace), client.MatchingFields{"spec.nodeName": ""}))
		for _, job := range jobs {
			if s.refresh(t, job); job.Status.Failed > 0 {
				t.Fatalf("Job %s has the status %+v", job.Name, job.Status)
			}
		}
		return expect(len(pods.Items) > 0, "no replacement waits")
	})
	eventually(t, "the agent has said why", func() error {
		reasons := s.eventReasons(t)
		return expect(slices.Contains(reasons, v1alpha1.EventEvictedForMemory) || slices.Contains(reasons, v1alpha1.EventKilledForMemory),
			"the events are %v", reasons)
	})
}

func givesMemoryBackWithoutAPI(t *testing.T, s *scene) {
	defer s.sh(t, "ip route flush type unreachable")
	takeLentMemory(t, s, func() { s.sh(t, "ip route add unreachable "+apiServerIP) })
}

// takeLentMemory has a service take, all at once and within its request, more than the node has free.
func takeLentMemory(t *testing.T, s *scene, beforehand func()) (jobs []*batchv1.Job) {
	service := s.onlinePod("service", "500m", "1800Mi", awaitSignal("take")+"; "+holdMemory(1700, "taken"))
	s.start(t, service)
	var lent []string
	for i := range 3 {
		name := fmt.Sprint("batch-", i)
		job := jobOf(s.batchPod(name, "100m", "420Mi", holdMemory(400, name)))
		job.Spec.BackoffLimit, jobs = nil, append(jobs, job)
		s.create(t, job)
		pod := s.podOf(t, job)
		s.waitForSignal(t, name)
		lent = append(lent, s.containerCgroup(t, pod))
	}
	held := func() (count int) {
		for _, dir := range lent {
			count += strings.Count(s.sh(t, "awk '$1 == \"anon\" && $2 > 4e8 { print \"held\" }' "+dir+"/memory.stat 2>/dev/null || true"), "held")
		}
		return count
	}
	if held() != len(lent) {
		t.Fatal("reclaimed pods lost their memory before the service needed it")
	}

	if s.sh(t, "journalctl --no-pager -q -u kubelet --since -20s -g 'Eviction manager: failed' || true") != "" {
		t.Fatal("the kubelet's eviction manager is not working, so it could not be seen to pick a victim")
	}

	if s.sh(t, "awk '$1 == \"VmLck:\" { print ($2 > 20000) }' /proc/$(pgrep -x agent)/status") != "1" {
		t.Error("the agent has not locked its program in memory")
	}

	const kernelKills = "grep oom_kill /proc/vmstat"
	kills := s.sh(t, kernelKills)
	beforehand()
	s.raise(t, "take")
	s.waitForSignal(t, "taken")
	eventually(t, "reclaimed pods have gone", func() error { return expect(held() < len(lent), "all hold their memory") })
	t.Logf("%d of %d remain", held(), len(lent))

	s.checkAlive(t, service)
	// The kernel brings memory.stat up to date only now and then.
	eventually(t, "the service holds all that it took", func() error {
		held, err := s.try("awk '$1 == \"anon\" { print $2; exit $2 < 1700 * 2^20 }' " + s.containerCgroup(t, service) + "/memory.stat")
		return expect(err == nil, "it holds %s bytes: %v", held, err)
	})
	if now := s.sh(t, kernelKills); now != kills {
		t.Errorf("the kernel chose a victim:\n%s", s.sh(t, "dmesg | grep -E 'oom-kill|Killed process'"))
	}
	return jobs
}

func (s *scene) eventReasons(t *testing.T) (reasons []string) {
	var events corev1.EventList
	must(t, s.Client.List(t.Context(), &events, client.InNamespace(s.namespace)))
	for _, event := range events.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

// The Job has no podFailurePolicy of its own, and must count neither disruption as a failure.
func jobOutlivesDisruptions(t *testing.T, s *scene) {
	// The reservation makes the offer exactly its floor.
	s.patchPolicy(t, types.MergePatchType, `{"spec": {"settings": {
		"reservedResourceForReport": {"memory": "3Gi"}, "thresholds": {"minSuppressionToleranceDuration": "30s"}}}}`)
	service := s.onlinePod("service", "500m", "64Mi", burnOnSignal)
	s.start(t, service)

	template := s.batchPod("job", "100m", "1000Mi", awaitSignal("finish"))
	template.Annotations = map[string]string{v1alpha1.AnnotationSuppressionTolerance: "1"}
	job := jobOf(template)
	job.Spec.BackoffLimit = nil
	s.create(t, job)

	evicted := s.podOf(t, job)
	s.raise(t, "busy")
	s.waitUntilGone(t, evicted)
	s.waitForReport(t, v1alpha1.ReasonRecovering)
	s.calm(t)
	s.checkAlive(t, service)

	// An emulated guest's clock falls behind. The controller manager would take the condition that the scheduler
	// dates by it for one left over from minutes ago, and withdraw it. Far ahead, the clock would delay the replacement.
	s.sh(t, fmt.Sprint("date -s @", time.Now().Add(time.Minute).Unix()))
	preempted := s.podOf(t, job)
	urgent := s.batchPod("urgent", "50m", "1000Mi", "true")
	urgent.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh
	s.create(t, urgent)
	s.waitUntilGone(t, preempted)
	s.waitForPhase(t, urgent, corev1.PodSucceeded)

	s.raise(t, "finish")
	eventually(t, "the Job completes", func() error {
		s.refresh(t, job)
		return expect(job.Status.Succeeded == 1 && job.Status.Failed == 0, "its status is %+v", job.Status)
	})
	reasons := s.eventReasons(t)
	must(t, errors.Join(
		expect(slices.Contains(reasons, v1alpha1.EventEvictedForSuppression), "no eviction among the events %v", reasons),
		expect(slices.Contains(reasons, "Preempted"), "no preemption among the events %v", reasons)))
}
