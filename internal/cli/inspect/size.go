package inspect

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// explainLoan says how a reclaimed pod came to be one, and where its size comes from.
func explainLoan(e *PodExplanation, pod *corev1.Pod) {
	if rule := pod.Labels[v1alpha1.LabelAdoptedBy]; rule != "" {
		e.detail("It is adopted by rule %s of the policy. The label %s: %s in its template would keep it ordinary.", rule, v1alpha1.LabelClass, v1alpha1.ClassOnline)
	}
	source, sized := sizing.SourceOf(pod)
	if !sized {
		return
	}
	requested, _ := reclaimed.Requested(pod)
	if lent := reclaimed.Requests(pod); lent == requested && source.Runs < sizing.EnoughRuns {
		e.detail("It is lent the %s CPU and %s that it requests, since %s had finished %d of the %d runs that it takes to go by use.",
			Cores(lent.CPU), Bytes(lent.Memory), source.Workload, source.Runs, sizing.EnoughRuns)
	} else {
		e.detail("It requests %s CPU and %s, and is lent %s CPU and %s, from %s of %s.",
			Cores(requested.CPU), Bytes(requested.Memory), Cores(lent.CPU), Bytes(lent.Memory), Count(source.Runs, "run"), source.Workload)
	}
}
