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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const failsTheJob = "removing its pods at their " + v1alpha1.AnnotationFallbackAfter + " would fail the Job: " +
	"give it a podFailurePolicy rule that ignores DisruptionTarget"

// fallsBack reports whether the pod replaces one that was removed at its deadline.
func (w *Webhooks) fallsBack(ctx context.Context, pod *corev1.Pod) (bool, error) {
	after, err := reclaimed.FallbackAfter(pod.Annotations)
	// A pod with our label has been through here already.
	if err != nil || after == 0 || metav1.GetControllerOfNoCopy(pod) == nil || pod.Labels[v1alpha1.LabelReclaimed] != "" {
		return false, err
	}
	request, err := admission.RequestFromContext(ctx)
	if err != nil {
		return false, err
	}
	due, err := w.Tickets.Redeem(ctx, pod, ptr.Deref(request.DryRun, false))
	if err != nil {
		return false, apierrors.NewInternalError(fmt.Errorf("reading whether the pod replaces one that passed its deadline: %w", err))
	}
	return due, nil
}

func (w *Webhooks) deadlineWarnings(ctx context.Context, pod *corev1.Pod) []string {
	if !metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter) {
		return nil
	}
	owner, job := metav1.GetControllerOfNoCopy(pod), &batchv1.Job{}
	switch {
	case owner == nil:
		return []string{v1alpha1.AnnotationFallbackAfter + " has no effect: the pod has no owner that would replace it"}
	case owner.APIVersion+"/"+owner.Kind == "batch/v1/Job" &&
		w.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, job) == nil && reclaimed.RemovalFails(&job.Spec):
		return []string{failsTheJob}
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
	}
	switch after, err := reclaimed.FallbackAfter(job.Template.Annotations); {
	case err != nil:
		return verdict([]string{"its pods will be refused: " + err.Error()}, nil)
	case after == 0:
		return verdict([]string{v1alpha1.AnnotationFallbackAfter + " has no effect here: put it on the pod template"}, nil)
	case reclaimed.RemovalFails(job):
		return verdict([]string{failsTheJob}, nil)
	}
	return verdict(nil, nil)
}
