package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// whyRefusedLoan says why the pod may not run on lent resources. It is empty if it may.
func whyRefusedLoan(pod *corev1.Pod, spec *v1alpha1.ReclaimPolicySpec) string {
	if spec.AllowUnconfined {
		return ""
	}
	return reclaimed.WhyUnconfined(pod)
}

func unconfinedMessage(why string) string {
	return "the pod runs as an ordinary one, since Gleaner cannot confine it: " + why + ". Remove that, or set allowUnconfined in the ReclaimPolicy"
}

// keepOrdinary makes an ordinary pod of one that opted in and cannot be confined.
func (w *Webhooks) keepOrdinary(pod *corev1.Pod, why string, ofPeer bool) (warnings []string, err error) {
	warnings, err = w.makeOrdinary(pod, ofPeer)
	if err != nil {
		return nil, err
	}
	delete(pod.Labels, v1alpha1.LabelFellBack)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationUnconfined, why)
	return append([]string{unconfinedMessage(why)}, warnings...), nil
}

// checkConfined refuses a reclaimed pod that has become unconfined since its conversion.
func (w *Webhooks) checkConfined(ctx context.Context, pod *corev1.Pod) error {
	spec, err := w.policySpec(ctx)
	if err != nil {
		return err
	}
	if why := whyRefusedLoan(pod, spec); why != "" {
		return fmt.Errorf("a reclaimed pod must stay within its limits unless the ReclaimPolicy has allowUnconfined, but %s", why)
	}
	return nil
}

// validateEphemeral judges the containers that kubectl debug adds. By then it is too late to make the pod an ordinary one.
func (w *Webhooks) validateEphemeral(ctx context.Context, request admission.Request) admission.Response {
	var pod, old corev1.Pod
	if err := errors.Join(json.Unmarshal(request.Object.Raw, &pod), json.Unmarshal(request.OldObject.Raw, &old)); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if !reclaimed.Is(&pod) || reclaimed.WhyUnconfined(&old) != "" {
		return verdict(nil, nil)
	}
	return verdict(nil, w.checkConfined(ctx, &pod))
}
