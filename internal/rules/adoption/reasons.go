package adoption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Surroundings are the objects of a pod's namespace that bear on its adoption.
type Surroundings struct {
	Namespace   corev1.Namespace
	LimitRanges corev1.LimitRangeList
	Quotas      corev1.ResourceQuotaList
	Autoscalers autoscalingv2.HorizontalPodAutoscalerList
	Budgets     policyv1.PodDisruptionBudgetList
}

// WhyNot says why converting the pod could break it or put services at risk. It is empty if nothing but room could be in the way.
func WhyNot(spec *v1alpha1.ReclaimPolicySpec, rule *v1alpha1.AdoptionRule, pod *corev1.Pod, owner Owner, around *Surroundings) string {
	if !selects(spec.NamespaceSelector, around.Namespace.Labels) {
		return "its namespace does not match the policy's namespaceSelector"
	}
	return cmp.Or(whyNotItself(pod), whyNoSecondRun(rule, pod, owner), whyNotHere(pod, around))
}

func whyNotItself(pod *corev1.Pod) string {
	_, deadlineErr := reclaimed.FallbackAfter(pod.Annotations)
	switch unconfined, scheduler := reclaimed.WhyUnconfined(pod), cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName); {
	case unconfined != "": // whatever allowUnconfined says, since its owner has not asked
		return "Gleaner cannot confine it: " + unconfined
	case scheduler != corev1.DefaultSchedulerName:
		return fmt.Sprintf("it names scheduler %q", scheduler)
	case pod.Spec.NodeName != "":
		return "it names its node"
	case len(pod.Spec.SchedulingGates) > 0:
		return "it has a scheduling gate, so another queue may count its requests"
	case strings.HasPrefix(pod.Spec.PriorityClassName, "system-"):
		return "its priority class is " + pod.Spec.PriorityClassName
	case reclaimed.IsDriver(pod):
		return "the loss of a Spark driver or a Ray head ends the whole job"
	case reclaimed.GangName(pod) != "" || pod.Spec.SchedulingGroup != nil || dialect.GangOf(pod) != nil:
		return "it is in a gang, whose members must all opt in together"
	case metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationStartupBoost):
		return "it asks for a startup boost"
	case deadlineErr != nil:
		return deadlineErr.Error()
	}
	for _, plea := range [][2]string{
		{reclaimed.AnnotationDoNotDisrupt, "false"}, {"cluster-autoscaler.kubernetes.io/safe-to-evict", "true"},
	} {
		if value, stated := pod.Annotations[plea[0]]; stated && !strings.EqualFold(value, plea[1]) {
			return "it asks not to be disrupted, by " + plea[0]
		}
	}
	return ""
}

func whyNotHere(pod *corev1.Pod, around *Surroundings) string {
	for i := range around.LimitRanges.Items {
		if found := &around.LimitRanges.Items[i]; reclaimed.RefusedBy(found) {
			return fmt.Sprintf("LimitRange %q would refuse a pod that requests nothing", found.Name)
		}
	}
	for i := range around.Quotas.Items {
		if found := &around.Quotas.Items[i]; mayRefuse(&found.Spec, pod) {
			return fmt.Sprintf("ResourceQuota %q could refuse it as a reclaimed pod", found.Name)
		}
	}
	for i := range around.Autoscalers.Items {
		if found := &around.Autoscalers.Items[i]; reclaimed.Scales(found, pod) && reclaimed.WhyCannotScale(found) != "" {
			return fmt.Sprintf("HorizontalPodAutoscaler %q scales it by utilization", found.Name)
		}
	}
	for i := range around.Budgets.Items {
		if found := &around.Budgets.Items[i]; found.Spec.Selector != nil && selects(found.Spec.Selector, pod.Labels) {
			return fmt.Sprintf("it asks not to be disrupted, by PodDisruptionBudget %q", found.Name)
		}
	}
	return ""
}

// mayRefuse reports whether the quota has no room for the pod's loan, or may count it only once it is BestEffort or of Gleaner's priority.
func mayRefuse(quota *corev1.ResourceQuotaSpec, pod *corev1.Pod) bool {
	requested, _ := reclaimed.Requested(pod)
	for name, amount := range map[corev1.ResourceName]int64{v1alpha1.ResourceMilliCPU: requested.CPU, v1alpha1.ResourceMemory: requested.Memory} {
		if hard, bounded := quota.Hard[corev1.DefaultResourceRequestsPrefix+name]; bounded && reclaimed.Value(hard) < amount {
			return true
		}
	}
	_, pods := quota.Hard[corev1.ResourcePods]
	if _, count := quota.Hard["count/pods"]; !pods && !count {
		return false
	}
	gained := func(scope corev1.ScopedResourceSelectorRequirement) bool {
		listed := slices.ContainsFunc(scope.Values, func(class string) bool { return strings.HasPrefix(class, v1alpha1.PriorityClassReclaimed) })
		return scope.ScopeName == corev1.ResourceQuotaScopeBestEffort || scope.ScopeName == corev1.ResourceQuotaScopePriorityClass &&
			scope.Operator != corev1.ScopeSelectorOpDoesNotExist && listed == (scope.Operator == corev1.ScopeSelectorOpIn)
	}
	return slices.Contains(quota.Scopes, corev1.ResourceQuotaScopeBestEffort) || slices.Contains(quota.Scopes, corev1.ResourceQuotaScopePriorityClass) ||
		quota.ScopeSelector != nil && slices.ContainsFunc(quota.ScopeSelector.MatchExpressions, gained)
}
