package upstream

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// CheckFit fails if the profile's NodeResourcesFit would look for lent resources on the Node.
func CheckFit(ctx context.Context, whole framework.Framework) error {
	extensions := whole.EnqueueExtensions()
	at := slices.IndexFunc(extensions, func(plugin fwk.EnqueueExtensions) bool { return plugin.Name() == noderesources.Name })
	if at < 0 || !Enabled(noderesources.Name, whole.ListPlugins().Filter) {
		return nil
	}
	fit := extensions[at].(*noderesources.Fit)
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
