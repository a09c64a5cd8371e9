package upstream

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// This fails when an upgrade of Kubernetes has undone the saving.
func TestOnlyTheLentResourcesAreHiddenFromNodeResourcesFit(t *testing.T) {
	one := resource.MustParse("1")
	requests := corev1.ResourceList{v1alpha1.ResourceMilliCPU: one, v1alpha1.ResourceMemory: one, "example.com/gpu": one}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	fit, node, state := &noderesources.Fit{}, framework.NewNodeInfo(), framework.NewCycleState()
	node.SetNode(&corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: one}}})

	fit.PreFilter(t.Context(), state, pod, nil)
	HideFromFit(state)
	if got := fit.Filter(t.Context(), state, pod, node).Reasons(); !slices.Equal(got, []string{"Insufficient example.com/gpu"}) {
		t.Errorf("NodeResourcesFit says %v", got)
	}
}
