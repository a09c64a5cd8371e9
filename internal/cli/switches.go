package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// switchChange is what a command does to the switches, as merge patches of a Node and of the policy.
// A pause and a drain each set only their own switch, so neither can undo the other.
type switchChange struct {
	outcome      string
	node, policy map[string]any
}

func pausing() switchChange {
	return switchChange{
		outcome: "paused",
		node:    annotationsPatch(map[string]any{v1alpha1.AnnotationPaused: "true"}),
		policy:  map[string]any{"spec": map[string]any{"paused": true}},
	}
}

func draining() switchChange {
	patch := annotationsPatch(map[string]any{v1alpha1.AnnotationDraining: "true"})
	return switchChange{outcome: "stopped lending", node: patch, policy: patch}
}

// resuming removes spec.paused. A false would belong to this command, and conflict with a later true from Helm.
func resuming() switchChange {
	policy := annotationsPatch(map[string]any{v1alpha1.AnnotationDraining: nil})
	policy["spec"] = map[string]any{"paused": nil}
	return switchChange{
		outcome: "resumed",
		node:    annotationsPatch(map[string]any{v1alpha1.AnnotationPaused: nil, v1alpha1.AnnotationDraining: nil}),
		policy:  policy,
	}
}

func annotationsPatch(annotations map[string]any) map[string]any {
	return map[string]any{"metadata": map[string]any{"annotations": annotations}}
}

// throw changes the nodes' switches or, given none, the cluster's. It patches just the switch, so that nothing else is judged.
func throw(ctx context.Context, c client.Client, nodes []string, change switchChange, dryRun bool, out io.Writer) error {
	if dryRun {
		c = client.NewDryRunClient(c)
		change.outcome += " (dry run)"
	}
	if len(nodes) == 0 {
		// Undecoded, since the switch must work on a policy that Go cannot read.
		object := live.Ref(stored.PolicyKind(), client.ObjectKey{Name: v1alpha1.PolicyName})
		err := mergePatch(ctx, c, object, change.policy)
		if apierrors.IsNotFound(err) {
			return inspect.ErrNoPolicy
		}
		if err == nil {
			say(out, "cluster %s", change.outcome)
		}
		return err
	}
	var errs []error
	for _, name := range nodes {
		if err := mergePatch(ctx, c, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, change.node); err != nil {
			errs = append(errs, err)
		} else {
			say(out, "node/%s %s", name, change.outcome)
		}
	}
	return errors.Join(errs...)
}

func mergePatch(ctx context.Context, c client.Client, object client.Object, patch map[string]any) error {
	encoded, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, encoded))
}
