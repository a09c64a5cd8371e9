package policy

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// NodePaused reads a node's own switch. The annotation is typed in a hurry, so "True" and "1" pause too.
func NodePaused(node *corev1.Node) bool {
	paused, _ := strconv.ParseBool(node.Annotations[v1alpha1.AnnotationPaused])
	return paused
}

// Draining reads the annotation that a drain puts on a Node or on the policy.
func Draining(object metav1.Object) bool {
	draining, _ := strconv.ParseBool(object.GetAnnotations()[v1alpha1.AnnotationDraining])
	return draining
}
