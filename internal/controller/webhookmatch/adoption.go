package webhookmatch

import (
	"fmt"
	"slices"
	"strings"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const adoptionSuffix = ".adopt.gleaner.dev"

// withAdoptionWebhooks puts entries that fail open at the end, where the shipped ones have passed the pod by and are not called again.
// Rules for the same namespaces share them, so that a controller that hangs delays a pod only once.
func withAdoptionWebhooks(entries []registration.MutatingWebhook, rules []v1alpha1.AdoptionRule, home string) []registration.MutatingWebhook {
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry registration.MutatingWebhook) bool { return strings.HasSuffix(entry.Name, adoptionSuffix) })
	at := slices.IndexFunc(entries, func(entry registration.MutatingWebhook) bool { return entry.Name == shippedWebhook })
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule v1alpha1.AdoptionRule) bool { return len(policy.ValidateRule(nil, &rule)) > 0 })
	for at >= 0 && entries[at].ClientConfig.Service != nil && len(rules) > 0 {
		first, kinds := rules[0], sets.New[string]()
		rules = slices.DeleteFunc(rules, func(rule v1alpha1.AdoptionRule) bool {
			if !equality.Semantic.DeepEqual(rule.NamespaceSelector, first.NamespaceSelector) {
				return false
			}
			if kinds.Insert(adoption.Kinds(&rule)...); !equality.Semantic.DeepEqual(rule.PodSelector, first.PodSelector) {
				first.PodSelector = nil
			}
			return true
		})
		pods := adoptionEntry(&entries[at], &first, "pod", home)
		pods.MatchConditions = []registration.MatchCondition{{Name: "has-such-an-owner", Expression: ownedBy(kinds)}}
		if first.PodSelector != nil {
			pods.ObjectSelector.MatchLabels = first.PodSelector.MatchLabels
			pods.ObjectSelector.MatchExpressions = append(pods.ObjectSelector.MatchExpressions, first.PodSelector.MatchExpressions...)
		}
		entries = append(entries, pods)
		if kinds.Has("Job") {
			jobs := adoptionEntry(&entries[at], &first, "job", home)
			jobs.Rules[0].APIGroups, jobs.Rules[0].Resources = []string{"batch"}, []string{"jobs"}
			entries = append(entries, jobs)
		}
	}
	return entries
}

func adoptionEntry(shipped *registration.MutatingWebhook, rule *v1alpha1.AdoptionRule, kind, home string) registration.MutatingWebhook {
	entry := *shipped.DeepCopy()
	entry.Name, entry.ClientConfig.Service.Path = fmt.Sprintf("%s.%s%s", rule.Name, kind, adoptionSuffix), new("/adopt-"+kind)
	entry.FailurePolicy, entry.TimeoutSeconds, entry.MatchConditions = new(registration.Ignore), new(int32(1)), nil
	entry.NamespaceSelector = rule.NamespaceSelector.DeepCopy()
	entry.NamespaceSelector.MatchExpressions = append(entry.NamespaceSelector.MatchExpressions, metav1.LabelSelectorRequirement{
		Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn,
		Values: []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease, home},
	})
	return entry
}

// ownedBy adds the kinds that stand between those of a rule and their pods, and returns the condition for them all.
func ownedBy(kinds sets.Set[string]) string {
	for above, direct := range map[string]string{"CronJob": "Job", "Deployment": "ReplicaSet"} {
		if kinds.Has(above) {
			kinds.Insert(direct)
		}
	}
	const owners = "object.metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false))"
	condition := owners + ".exists(owner, owner.kind in " + dialect.CELList(sets.List(kinds)) + ")"
	if kinds.Has(v1alpha1.OwnerNone) {
		condition += " || size(" + owners + ") == 0"
	}
	return condition
}
