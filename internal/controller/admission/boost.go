package admission

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/apis/core"
	corev1conversion "k8s.io/kubernetes/pkg/apis/core/v1"
	quota "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"gleaner.dev/gleaner/internal/rules/boost"
)

// boostPod refuses a malformed request. Whatever else is in the way, the pod starts unboosted.
func (w *Webhooks) boostPod(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	request, err := boost.Requested(pod)
	if request == nil {
		return nil, err
	}
	// The warnings for a workload's pod go to its controller, where its owner does not see them.
	defer func() {
		if len(warnings) > 0 {
			log.FromContext(ctx).Info("A startup boost was reduced or skipped", "generateName", pod.GenerateName, "warnings", warnings)
		}
	}()
	if !w.CanResize {
		return []string{"startup boost skipped: this cluster has no in-place resize to end it with"}, nil
	}
	// A cache would not yet show the quota that the pod's siblings have just used.
	var bounds namespaceBounds
	inNamespace := client.InNamespace(pod.Namespace)
	if err := errors.Join(w.Live.List(ctx, &bounds.ranges, inNamespace), w.Live.List(ctx, &bounds.quotas, inNamespace)); err != nil {
		return []string{"startup boost skipped: the namespace's LimitRanges and quotas cannot be read: " + err.Error()}, nil
	}
	return request.Apply(pod, boost.Limits{MaxCPU: w.MaxBoostCPU, Admits: bounds.admits, Autoscaler: w.utilizationAutoscaler(ctx, pod)})
}

// namespaceBounds judges a pod with the API server's own code.
type namespaceBounds struct {
	ranges corev1.LimitRangeList
	quotas corev1.ResourceQuotaList
}

func (b *namespaceBounds) admits(pod *corev1.Pod) error {
	var internal core.Pod
	if err := corev1conversion.Convert_v1_PodSpec_To_core_PodSpec(&pod.Spec, &internal.Spec, nil); err != nil {
		return err
	}
	for i := range b.ranges.Items {
		if err := limitranger.PodValidateLimitFunc(&b.ranges.Items[i], &internal); err != nil {
			return fmt.Errorf("LimitRange %q: %w", b.ranges.Items[i].Name, err)
		}
	}
	for i := range b.quotas.Items {
		if err := fitsQuota(pod, &b.quotas.Items[i]); err != nil {
			return fmt.Errorf("ResourceQuota %q: %w", b.quotas.Items[i].Name, err)
		}
	}
	return nil
}

func fitsQuota(pod *corev1.Pod, resourceQuota *corev1.ResourceQuota) error {
	evaluator := quota.NewPodEvaluator(nil, clock.RealClock{})
	if applies, err := evaluator.Matches(resourceQuota, pod); !applies {
		return err
	}
	usage, err := evaluator.Usage(pod)
	if err != nil {
		return err
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceRequestsCPU, corev1.ResourceLimitsCPU} {
		left, bounded := resourceQuota.Status.DeepCopy().Hard[name]
		left.Sub(resourceQuota.Status.Used[name])
		if needed := usage[name]; bounded && !needed.IsZero() && needed.Cmp(left) > 0 {
			return fmt.Errorf("the pod would need %s %s, and %s is left", name, &needed, &left)
		}
	}
	return nil
}
