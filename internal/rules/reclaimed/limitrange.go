package reclaimed

import corev1 "k8s.io/api/core/v1"

// RefusedBy reports whether the LimitRange refuses every reclaimed pod, for its native requests and limits of zero.
func RefusedBy(limitRange *corev1.LimitRange) bool {
	for _, item := range limitRange.Spec.Limits {
		bounded := FromList(item.Min).Add(FromList(item.MaxLimitRequestRatio)) != Resources{}
		if bounded && (item.Type == corev1.LimitTypeContainer || item.Type == corev1.LimitTypePod) {
			return true
		}
	}
	return false
}
