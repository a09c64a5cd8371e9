package admission

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// An owner's pods are alike, so it is told once. This is half of the hour for which the API server keeps an event.
	tellAgainAfter   = 30 * time.Minute
	rememberedOwners = 4096
)

type telling struct {
	owner   types.UID
	message string
}

// passingOn has the step's warnings about a workload's pod reach its owner. The API server gives them only to the
// workload's controller, where nobody reads them. So they are recorded on the pod, and left as an event on the workload.
func (w *Webhooks) passingOn(action string, next step) step {
	return func(ctx context.Context, pod *corev1.Pod) ([]string, error) {
		warnings, err := next(ctx, pod)
		owner := metav1.GetControllerOfNoCopy(pod)
		if err != nil || owner == nil || len(warnings) == 0 {
			return warnings, err
		}
		reclaimed.RecordWarnings(pod, warnings)
		told := telling{owner.UID, strings.Join(warnings, "; ")}
		if _, lately := w.told.Get(told); lately || isDryRun(ctx) {
			return warnings, nil
		}
		w.told.Add(told, nil, tellAgainAfter)
		reason := reclaimed.EventAdmissionWarning
		if reclaimed.KeptOrdinary(pod) {
			reason = reclaimed.EventUnconfined
		} else if strings.HasPrefix(told.message, notAdopted) {
			reason = adoption.EventNotAdopted
		}
		for _, ref := range w.withItsOwner(ctx, pod.Namespace, owner) {
			regarding := &corev1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: pod.Namespace, Name: ref.Name, UID: ref.UID}
			w.Events.Eventf(regarding, nil, corev1.EventTypeWarning, reason, action, "%.900s", told.message)
		}
		return warnings, nil
	}
}

// withItsOwner adds the Deployment of a ReplicaSet, or the CronJob of a Job, which is what people look at.
func (w *Webhooks) withItsOwner(ctx context.Context, namespace string, ref *metav1.OwnerReference) []*metav1.OwnerReference {
	refs := []*metav1.OwnerReference{ref}
	if !slices.Contains([]string{"batch/v1/Job", "apps/v1/ReplicaSet"}, ref.APIVersion+"/"+ref.Kind) {
		return refs
	}
	owner := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}}
	if w.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, owner) != nil {
		return refs
	}
	if above := metav1.GetControllerOfNoCopy(owner); above != nil {
		refs = append(refs, above)
	}
	return refs
}
