package reclaimed

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// KeepRetries has a Job of reclaimed pods ignore their disruptions. Where it may not, and an eviction would then use a
// retry, it says why. statesReplacement is whether the owner wrote a podReplacementPolicy, which the API server defaults.
func KeepRetries(job *batchv1.JobSpec, statesReplacement bool) (whyNot string) {
	const cost = "each eviction or preemption of a reclaimed pod counts as a failure of this Job, since "
	switch {
	case job.PodFailurePolicy != nil && mentionsDisruption(job):
		return ""
	case job.PodFailurePolicy != nil:
		return cost + "its podFailurePolicy has no rule for them: add one that ignores the condition DisruptionTarget"
	case job.Template.Spec.RestartPolicy != corev1.RestartPolicyNever:
		return cost + "only a Job with restartPolicy: Never can ignore them"
	case statesReplacement:
		return cost + "it states a podReplacementPolicy: remove that, or add a podFailurePolicy that ignores the condition DisruptionTarget"
	case ptr.Deref(job.BackoffLimit, 1) == 0 || ptr.Deref(job.BackoffLimitPerIndex, 1) == 0:
		return cost + "it allows no retry: if a second run is safe, add a podFailurePolicy that ignores the condition DisruptionTarget"
	}
	rule := func(action batchv1.PodFailurePolicyAction, condition corev1.PodConditionType) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{
			Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: condition, Status: corev1.ConditionTrue}},
		}
	}
	// The first rule that matches decides. Without it, a pod that always grows too large would be retried for ever.
	job.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
		rule(batchv1.PodFailurePolicyActionCount, v1alpha1.PodOutgrown),
		rule(batchv1.PodFailurePolicyActionIgnore, corev1.DisruptionTarget),
	}}
	job.PodReplacementPolicy = new(batchv1.Failed)
	return ""
}

func mentionsDisruption(job *batchv1.JobSpec) bool {
	return slices.ContainsFunc(job.PodFailurePolicy.Rules, matchesDisruption)
}
