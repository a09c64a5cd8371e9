package admission

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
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
	case !asksForSpare(request) || pod.DeletionTimestamp != nil:
		return admission.Allowed("")
	}
	return verdict(nil, spares{w.Live, w.Tickets.Writer, w.Tickets.Namespace}.take(ctx, &pod))
}

// asksForSpare is false in a dry run, which must spend nothing.
func asksForSpare(request admission.Request) bool {
	var eviction policyv1.Eviction
	if ptr.Deref(request.DryRun, false) || json.Unmarshal(request.Object.Raw, &eviction) != nil {
		return false
	}
	return eviction.Annotations[reclaimed.AnnotationSpareMember] == "true"
}
