package inspect

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ErrNoPolicy is the error of ReadPolicy where there is none.
var ErrNoPolicy = errors.New(`the cluster has no ReclaimPolicy named "default", so no node lends anything`)

// ReadPolicy returns as much of the cluster's policy as can be decoded, without its status.
func ReadPolicy(ctx context.Context, c client.Reader) (*v1alpha1.ReclaimPolicy, error) {
	found, _, err := ExaminePolicy(ctx, c)
	return found, err
}

// ExaminePolicy is ReadPolicy, and also says what could not be decoded, if anything.
func ExaminePolicy(ctx context.Context, c client.Reader) (_ *v1alpha1.ReclaimPolicy, unreadable string, _ error) {
	object, err := live.Get(ctx, c, stored.PolicyKind(), client.ObjectKey{Name: v1alpha1.PolicyName})
	if err != nil {
		return nil, "", cmp.Or(client.IgnoreNotFound(err), ErrNoPolicy)
	}
	spec, err := policy.StoredSpec(object.Spec)
	if err != nil {
		unreadable = "agents cannot read the policy, and keep their last good settings: " + err.Error()
	}
	return &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: object.Name, Generation: object.Generation, Annotations: object.Annotations}, Spec: *spec}, unreadable, nil
}
