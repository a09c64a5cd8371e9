package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const usesRetries = "when an index has failed, removing its next pod at its " + v1alpha1.AnnotationFallbackAfter + " uses a retry: " +
	"give the Job a podFailurePolicy rule that ignores DisruptionTarget"

// fallsBack gives a pod with a deadline its key, and reports whether it replaces one that was removed.
func (w *Webhooks) fallsBack(ctx context.Context, pod *corev1.Pod) (bool, error) {
	after, err := reclaimed.FallbackAfter(pod.Annotations)
	// A pod with our label has been through here already.
	if err != nil || after == 0 || metav1.GetControllerOfNoCopy(pod) == nil || pod.Labels[v1alpha1.LabelReclaimed] != "" {
		return false, err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, reclaimed.AnnotationFallbackKey, reclaimed.FallbackKey(pod))
	due, err := w.Tickets.Redeem(ctx, pod, isDryRun(ctx))
	if err != nil {
		return false, apierrors.NewInternalError(fmt.Errorf("reading whether the pod replaces one that passed its deadline: %w", err))
	}
	return due, nil
}

func deadlineWarnings(pod *corev1.Pod) []string {
	switch {
	case !metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter):
		return nil
	case metav1.GetControllerOfNoCopy(pod) == nil:
		return []string{v1alpha1.AnnotationFallbackAfter + " has no effect: the pod has no owner that would replace it"}
	case pod.Spec.SchedulingGroup != nil:
		return []string{v1alpha1.AnnotationFallbackAfter + " has no effect on a member of Kubernetes' own PodGroup"}
	}
	return nil
}

// warnOfDeadline speaks to whoever applies a Job or a CronJob. Only their controller sees the warnings about their pods.
func warnOfDeadline(_ context.Context, request admission.Request) admission.Response {
	var object struct {
		Spec struct {
			batchv1.JobSpec
			JobTemplate *batchv1.JobTemplateSpec
		}
	}
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	job := &object.Spec.JobSpec
	if object.Spec.JobTemplate != nil {
		job = &object.Spec.JobTemplate.Spec
		reclaimed.KeepRetries(job, job.PodReplacementPolicy != nil) // as each of its Jobs will be admitted
	}
	switch after, err := reclaimed.FallbackAfter(job.Template.Annotations); {
	case err != nil:
		return verdict([]string{"its pods will be refused: " + err.Error()}, nil)
	case after == 0:
		return verdict([]string{v1alpha1.AnnotationFallbackAfter + " has no effect here: put it on the pod template"}, nil)
	case reclaimed.RemovalUsesRetries(job):
		return verdict([]string{usesRetries}, nil)
	}
	return verdict(nil, nil)
}
