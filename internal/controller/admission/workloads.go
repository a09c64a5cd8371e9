package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// workload is a Job, a CronJob or any other kind with a pod template.
type workload struct {
	Spec struct {
		Template    corev1.PodTemplateSpec
		JobTemplate *batchv1.JobTemplateSpec
	}
}

func podOf(template *corev1.PodTemplateSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: *template.Spec.DeepCopy()}
	corev1defaults.SetDefaults_Pod(pod) // a template may give the limits alone
	return pod
}

// converts reports whether the template's pods will be reclaimed. Its callers refuse nothing, so a fault means no.
func (w *Webhooks) converts(ctx context.Context, template *corev1.PodTemplateSpec) bool {
	pod := podOf(template)
	if !w.optsIn(pod) {
		return false
	}
	spec, err := w.policySpec(ctx)
	return err == nil && spec.Admission != v1alpha1.AdmissionPassthrough && whyRefusedLoan(pod, spec) == ""
}

// keepRetries has a new Job ignore the disruptions of its reclaimed pods.
func (w *Webhooks) keepRetries(ctx context.Context, job *batchv1.Job) (warnings []string, err error) {
	if !w.converts(ctx, &job.Spec.Template) {
		return nil, nil
	}
	if whyNot := reclaimed.KeepRetries(&job.Spec, w.statesReplacement(ctx, job)); whyNot != "" {
		return []string{whyNot}, nil
	}
	return nil, nil
}

// statesReplacement tells a podReplacementPolicy that the owner wrote from the API server's default, as far as anything shows it.
func (w *Webhooks) statesReplacement(ctx context.Context, job *batchv1.Job) bool {
	const field = "podReplacementPolicy"
	applied := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
	}
	if ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed || slices.ContainsFunc(job.ManagedFields, applied) ||
		strings.Contains(job.Annotations[corev1.LastAppliedConfigAnnotation], `"`+field+`"`) {
		return true
	}
	var cronJob batchv1.CronJob
	owner := metav1.GetControllerOfNoCopy(job)
	return owner != nil && owner.Kind == "CronJob" && w.Live.Get(ctx, client.ObjectKey{Namespace: job.Namespace, Name: owner.Name}, &cronJob) == nil &&
		cronJob.Spec.JobTemplate.Spec.PodReplacementPolicy != nil
}

// warnOfWorkload speaks to whoever applies a workload whose pods will not be converted, or a CronJob whose Jobs will lose retries.
func (w *Webhooks) warnOfWorkload(ctx context.Context, request admission.Request) admission.Response {
	var object workload
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	template, job := &object.Spec.Template, object.Spec.JobTemplate
	if job != nil {
		template = &job.Spec.Template
	}
	if job != nil && w.converts(ctx, template) {
		if whyNot := reclaimed.KeepRetries(&job.Spec, job.Spec.PodReplacementPolicy != nil); whyNot != "" {
			return verdict([]string{whyNot}, nil)
		}
	}
	// This webhook only warns, so a policy that cannot be read refuses nothing.
	pod := podOf(template)
	if spec, err := w.policySpec(ctx); err == nil && w.optsIn(pod) {
		if why := whyRefusedLoan(pod, spec); why != "" {
			return verdict([]string{unconfinedMessage(why)}, nil)
		}
	}
	return verdict(nil, nil)
}
