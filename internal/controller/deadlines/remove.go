package deadlines

import (
	"context"
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// annotationUntracked marks a pod whose Job's finalizer is to be put back if the pod is placed after all.
const annotationUntracked = "gleaner.dev/untracked"

// remove evicts a pod that has passed its deadline. Each write names the pod's version, so none reaches one that has just been placed.
func (d *deadlines) remove(ctx context.Context, pod *corev1.Pod) error {
	if err := client.IgnoreAlreadyExists(d.client.Create(ctx, d.tickets.For(pod))); err != nil {
		return err
	}
	if err := d.untrack(ctx, pod); err != nil {
		return err
	}
	if err := writes.Evict(ctx, d.client, pod, metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}); err != nil {
		return err
	}
	d.removed(pod.Namespace)
	d.events.Eventf(pod, nil, corev1.EventTypeNormal, reclaimed.EventFellBack, "FallBack",
		"No lent room came within %.40s, so the pod is removed, and its replacement will be an ordinary pod", pod.Annotations[v1alpha1.AnnotationFallbackAfter])
	return nil
}

// untrack keeps a Job from counting the removal of a pod that never ran. Each one would use a retry, and would double the
// wait for the replacements even under a podFailurePolicy that ignores it. A Job counts only pods that have its finalizer.
func (d *deadlines) untrack(ctx context.Context, pod *corev1.Pod) error {
	if !controllerutil.ContainsFinalizer(pod, batchv1.JobTrackingFinalizer) || reclaimed.CarriesRetries(pod) {
		return nil
	}
	controllerutil.RemoveFinalizer(pod, batchv1.JobTrackingFinalizer)
	return d.writeMarks(ctx, pod, annotationUntracked, new("true"))
}

// trackAgain undoes untrack for a pod that got a node before its eviction, so that its Job counts its result.
func (d *deadlines) trackAgain(ctx context.Context, pod *corev1.Pod) error {
	if !metav1.HasAnnotation(pod.ObjectMeta, annotationUntracked) || pod.DeletionTimestamp != nil {
		return nil
	}
	controllerutil.AddFinalizer(pod, batchv1.JobTrackingFinalizer)
	return d.writeMarks(ctx, pod, annotationUntracked, nil)
}

// writeMarks stores the pod's finalizers, and sets or removes one annotation, unless the pod has changed since it was read.
func (d *deadlines) writeMarks(ctx context.Context, pod *corev1.Pod, annotation string, value *string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": pod.ResourceVersion, "finalizers": pod.Finalizers, "annotations": map[string]*string{annotation: value},
	}})
	if err != nil {
		return err
	}
	return d.client.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch))
}
