package policy

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// NodePaused reads a node's own switch. The annotation is typed in a hurry, so "True" and "1" pause too.
func NodePaused(node *corev1.Node) bool {
	paused, _ := strconv.ParseBool(node.Annotations[v1alpha1.AnnotationPaused])
	return paused
}

// HeldUntil reads the end of a node's hold. It is zero for none, and an error says why the annotation cannot be read.
func HeldUntil(node *corev1.Node) (time.Time, error) {
	text, present := node.Annotations[v1alpha1.AnnotationHeldUntil]
	if !present {
		return time.Time{}, nil
	}
	return time.Parse(time.RFC3339, strings.ToUpper(strings.TrimSpace(text)))
}

// Draining reads the annotation that a drain puts on a Node, a Namespace or the policy.
func Draining(object metav1.Object) bool {
	draining, _ := strconv.ParseBool(object.GetAnnotations()[v1alpha1.AnnotationDraining])
	return draining
}
