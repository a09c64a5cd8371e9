package admission

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// confineEviction lets an agent evict only its own node's reclaimed pods. The API server calls it for agents alone.
// An admission policy cannot do this, as an Eviction does not show the pod.
func (w *Webhooks) confineEviction(ctx context.Context, request admission.Request) admission.Response {
	claim := request.UserInfo.Extra[serviceaccount.NodeNameKey]
	if len(claim) != 1 || claim[0] == "" {
		return admission.Denied("the agent's token names no node: it must be bound to the agent's pod")
	}
	var pod corev1.Pod
	if err := w.Live.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Name}, &pod); err != nil {
		return verdict(nil, err) // keeps a NotFound, which tells the agent that its victim has gone
	}
	switch {
	case pod.Spec.NodeName != claim[0]:
		return admission.Denied(fmt.Sprintf("the agent of node %q may evict only pods of that node", claim[0]))
	case !reclaimed.Is(&pod):
		return admission.Denied("an agent may evict only reclaimed pods, and this pod is online")
	}
	asked := askedBy(request)
	if asked[reclaimed.AnnotationSpareMember] == "true" && pod.DeletionTimestamp == nil {
		if err := (spares{w.Live, w.Tickets.Writer, w.Tickets.Namespace}).take(ctx, &pod); err != nil {
			return verdict(nil, err)
		}
	}
	// The node needs its memory back whether or not the pod's Job learns why.
	if err := w.noteCause(ctx, &pod, asked); client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "The pod's conditions do not say why it is evicted")
	}
	return admission.Allowed("")
}

// askedBy returns the Eviction's annotations. A dry run has none, since it must change nothing.
func askedBy(request admission.Request) map[string]string {
	var eviction policyv1.Eviction
	if ptr.Deref(request.DryRun, false) || json.Unmarshal(request.Object.Raw, &eviction) != nil {
		return nil
	}
	return eviction.Annotations
}

// noteCause sets the conditions by which a Job's podFailurePolicy goes. Agents may not write a pod's status themselves.
func (w *Webhooks) noteCause(ctx context.Context, pod *corev1.Pod, asked map[string]string) error {
	var conditions []corev1.PodCondition
	add := func(kind corev1.PodConditionType, reason, message string) {
		conditions = append(conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message, LastTransitionTime: metav1.Now()})
	}
	if asked[reclaimed.AnnotationKilled] == "true" {
		add(corev1.DisruptionTarget, v1alpha1.EventKilledForMemory, "Gleaner's agent killed the pod, since its node was about to run out of memory")
	}
	if asked[reclaimed.AnnotationOutgrown] == "true" {
		add(v1alpha1.PodOutgrown, v1alpha1.EventEvictedForMemory, "The pod is evicted because of the memory that it holds beyond its request")
	}
	if len(conditions) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": pod.UID}, "status": map[string]any{"conditions": conditions}})
	if err != nil {
		return err
	}
	return w.Statuses.Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, patch))
}
