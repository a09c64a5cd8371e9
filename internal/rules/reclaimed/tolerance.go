package reclaimed

import (
	"fmt"
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Rate is a suppression rate: a node's reclaimed CPU requests divided by its CPU budget.
type Rate float64

// AnyRate is the tolerance of a pod that states none.
const AnyRate Rate = math.MaxFloat64

// Tolerance returns the highest rate that the pod accepts. With an error it returns AnyRate.
func Tolerance(pod *corev1.Pod) (Rate, error) {
	text, stated := pod.Annotations[v1alpha1.AnnotationSuppressionTolerance]
	if !stated {
		return AnyRate, nil
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(rate) || math.IsInf(rate, 0) || rate < 1 {
		return AnyRate, fmt.Errorf(`%s must be a number of at least 1, such as "1.5", not %q`, v1alpha1.AnnotationSuppressionTolerance, text)
	}
	if !Is(pod) {
		return AnyRate, fmt.Errorf("%s is for reclaimed pods, and this pod is online", v1alpha1.AnnotationSuppressionTolerance)
	}
	return Rate(rate), nil
}

// Cap reads a maxSuppressionToleranceRate. Absent means no cap.
func Cap(limit v1alpha1.Decimal) Rate {
	if limit == "" {
		return AnyRate
	}
	return Rate(limit.Float())
}

// Admits returns the most CPU requests that keep the rate within r. It multiplies, since the budget can be zero.
func (r Rate) Admits(budget int64) int64 {
	// Without the nudge, binary fractions make 1.15 × 100 fall short of 115.
	requests := float64(r) * float64(budget) * (1 + 1e-12)
	if r == AnyRate || requests >= Saturated {
		return Saturated
	}
	return int64(requests)
}

// Exceeded reports whether requests on this budget make a rate above r.
func (r Rate) Exceeded(requests, budget int64) bool {
	return requests > r.Admits(budget)
}
