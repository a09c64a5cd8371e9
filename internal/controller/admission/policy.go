package admission

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func (w *Webhooks) validatePolicy(ctx context.Context, request admission.Request) admission.Response {
	var proposed, old stored.Object
	if err := json.Unmarshal(request.Object.Raw, &proposed); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	spec, err := policy.StoredSpec(proposed.Spec)
	if err != nil {
		return verdict(nil, err)
	}
	var oldSpec *v1alpha1.ReclaimPolicySpec
	if json.Unmarshal(request.OldObject.Raw, &old) == nil {
		oldSpec, _ = policy.StoredSpec(old.Spec) // a stored fault must not block its own repair
	}
	var nodes corev1.NodeList
	listErr := w.Cache.List(ctx, &nodes)
	warnings, errs := policy.Review(oldSpec, spec, nodes.Items)
	if listErr != nil {
		warnings = append(warnings, "the policy was not checked against existing nodes: "+listErr.Error())
	}
	if len(errs) > 0 {
		return verdict(warnings, apierrors.NewInvalid(stored.PolicyKind().GroupKind(), proposed.Name, errs))
	}
	return verdict(warnings, nil)
}
