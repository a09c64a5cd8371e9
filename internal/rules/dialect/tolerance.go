package dialect

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const katalystCPUEnhancement = "katalyst.kubewharf.io/cpu_enhancement"

// translateKatalystTolerance refuses what Katalyst would silently read as its cap. Gleaner's own annotation wins.
func translateKatalystTolerance(pod *corev1.Pod) (warnings []string, err error) {
	text := pod.Annotations[katalystCPUEnhancement]
	if _, own := pod.Annotations[v1alpha1.AnnotationSuppressionTolerance]; own || text == "" {
		return nil, nil
	}
	const example = `{"suppression_tolerance_rate":"1.5"}`
	var enhancement map[string]string
	if err := json.Unmarshal([]byte(text), &enhancement); err != nil {
		return nil, fmt.Errorf("%s does not parse as a JSON object of strings, such as %s: %w", katalystCPUEnhancement, example, err)
	}
	stated, given := enhancement["suppression_tolerance_rate"]
	if !given {
		return nil, nil
	}
	rate, err := strconv.ParseFloat(stated, 64)
	switch {
	case err != nil || math.IsNaN(rate):
		return nil, fmt.Errorf("%s: suppression_tolerance_rate %q does not parse as a number, as in %s", katalystCPUEnhancement, stated, example)
	case math.IsInf(rate, 1):
		return nil, nil
	case rate < 1:
		rate, warnings = 1, []string{fmt.Sprintf("suppression_tolerance_rate %q is below 1, and becomes 1", stated)}
	}
	pod.Annotations[v1alpha1.AnnotationSuppressionTolerance] = strconv.FormatFloat(rate, 'g', -1, 64)
	return warnings, nil
}
