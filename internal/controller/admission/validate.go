package admission

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// validatePod judges the final pod, after every mutating webhook.
func (w *Webhooks) validatePod(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	if err := w.checkPod(pod); err != nil || !reclaimed.Is(pod) {
		return nil, err
	}
	if err := w.checkConfined(ctx, pod); err != nil {
		return nil, err
	}
	return nil, w.checkNamespace(ctx, pod.Namespace)
}

func (w *Webhooks) checkPod(pod *corev1.Pod) error {
	_, toleranceErr := reclaimed.Tolerance(pod)
	errs := []error{toleranceErr}
	refuseIf := func(condition bool, format string, args ...any) {
		if condition {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	class, classed := pod.Labels[v1alpha1.LabelClass]
	refuseIf(classed && class != v1alpha1.ClassOnline && class != v1alpha1.ClassReclaimed,
		"label %s must be %q or %q, not %q", v1alpha1.LabelClass, v1alpha1.ClassOnline, v1alpha1.ClassReclaimed, class)
	mark, marked := pod.Labels[v1alpha1.LabelReclaimed]
	if !reclaimed.Is(pod) && (!marked || !w.optsIn(pod)) {
		refuseIf(marked, "label %s is for reclaimed pods, and this pod is online", v1alpha1.LabelReclaimed)
		refuseIf(w.optsIn(pod) && !reclaimed.IsMirror(pod), "the pod opts in but was not converted: a webhook that runs after Gleaner's changed it")
		return errors.Join(errs...)
	}
	if class == v1alpha1.ClassOnline {
		return fmt.Errorf("label %s says %s, but the pod requests lent resources", v1alpha1.LabelClass, class)
	}
	original, recordErr := reclaimed.OriginalResources(pod)
	errs = append(errs, recordErr)
	const cause = "did a webhook change it after Gleaner's last pass?"
	refuseIf(pod.Spec.NodeName != "", "a reclaimed pod must not have a nodeName, with which it would skip the node's offer: select the node by its label %s", corev1.LabelHostname)
	if !reclaimed.ByName(pod) {
		// Any other scheduler would see a pod that needs nothing, and put it anywhere.
		refuseIf(!w.namesOurScheduler(pod), "a reclaimed pod must have schedulerName: %s, not %q", w.SchedulerNames[0], pod.Spec.SchedulerName)
		sized := metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationSizedFrom)
		refuseIf(w.namesOurScheduler(pod) && recordErr == nil && !sized && reclaimed.Requests(pod) != sizeOf(pod, original), "annotation %s is not what the pod requests; %s", v1alpha1.AnnotationLent, cause)
	}
	refuseIf(marked && mark != "true", "label %s must be \"true\", not %q", v1alpha1.LabelReclaimed, mark)
	refuseIf(ptr.Deref(pod.Spec.Priority, 0) >= reclaimed.PriorityBound, "a reclaimed pod's priority must be below %d; %s", reclaimed.PriorityBound, cause)
	refuseIf(pod.Spec.Resources != nil && hasNative(pod.Spec.Resources), "a reclaimed pod must have no pod-level cpu or memory; %s", cause)
	for container := range reclaimed.Containers(pod) {
		refuseIf(hasNative(&container.Resources), "container %q of a reclaimed pod has native cpu or memory; %s", container.Name, cause)
	}
	return errors.Join(errs...)
}

func (w *Webhooks) checkNamespace(ctx context.Context, name string) error {
	spec, err := w.policySpec(ctx)
	if err != nil || spec.NamespaceSelector == nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(spec.NamespaceSelector)
	if err != nil {
		return fmt.Errorf("the ReclaimPolicy's namespaceSelector is invalid: %w", err)
	}
	if selector.Empty() {
		return nil
	}
	// Ask the API server before refusing: the namespace may have been made or labelled a moment ago.
	for _, reader := range []client.Reader{w.Cache, w.Live} {
		var namespace corev1.Namespace
		if err = reader.Get(ctx, client.ObjectKey{Name: name}, &namespace); err == nil && selector.Matches(labels.Set(namespace.Labels)) {
			return nil
		}
	}
	if err != nil {
		return apierrors.NewInternalError(fmt.Errorf("reading the pod's namespace: %w", err))
	}
	return fmt.Errorf("namespace %q may not run reclaimed pods: it does not match the ReclaimPolicy's namespaceSelector (%s)", name, selector)
}
