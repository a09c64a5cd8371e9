package admission

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// lendByUse has a converted pod lent what its workload has used. A gang's members stay alike, as its PodGroup has counted them.
func (w *Webhooks) lendByUse(pod *corev1.Pod, spec *v1alpha1.ReclaimPolicySpec) (warnings []string) {
	delete(pod.Annotations, v1alpha1.AnnotationSizedFrom)
	size, stated := pod.Annotations[v1alpha1.AnnotationSize]
	if stated && size != v1alpha1.SizeAsRequested {
		warnings = []string{v1alpha1.AnnotationSize + " has only the value " + v1alpha1.SizeAsRequested + ", for which this one is taken"}
	}
	if stated || spec.Sizing == v1alpha1.SizingAsRequested || reclaimed.ByName(pod) || reclaimed.GangName(pod) != "" {
		return warnings
	}
	source := sizing.SourceFor(pod)
	record := w.Sizes.Of(pod.Namespace, source.Key)
	original, _ := reclaimed.OriginalResources(pod) // conversion has just written it
	ask := sizing.Ask{Limits: original.PodLimits(pod, maxLimitRatio(spec)), LargestOffer: w.Lenders.Room().Largest}
	ask.Requested, ask.Unstated = reclaimed.Requested(pod)
	reclaimed.WriteLent(pod, record.Size(&ask))
	source.Runs = int(record.Runs)
	source.WriteTo(pod)
	return nil
}
