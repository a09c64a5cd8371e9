package cli

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// switchNamespace drains or resumes the namespace of -n, and returns its name.
func (a *app) switchNamespace(ctx context.Context, c client.Client, drained, dryRun bool) (string, error) {
	name, err := a.namespace()
	if err != nil || *a.kube.Namespace == "" {
		return "", errors.Join(err, errors.New("--namespace needs a name"))
	}
	var mark any
	outcome := "resumed"
	if drained {
		mark, outcome = "true", "now runs new pods as ordinary ones"
	}
	if dryRun {
		c, outcome = client.NewDryRunClient(c), outcome+" (dry run)"
	}
	if err := mergePatch(ctx, c, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, annotationsPatch(map[string]any{v1alpha1.AnnotationDraining: mark})); err != nil {
		return "", err
	}
	say(a.Out, "namespace/%s %s", name, outcome)
	return name, nil
}
