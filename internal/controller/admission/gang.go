package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/dialect"
)

// joinGang carries over the gang that a pod, or Volcano's annotation on its owner, declares in a peer's way.
func (w *Webhooks) joinGang(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref != nil && w.Dialects.Has("volcano") && dialect.GangOf(pod) == nil &&
		slices.Contains([]string{"batch/v1/Job", "apps/v1/ReplicaSet", "apps/v1/StatefulSet"}, ref.APIVersion+"/"+ref.Kind) {
		// One object's metadata, by name: a cache would not yet hold the owner of the first pods.
		owner := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}}
		if err := w.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}, owner); client.IgnoreNotFound(err) != nil {
			return nil, apierrors.NewInternalError(fmt.Errorf("reading the pod's owner: %w", err))
		}
		if size := owner.Annotations[dialect.VolcanoMinMember]; size != "" {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, dialect.VolcanoMinMember, size)
		}
	}
	return w.Dialects.TranslateGang(pod)
}
