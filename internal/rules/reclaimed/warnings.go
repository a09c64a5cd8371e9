package reclaimed

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// EventAdmissionWarning is the reason of the event that repeats a pod's warnings on its owner.
const EventAdmissionWarning = "AdmissionWarning"

// Warnings returns what admission has recorded on the pod. Its owner can write there too, so only printable text is kept.
func Warnings(pod *corev1.Pod) (warnings []string) {
	for line := range strings.Lines(pod.Annotations[v1alpha1.AnnotationWarnings]) {
		if words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }); len(words) > 0 {
			warnings = append(warnings, strings.Join(words, " "))
		}
	}
	return warnings
}

// RecordWarnings adds to what earlier passes of admission have recorded.
func RecordWarnings(pod *corev1.Pod, warnings []string) {
	all := Warnings(pod)
	for _, warning := range warnings {
		if !slices.Contains(all, warning) {
			all = append(all, warning)
		}
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationWarnings, fmt.Sprintf("%.4096s", strings.Join(all, "\n")))
}
