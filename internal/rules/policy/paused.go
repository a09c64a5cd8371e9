package policy

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// NodePaused reads a node's own switch. The annotation is typed in a hurry, so "True" and "1" pause too.
func NodePaused(node *corev1.Node) bool {
	paused, _ := strconv.ParseBool(node.Annotations[v1alpha1.AnnotationPaused])
	return paused
}
