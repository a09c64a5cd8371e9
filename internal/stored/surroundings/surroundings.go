// Package surroundings reads what a pod's adoption depends on, for the webhook and for a preview.
package surroundings

import (
	"context"
	"errors"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/adoption"
)

// Read returns a namespace's objects, which must not be changed.
func Read(ctx context.Context, c client.Reader, namespace string) (*adoption.Surroundings, error) {
	around := &adoption.Surroundings{}
	err := c.Get(ctx, client.ObjectKey{Name: namespace}, &around.Namespace)
	for _, list := range []client.ObjectList{&around.LimitRanges, &around.Quotas, &around.Autoscalers, &around.Budgets} {
		err = errors.Join(err, c.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy))
	}
	return around, err
}

// ReadOwner reads a pod's Job or TaskRun. Nothing more is needed of other owners.
func ReadOwner(ctx context.Context, c client.Reader, pod *corev1.Pod) (owner adoption.Owner, _ error) {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return owner, nil
	}
	switch key := (client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}); {
	case ref.Kind == "Job" && ref.APIVersion == batchv1.SchemeGroupVersion.String():
		var job batchv1.Job
		if err := c.Get(ctx, key, &job); err != nil {
			return owner, err
		}
		job.ObjectMeta, job.Spec.Template = metav1.ObjectMeta{OwnerReferences: job.OwnerReferences}, corev1.PodTemplateSpec{} // it is kept for a while
		owner.Job = &job
	case ref.Kind == "TaskRun" && strings.HasPrefix(ref.APIVersion, "tekton.dev/"):
		var run unstructured.Unstructured
		run.SetAPIVersion(ref.APIVersion)
		run.SetKind(ref.Kind)
		if err := c.Get(ctx, key, &run); err != nil {
			return owner, err
		}
		owner.Retries, _, _ = unstructured.NestedInt64(run.Object, "spec", "retries")
	}
	return owner, nil
}
