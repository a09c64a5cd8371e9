package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// lentQuota returns once the scheduler knows the quota, which it shows by what it tells a pod that no node could take.
func (s scene) lentQuota(millicores string, edits ...podEdit) *corev1.ResourceQuota {
	probe := sandbox.ReclaimedPod(s.ns, "probe", "1000", "1Mi")
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "lent"}}
	quota.Spec.Hard = corev1.ResourceList{"requests.gleaner.dev/millicpu": resource.MustParse(millicores)}
	if s.submit(probe, edits); len(edits) > 0 {
		quota.Spec.ScopeSelector = &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{{
			ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{probe.Spec.PriorityClassName},
		}}}
	}
	s.create(s.t, quota)
	s.expectRefusal(probe, `ResourceQuota "lent"`)
	s.remove(s.t, probe)
	return quota
}

func TestSchedulerEnforcesQuotas(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	scheduler := c.scheduler(t)

	t.Run("on both forms of pod, until one ends or the quota is raised", func(t *testing.T) {
		s := c.scene(t)
		s.lend("16")
		quota := s.lentQuota("3000")
		byName := s.submit(sandbox.ByName(sandbox.ReclaimedPod(s.ns, "by-name", "1", "1Mi")), nil)
		s.expectOn(byName, "a")
		s.batches("job", 4, "1")
		s.expectOn(s.batch("none", "0"), "a")
		expect := func(want map[string]int) {
			t.Helper()
			eventually(t, func() error { return s.placed("job", want) })
		}
		expect(map[string]int{"a": 2, "refused": 2})
		must(t, c.FinishPod(t.Context(), byName))
		expect(map[string]int{"a": 3, "refused": 1})
		c.update(t, quota, func() { quota.Spec.Hard["requests.gleaner.dev/millicpu"] = resource.MustParse("4000") })
		expect(map[string]int{"a": 4})
	})

	t.Run("within its scope, and on a gang as a whole", func(t *testing.T) {
		s := c.scene(t)
		s.lend("16")
		high := func(pod *corev1.Pod) { pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh }
		quota := s.lentQuota("3000", high)
		member := s.gang("four", 4)
		s.batches("member", 3, "1", high, member)
		s.expectRefusal(s.batch("member-last", "1", high, member), `ResourceQuota "lent"`)
		s.expectOn(s.batch("usual", "8"), "a")
		s.expect("member", map[string]int{"refused": 4})
		c.remove(t, quota)
		s.expect("member", map[string]int{"a": 4})
	})

	t.Run("and keeps a pod that requests nothing from an earlier agent", func(t *testing.T) {
		s := c.scene(t)
		s.node("a")
		s.offer("a", "4", func(status *v1alpha1.NodeHeadroomStatus) { status.PodFormat = 0 })
		pod := s.batch("job", "1")
		s.expectRefusal(pod, "too old for this pod")
		s.expectOn(s.submit(sandbox.ByName(sandbox.ReclaimedPod(s.ns, "by-name", "1", "1Mi")), nil), "a")
		s.offer("a", "4")
		s.expectOn(pod, "a")
	})
	expectNothingForbidden(t, scheduler)
}
