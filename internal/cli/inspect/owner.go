package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// OwnerExplanation sums up the pods of a Job or another owner.
type OwnerExplanation struct {
	Owner   string `json:"owner"`
	Summary string `json:"summary"`
	// Pods counts them by state.
	Pods map[string]int `json:"pods"`
	// Outcome is Complete or Failed, for a Job that has ended.
	Outcome string   `json:"outcome,omitempty"`
	Details []string `json:"details,omitempty"`
	// Story is what a Job's events say has happened to it and to its pods, the oldest first.
	Story  []Episode `json:"story,omitempty"`
	Advice []string  `json:"advice,omitempty"`
	// Examples explain the oldest pod in each state that may need it.
	Examples []*PodExplanation `json:"examples,omitempty"`
}

// ExplainOwner follows owners of owners too, as from a CronJob through its Jobs.
func ExplainOwner(ctx context.Context, c client.Reader, now time.Time, kind schema.GroupVersionKind, key client.ObjectKey) (*OwnerExplanation, error) {
	e := &OwnerExplanation{Owner: kind.Kind + " " + key.String(), Pods: map[string]int{}}
	family := &family{reader: c, kind: kind, key: key, known: map[types.UID]bool{}}
	owner, missing := family.read(ctx, kind, key.Name)
	family.uid = owner.UID
	if job := new(batchv1.Job); kind.GroupKind() == batchv1.SchemeGroupVersion.WithKind("Job").GroupKind() && client.IgnoreNotFound(c.Get(ctx, key, job)) == nil {
		e.tellStory(ctx, c, key, job)
	}
	oldest := map[string]*corev1.Pod{}
	if err := EachPage(ctx, c, func(page *corev1.PodList) {
		for i := range page.Items {
			if pod := &page.Items[i]; family.includes(ctx, pod.OwnerReferences) {
				state := stateOf(pod)
				if e.Pods[state]++; oldest[state] == nil || pod.CreationTimestamp.Before(&oldest[state].CreationTimestamp) {
					oldest[state] = pod
				}
			}
		}
	}, client.InNamespace(key.Namespace)); err != nil {
		return nil, err
	}
	subject := e.Owner + map[string]string{string(batchv1.JobComplete): " is complete, and", string(batchv1.JobFailed): " has failed, and"}[e.Outcome]
	switch {
	case len(oldest) > 0:
	case apierrors.IsNotFound(missing) && len(e.Story) > 0:
		e.Summary = e.Owner + " is gone."
		return e, nil
	case e.Outcome != "" || len(e.Story) > 0:
		e.Summary = subject + " has no pods now."
		return e, nil
	default:
		e.Summary = e.Owner + " has no pods. If it is new, ask again in a moment. Otherwise its events say why: kubectl describe -n " + key.Namespace + " " + strings.ToLower(kind.Kind) + "/" + key.Name
		return e, missing
	}
	var counts []string
	total := 0
	for _, state := range slices.Sorted(maps.Keys(oldest)) {
		counts, total = append(counts, fmt.Sprint(e.Pods[state], " ", state)), total+e.Pods[state]
		if state == string(corev1.PodSucceeded) {
			continue
		}
		example, err := ExplainPod(ctx, c, now, client.ObjectKeyFromObject(oldest[state]))
		if err == nil {
			e.Examples = append(e.Examples, example)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	e.Summary = fmt.Sprintf("%s has %s: %s.", subject, Count(total, "pod"), strings.Join(counts, ", "))
	return e, nil
}

func stateOf(pod *corev1.Pod) string {
	switch {
	case reclaimed.Evicted(pod) && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed):
		return "Evicted"
	case reclaimed.Finished(pod):
		return string(pod.Status.Phase)
	case pod.DeletionTimestamp != nil:
		return "Terminating"
	case reclaimed.FellBack(pod):
		return "FellBack"
	case !reclaimed.Is(pod):
		return "Online"
	case pod.Spec.NodeName == "":
		return "Pending"
	default:
		return "Placed"
	}
}

// family is an owner and all that descends from it.
type family struct {
	reader client.Reader
	kind   schema.GroupVersionKind
	key    client.ObjectKey
	uid    types.UID // empty if the owner is gone, or cannot be read
	known  map[types.UID]bool
}

func (f *family) includes(ctx context.Context, owners []metav1.OwnerReference) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		if kind.GroupKind() == f.kind.GroupKind() && owner.Name == f.key.Name {
			return f.uid == "" || f.uid == owner.UID
		}
		if _, met := f.known[owner.UID]; !met {
			f.known[owner.UID] = false // owners may form a loop
			parent, err := f.read(ctx, kind, owner.Name)
			f.known[owner.UID] = err == nil && f.includes(ctx, parent.OwnerReferences)
		}
		return f.known[owner.UID]
	})
}

func (f *family) read(ctx context.Context, kind schema.GroupVersionKind, name string) (*metav1.PartialObjectMetadata, error) {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object, f.reader.Get(ctx, client.ObjectKey{Namespace: f.key.Namespace, Name: name}, object)
}
