package adoption

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// annotationFrom records what adoption changes and conversion does not, since a later webhook can give a reason to undo both.
const annotationFrom = "gleaner.dev/adopted-from"

type record struct {
	PriorityClass string               `json:"priorityClassName,omitempty"`
	HadDeadline   bool                 `json:"hadDeadline,omitempty"`
	NodeSelector  map[string]string    `json:"nodeSelector,omitempty"`
	NodeAffinity  *corev1.NodeAffinity `json:"nodeAffinity,omitempty"`
}

// Mark makes the pod read as if its owner had opted it in, but for the scheduler's name.
func Mark(pod *corev1.Pod, rule *v1alpha1.AdoptionRule) {
	from := record{PriorityClass: pod.Spec.PriorityClassName, HadDeadline: metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter)}
	if !from.HadDeadline && metav1.GetControllerOfNoCopy(pod) != nil {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationFallbackAfter, FallbackAfter(rule).String())
	}
	if len(rule.IgnoreNodeLabels) > 0 {
		from.NodeSelector = maps.Clone(pod.Spec.NodeSelector)
		maps.DeleteFunc(pod.Spec.NodeSelector, func(key, _ string) bool { return slices.Contains(rule.IgnoreNodeLabels, key) })
		if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
			from.NodeAffinity = affinity.NodeAffinity.DeepCopy()
			ignore(affinity.NodeAffinity, rule.IgnoreNodeLabels)
		}
	}
	encoded, _ := json.Marshal(from) // it came from JSON
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationFrom, string(encoded))
	metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelAdoptedBy, rule.Name)
}

func ignore(affinity *corev1.NodeAffinity, keys []string) {
	emptied := func(term *corev1.NodeSelectorTerm) bool {
		before := len(term.MatchExpressions)
		term.MatchExpressions = slices.DeleteFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return slices.Contains(keys, r.Key) })
		return before > 0 && len(term.MatchExpressions)+len(term.MatchFields) == 0
	}
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for i := range required.NodeSelectorTerms {
			// Terms are alternatives, and this one now allows every node. Left empty, it would allow none.
			if emptied(&required.NodeSelectorTerms[i]) {
				affinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
			}
		}
	}
	var preferred []corev1.PreferredSchedulingTerm
	for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		if !emptied(&term.Preference) {
			preferred = append(preferred, term)
		}
	}
	affinity.PreferredDuringSchedulingIgnoredDuringExecution = preferred
}

// Unmark undoes Mark, and returns the priority class that the pod had. It reports false for a pod that was not marked.
func Unmark(pod *corev1.Pod) (priorityClass string, marked bool) {
	var from record
	marked = json.Unmarshal([]byte(pod.Annotations[annotationFrom]), &from) == nil
	if Disown(pod); !marked {
		return "", false
	}
	if !from.HadDeadline {
		delete(pod.Annotations, v1alpha1.AnnotationFallbackAfter)
	}
	if from.NodeSelector != nil {
		maps.Copy(from.NodeSelector, pod.Spec.NodeSelector)
		pod.Spec.NodeSelector = from.NodeSelector
	}
	if from.NodeAffinity != nil && pod.Spec.Affinity != nil {
		pod.Spec.Affinity.NodeAffinity = from.NodeAffinity
	}
	return from.PriorityClass, true
}

// Disown takes off the marks, which on a pod that opts in by itself are copied or forged.
func Disown(pod *corev1.Pod) {
	delete(pod.Labels, v1alpha1.LabelAdoptedBy)
	delete(pod.Annotations, annotationFrom)
}
