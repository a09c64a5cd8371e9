package lending

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Software is what runs on a node that bears on where reclaimed containers can run.
type Software struct {
	Runtime       string // as it is named in the Node's status
	NRI, Tetragon bool
}

// Isolation returns where new reclaimed containers run, and the reason if that is not the pool.
func Isolation(wanted v1alpha1.IsolationMode, has Software) (mode v1alpha1.IsolationMode, reason string) {
	auto := wanted != v1alpha1.IsolationPool
	switch {
	case wanted == v1alpha1.IsolationInPlace:
		return v1alpha1.IsolationInPlace, v1alpha1.ReasonConfigured
	case auto && has.Runtime == "cri-o":
		// It looks for a container's statistics below the sandbox's cgroup, wherever NRI has put the container.
		return v1alpha1.IsolationInPlace, v1alpha1.ReasonRuntimeIsCRIO
	case !has.NRI:
		return v1alpha1.IsolationInPlace, v1alpha1.ReasonNoNRI
	case auto && has.Tetragon:
		// It looks for a container below the kubelet's cgroup for the pod, so its policies would miss those in the pool.
		return v1alpha1.IsolationInPlace, v1alpha1.ReasonTetragon
	default:
		return v1alpha1.IsolationPool, ""
	}
}

// IsTetragon knows Tetragon's agent by its chart's label. It must also share one of the node's namespaces, which an ordinary tenant may not.
func IsTetragon(pod *corev1.Pod) bool {
	return pod.Labels["app.kubernetes.io/name"] == "tetragon" && (pod.Spec.HostNetwork || pod.Spec.HostPID)
}
