// Package choice decides which of a recording's pods are batch work, and on what terms each would be moved. It asks admission's own rules.
package choice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Choice is what the user has said. Call Label before Terms.
type Choice struct {
	BatchNamespaces, BatchOwnerKinds []string
	// Lenders picks the nodes that may lend. It is nil for all.
	Lenders labels.Selector
	Policy  v1alpha1.ReclaimPolicySpec
	// Nodes and Namespaces have labels that the recording may lack.
	Nodes      []corev1.Node
	Namespaces []corev1.Namespace

	namespaces map[string]*corev1.Namespace
	podKeys    []string
}

// Pod is what a recording shows of one.
type Pod struct {
	Namespace, OwnerKind, OwnerName, PriorityClass string
	Labels                                         Exported
	HostNetwork, HasDevice, Reclaimed              bool
}

// Workload names the pod's as admission would. It is empty for a pod without an owner.
func (p *Pod) Workload() string {
	if p.OwnerKind == "" {
		return p.Labels.get(v1alpha1.LabelWorkload)
	}
	return sizing.Workload(p.object([]string{v1alpha1.LabelWorkload}))
}

// HasRules reports whether the policy adopts anything. If it does not, all batch pods are taken to opt in.
func (c *Choice) HasRules() bool { return len(c.Policy.Adopt) > 0 }

// Terms returns false for a service.
func (c *Choice) Terms(pod *Pod) (terms trace.Terms, batch bool) {
	among := func(names []string, name string) bool {
		return name != "" && slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(strings.TrimSpace(n), name) })
	}
	switch {
	case pod.Reclaimed:
		return trace.Terms{}, true
	case pod.OwnerKind == "DaemonSet" || pod.OwnerKind == "Node":
		return trace.Terms{}, false
	case c.HasRules():
		terms = c.adopt(pod)
	}
	if terms.Stays == 0 && pod.HasDevice {
		terms = trace.Terms{Stays: trace.NeedsDevice}
	}
	return terms, terms.Adopted || among(c.BatchNamespaces, pod.Namespace) || among(c.BatchOwnerKinds, pod.OwnerKind)
}

// adopt takes each owner to survive an eviction, which a recording cannot tell.
func (c *Choice) adopt(recorded *Pod) trace.Terms {
	pod, owner := recorded.object(c.podKeys), adoption.Owner{Job: &batchv1.Job{}}
	if strings.HasPrefix(sizing.OfOwner(recorded.OwnerKind, recorded.OwnerName), "CronJob/") {
		owner.Job.OwnerReferences = []metav1.OwnerReference{{Kind: "CronJob", Controller: new(true)}}
	}
	namespace := c.namespace(recorded.Namespace)
	rule := adoption.RuleFor(c.Policy.Adopt, namespace, "", pod, owner)
	switch {
	case rule == nil:
		return trace.Terms{Stays: trace.NoRule}
	case !adoption.Chosen(rule, pod):
		return trace.Terms{Stays: trace.NotChosen}
	}
	pod.OwnerReferences = nil
	switch {
	case adoption.OptsOut(pod) || adoption.WhyNot(&c.Policy, rule, pod, owner, &adoption.Surroundings{Namespace: *namespace}) != "":
		return trace.Terms{Stays: trace.Unfit}
	case recorded.OwnerKind == "":
		return trace.Terms{Adopted: true, Ownerless: true}
	default:
		return trace.Terms{Adopted: true, Deadline: adoption.FallbackAfter(rule)}
	}
}

func (p *Pod) object(keys []string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Labels: p.Labels.restore(keys)},
		Spec:       corev1.PodSpec{PriorityClassName: p.PriorityClass, HostNetwork: p.HostNetwork},
	}
	if p.OwnerKind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: p.OwnerKind, Name: p.OwnerName, Controller: new(true)}}
	}
	if hash := strings.LastIndexByte(p.OwnerName, '-'); p.OwnerKind == "ReplicaSet" && hash > 0 {
		pod.Labels["pod-template-hash"] = p.OwnerName[hash+1:]
	}
	return pod
}

func (c *Choice) namespace(name string) *corev1.Namespace {
	if known := c.namespaces[name]; known != nil {
		return known
	}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}}
}

// Apply gives a file's jobs their terms. Each is a Job's pod, in the namespace that its team names.
func (c *Choice) Apply(jobs []trace.Job) error {
	if !c.HasRules() {
		return nil
	}
	known := map[[2]string]trace.Terms{}
	for i := range jobs {
		job := &jobs[i]
		key := [2]string{job.Team, job.Workload}
		terms, seen := known[key]
		if !seen || job.Workload == "" {
			terms = c.adopt(&Pod{Namespace: job.Team, OwnerKind: "Job", OwnerName: cmp.Or(job.Workload, fmt.Sprint(job.Request))})
			known[key] = terms
		}
		job.Terms = terms
	}
	for _, rule := range c.Policy.Adopt {
		if keys := keysOf(rule.PodSelector); len(keys) > 0 {
			return fmt.Errorf("rule %s selects pods by the label %s, and a file's jobs have no labels: take its podSelector out for this replay", rule.Name, keys[0])
		}
	}
	return nil
}
