package admission

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/kubernetes/pkg/apis/core"
	corev1conversion "k8s.io/kubernetes/pkg/apis/core/v1"
	quota "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// boostPod refuses a malformed request. Whatever else is in the way, the pod starts unboosted.
func (w *Webhooks) boostPod(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	request, err := boost.Requested(pod)
	if request == nil {
		return nil, err
	}
	if !w.CanResize {
		return []string{"startup boost skipped: this cluster has no in-place resize to end it with"}, nil
	}
	bounds, err := ReadBounds(ctx, w.Live, pod.Namespace)
	if err != nil {
		return []string{"startup boost skipped: " + err.Error()}, nil
	}
	unboosted, risk := boost.Unboosted(pod.DeepCopy()), w.placementRisk(ctx, pod)
	admits := func(candidate *corev1.Pod) error {
		if risk != nil && boost.RequestedCPU(candidate) > boost.RequestedCPU(unboosted) {
			return fmt.Errorf("%w; %w", risk, boost.ErrLater)
		}
		if err := bounds.FitsQuotas(candidate, unboosted, false); err != nil {
			return fmt.Errorf("%w; %w", err, boost.ErrLater)
		}
		return bounds.FitsRanges(candidate)
	}
	limits := boost.Limits{MaxCPU: w.MaxBoostCPU, Admits: admits}
	if autoscaler := w.autoscalerOf(ctx, pod, corev1.ResourceCPU); autoscaler != nil {
		limits.Autoscaler = autoscaler.Name
	}
	return request.Apply(pod, limits)
}

// placementRisk says why the pod must be placed by its own request. Without a risk, the worst that a raised one can do
// is to find no node, and then the controller lowers it.
// Until the boost ends, a raised request still counts like any other: a pod of higher priority may preempt before it can give way.
func (w *Webhooks) placementRisk(ctx context.Context, pod *corev1.Pod) error {
	var classes schedulingv1.PriorityClassList
	switch err := w.Cache.List(ctx, &classes); {
	case err != nil:
		return err
	case pod.Spec.NodeName != "":
		return errors.New("the pod names its node, whose kubelet could refuse a raised request")
	case len(pod.Spec.SchedulingGates) > 0 || pod.Spec.SchedulerName != corev1.DefaultSchedulerName && !w.namesOurScheduler(pod):
		return errors.New("a gate or another scheduler could charge a raised request to a queue")
	case boost.MayPreempt(pod, classes.Items):
		return errors.New("a raised request could preempt an online pod")
	}
	return nil
}

// Bounds are a namespace's LimitRanges and quotas. They judge a pod with the API server's own code.
type Bounds struct {
	ranges corev1.LimitRangeList
	quotas corev1.ResourceQuotaList
}

// ReadBounds needs a live reader: a cache would not yet show the quota that a pod's siblings have just used.
func ReadBounds(ctx context.Context, live client.Reader, namespace string) (*Bounds, error) {
	b := &Bounds{}
	if err := errors.Join(live.List(ctx, &b.ranges, client.InNamespace(namespace)), live.List(ctx, &b.quotas, client.InNamespace(namespace))); err != nil {
		return nil, fmt.Errorf("the namespace's LimitRanges and quotas cannot be read: %w", err)
	}
	return b, nil
}

// FitsRanges says why a LimitRange refuses the pod.
func (b *Bounds) FitsRanges(pod *corev1.Pod) error {
	var internal core.Pod
	if err := corev1conversion.Convert_v1_PodSpec_To_core_PodSpec(&pod.Spec, &internal.Spec, nil); err != nil {
		return err
	}
	for i := range b.ranges.Items {
		if err := limitranger.PodValidateLimitFunc(&b.ranges.Items[i], &internal); err != nil {
			return fmt.Errorf("LimitRange %q: %w", b.ranges.Items[i].Name, err)
		}
	}
	return nil
}

// FitsQuotas says why the pod may not grow from its base. Unless it may share, it takes no more of a quota.
// If it may, it takes up to half of what is left, and leaves room for one more like its base.
// A pod that is created later may still find the quota short until the boost ends.
func (b *Bounds) FitsQuotas(pod, base *corev1.Pod, share bool) error {
	evaluator := quota.NewPodEvaluator(nil, clock.RealClock{})
	usage, usageErr := evaluator.Usage(pod)
	baseUsage, baseErr := evaluator.Usage(base)
	if err := errors.Join(usageErr, baseErr); err != nil {
		return err
	}
	for i := range b.quotas.Items {
		q := &b.quotas.Items[i]
		if applies, _ := evaluator.Matches(q, pod); !applies {
			continue
		}
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceRequestsCPU, corev1.ResourceLimitsCPU} {
			hard, bounded := q.Status.Hard[name]
			own, left := reclaimed.MilliValue(baseUsage[name]), reclaimed.MilliValue(hard)-reclaimed.MilliValue(q.Status.Used[name])
			if extra := reclaimed.MilliValue(usage[name]) - own; bounded && extra > 0 && (!share || extra > min(left/2, left-own)) {
				return fmt.Errorf("ResourceQuota %q: other pods may need its %s", q.Name, name)
			}
		}
	}
	return nil
}

// HasQuota reports whether the namespace has any.
func (b *Bounds) HasQuota() bool { return len(b.quotas.Items) > 0 }
