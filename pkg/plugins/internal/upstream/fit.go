package upstream

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// HideFromFit takes the lent resources out of what NodeResourcesFit has noted of the pod. It is told to ignore them, but
// first matches each name against a regular expression, on every node, which takes a quarter of the scheduler's time.
// Should upstream keep its notes differently, only that time is lost.
func HideFromFit(state fwk.CycleState) {
	notes, _ := state.Read("PreFilter" + noderesources.Name)
	if requests, ok := notes.(fwk.Resource); ok {
		delete(requests.GetScalarResources(), v1alpha1.ResourceMilliCPU)
		delete(requests.GetScalarResources(), v1alpha1.ResourceMemory)
	}
}

// CheckFit fails if the profile's NodeResourcesFit would look for lent resources on the Node.
func CheckFit(ctx context.Context, whole framework.Framework) error {
	fit, found := Sibling[*noderesources.Fit](whole)
	if !found || !Enabled(noderesources.Name, whole.ListPlugins().Filter) {
		return nil
	}
	// Its args are private, so ask it about a pod.
	one := resource.MustParse("1")
	requests := corev1.ResourceList{v1alpha1.ResourceMilliCPU: one, v1alpha1.ResourceMemory: one}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	node, state := framework.NewNodeInfo(), framework.NewCycleState()
	node.SetNode(&corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: one}}})
	if _, status := fit.PreFilter(ctx, state, pod, nil); !status.IsSuccess() || !fit.Filter(ctx, state, pod, node).IsSuccess() {
		return fmt.Errorf("profile %q cannot place reclaimed pods: add `ignoredResourceGroups: [%s]` to the args of %s in its pluginConfig",
			whole.ProfileName(), v1alpha1.GroupName, noderesources.Name)
	}
	return nil
}
