package profile

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	evaluators "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func (s *State) quotaChanged(before, after *corev1.ResourceQuota, _ bool) {
	_, was := boundOf(before)
	_, is := boundOf(after)
	if !was && !is || was && is && equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		return
	}
	namespace := cmp.Or(after, before).Namespace
	quotas, _ := s.quotas.ResourceQuotas(namespace).List(labels.Everything()) // a cache never fails
	var bounds []placement.Bound
	for _, quota := range quotas {
		if bound, binds := boundOf(quota); binds {
			bounds = append(bounds, bound)
		}
	}
	slices.SortFunc(bounds, func(a, b placement.Bound) int { return cmp.Compare(a.Name, b.Name) })
	s.change(func(line *placement.Line, now time.Time) {
		line.SetBounds(namespace, bounds, now)
		s.wakeOutside()
	})
}

// boundOf reads a quota, which may be nil. It reports whether that bounds lent resources.
func boundOf(quota *corev1.ResourceQuota) (bound placement.Bound, binds bool) {
	if quota == nil {
		return placement.Bound{}, false
	}
	hard := func(name corev1.ResourceName) int64 {
		if amount, stated := quota.Spec.Hard[corev1.DefaultResourceRequestsPrefix+name]; stated {
			return reclaimed.Value(amount)
		}
		return reclaimed.Saturated
	}
	// The API server's own code judges the scopes. It goes by the status, which a new quota does not have yet.
	enforced := &corev1.ResourceQuota{Spec: quota.Spec, Status: corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard}}
	evaluator := evaluators.NewPodEvaluator(nil, clock.RealClock{})
	bound = placement.Bound{
		Name: quota.Name,
		Hard: reclaimed.Resources{CPU: hard(v1alpha1.ResourceMilliCPU), Memory: hard(v1alpha1.ResourceMemory)},
		Covers: func(pod *corev1.Pod) bool {
			covers, err := evaluator.Matches(enforced, pod)
			return covers || err != nil
		},
	}
	return bound, min(bound.Hard.CPU, bound.Hard.Memory) < reclaimed.Saturated
}
