// Package ticket records that an owner is due an ordinary pod for one that was removed at its deadline.
// A ticket is a Lease in Gleaner's namespace, so it outlives a restart, and only one replica can use it up.
package ticket

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// LabelOwner stands for the owner, together with the pod's reclaimed.FallbackKey if it has one.
	LabelOwner = "gleaner.dev/fallback-owner"

	labelNamespace = "gleaner.dev/fallback-namespace"
	annotationPod  = "gleaner.dev/fallback-pod"
)

// Office reads and writes the tickets, never through a cache.
type Office struct {
	Live      client.Reader
	Writer    client.Writer
	Namespace string
}

// For returns the ticket of a pod that has an owner.
func (o Office) For(pod *corev1.Pod) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: o.Namespace, Name: "gleaner-fallback-" + string(pod.UID),
			Labels:      map[string]string{labelNamespace: pod.Namespace, LabelOwner: ownerLabel(pod, pod.Annotations[reclaimed.AnnotationFallbackKey])},
			Annotations: map[string]string{annotationPod: pod.Name},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(string(pod.UID))},
	}
}

// ownerLabel is a hash, since a UID is the owner's to write, and need not be a valid label.
func ownerLabel(pod *corev1.Pod, key string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(string(metav1.GetControllerOfNoCopy(pod).UID)+key)).String()
}

// Remaining returns the pod for which the ticket was written, or nil once that has been removed.
func (o Office) Remaining(ctx context.Context, ticket *coordinationv1.Lease) (*corev1.Pod, error) {
	var pod corev1.Pod
	err := o.Live.Get(ctx, client.ObjectKey{Namespace: ticket.Labels[labelNamespace], Name: ticket.Annotations[annotationPod]}, &pod)
	if err != nil || pod.UID != types.UID(ptr.Deref(ticket.Spec.HolderIdentity, "")) || pod.DeletionTimestamp != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &pod, nil
}

// Redeem uses up the ticket of a pod that the new one replaces, and reports whether there was any.
func (o Office) Redeem(ctx context.Context, pod *corev1.Pod, dryRun bool) (bool, error) {
	const pageSize = 100
	// The ticket of a pod that was stored without a key is good for any pod of its owner.
	selector, err := labels.Parse(fmt.Sprintf("%s=%s,%s in (%s,%s)",
		labelNamespace, pod.Namespace, LabelOwner, ownerLabel(pod, pod.Annotations[reclaimed.AnnotationFallbackKey]), ownerLabel(pod, "")))
	if err != nil {
		return false, err
	}
	for next := ""; ; {
		var page coordinationv1.LeaseList
		if err := o.Live.List(ctx, &page, client.InNamespace(o.Namespace), client.MatchingLabelsSelector{Selector: selector}, client.Limit(pageSize), client.Continue(next)); err != nil {
			return false, err
		}
		// An owner makes many pods at once, which should not all reach for the same ticket.
		for _, i := range rand.Perm(len(page.Items)) {
			if used, err := o.use(ctx, &page.Items[i], dryRun); used || err != nil {
				return used, err
			}
		}
		if next = page.Continue; next == "" {
			return false, nil
		}
	}
}

// RedeemIfSeen asks the API server only if a cache has a ticket for the pod. One that it misses goes to the owner's next pod.
func (o Office) RedeemIfSeen(ctx context.Context, cached client.Reader, pod *corev1.Pod, dryRun bool) (bool, error) {
	var seen coordinationv1.LeaseList
	its := client.MatchingLabels{LabelOwner: ownerLabel(pod, pod.Annotations[reclaimed.AnnotationFallbackKey])}
	if err := cached.List(ctx, &seen, client.InNamespace(o.Namespace), its, client.Limit(1)); err != nil || len(seen.Items) == 0 {
		return false, err
	}
	return o.Redeem(ctx, pod, dryRun)
}

// use passes over a ticket whose pod is still there, since that may yet be placed.
func (o Office) use(ctx context.Context, ticket *coordinationv1.Lease, dryRun bool) (bool, error) {
	if remaining, err := o.Remaining(ctx, ticket); remaining != nil || err != nil || dryRun {
		return remaining == nil && err == nil, err
	}
	err := o.Writer.Delete(ctx, ticket, client.Preconditions{UID: &ticket.UID})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}
