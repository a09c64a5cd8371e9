// Package adoption decides which pods that did not opt in become reclaimed ones. It does no I/O and reads no clock.
package adoption

import (
	"hash/fnv"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// EventNotAdopted is the reason of the event that tells an owner why its pods stay ordinary.
const EventNotAdopted = "NotAdopted"

const defaultFallbackAfter = 10 * time.Minute

// Owner is what is known of a pod's owner, beyond the reference to it.
type Owner struct {
	// Job is nil for another kind, or if it cannot be read.
	Job *batchv1.Job
	// Retries are those of a Tekton TaskRun.
	Retries int64
}

// Kinds returns the owner kinds that a rule adopts.
func Kinds(rule *v1alpha1.AdoptionRule) []string {
	if len(rule.OwnerKinds) == 0 {
		return []string{"Job"}
	}
	return rule.OwnerKinds
}

// FallbackAfter returns how long the rule's pods may wait.
func FallbackAfter(rule *v1alpha1.AdoptionRule) time.Duration {
	return ptr.Deref(rule.FallbackAfter, metav1.Duration{Duration: defaultFallbackAfter}).Duration
}

// Covers reports whether the rule is for the namespace. None is for Kubernetes' own, or for Gleaner's, which is home.
func Covers(rule *v1alpha1.AdoptionRule, namespace *corev1.Namespace, home string) bool {
	return namespace.Name != home && !strings.HasPrefix(namespace.Name, "kube-") && !policy.Draining(namespace) &&
		rule.NamespaceSelector != nil && selects(rule.NamespaceSelector, namespace.Labels)
}

// RuleFor returns the first rule that matches the pod, or nil.
func RuleFor(rules []v1alpha1.AdoptionRule, namespace *corev1.Namespace, home string, pod *corev1.Pod, owner Owner) *v1alpha1.AdoptionRule {
	kinds := kindsOf(pod, owner)
	for i := range rules {
		rule := &rules[i]
		named := slices.ContainsFunc(Kinds(rule), func(kind string) bool { return slices.Contains(kinds, kind) })
		if named && Covers(rule, namespace, home) && selects(rule.PodSelector, pod.Labels) {
			return rule
		}
	}
	return nil
}

// selects takes an absent selector for all, and a malformed one for none.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

func kindsOf(pod *corev1.Pod, owner Owner) []string {
	switch ref := metav1.GetControllerOfNoCopy(pod); {
	case ref == nil:
		return []string{v1alpha1.OwnerNone}
	case ref.Kind == "ReplicaSet" && pod.Labels["pod-template-hash"] != "":
		return []string{ref.Kind, "Deployment"}
	case owner.Job != nil && metav1.GetControllerOfNoCopy(owner.Job) != nil:
		return []string{ref.Kind, metav1.GetControllerOfNoCopy(owner.Job).Kind}
	default:
		return []string{ref.Kind}
	}
}

// Chosen reports whether the pod's workload is within the rule's percent. A higher percent keeps those of a lower one.
func Chosen(rule *v1alpha1.AdoptionRule, pod *corev1.Pod) bool {
	hash := fnv.New64a()
	hash.Write([]byte(pod.Namespace + "/" + sizing.Workload(pod)))
	return v1alpha1.Percent(hash.Sum64()%100) < ptr.Deref(rule.Percent, 100)
}

// OptsOut reports whether a pod is to be left alone without a word.
func OptsOut(pod *corev1.Pod) bool {
	return pod.Labels[v1alpha1.LabelClass] == v1alpha1.ClassOnline || reclaimed.FellBack(pod) || reclaimed.IsMirror(pod)
}

// PodOf returns a pod as a workload of one of Kubernetes' own kinds would make it.
func PodOf(kind string, workload *metav1.ObjectMeta, template *corev1.PodTemplateSpec) *corev1.Pod {
	template = template.DeepCopy()
	pod, owner := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.OwnerReference{Kind: kind, Name: workload.Name, Controller: new(true)}
	switch kind {
	case "CronJob":
		owner.Kind, owner.Name = "Job", workload.Name+"-00000000"
	case "Deployment":
		owner.Kind, owner.Name = "ReplicaSet", workload.Name+"-0"
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "pod-template-hash", "0")
	}
	pod.Namespace, pod.OwnerReferences = workload.Namespace, []metav1.OwnerReference{owner}
	return pod
}
