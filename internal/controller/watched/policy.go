package watched

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Policy returns the policy's spec, which is empty where there is none. stopped is whether a switch keeps pods from being adopted.
func Policy(ctx context.Context, policies *Objects) (spec *v1alpha1.ReclaimPolicySpec, stopped bool, _ error) {
	current, err := policies.Get(ctx, client.ObjectKey{Name: v1alpha1.PolicyName})
	if err != nil {
		return nil, true, fmt.Errorf("reading the ReclaimPolicy: %w", err)
	}
	if current == nil {
		return &v1alpha1.ReclaimPolicySpec{}, true, nil
	}
	spec, _ = policy.StoredSpec(current.Spec) // the policy's status names the fault
	return spec, spec.Paused || policy.Draining(current) || spec.Admission == v1alpha1.AdmissionPassthrough, nil
}
