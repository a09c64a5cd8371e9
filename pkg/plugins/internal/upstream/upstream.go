// Package upstream holds all that leans on behaviour which kube-scheduler does not promise its plugins.
// Each assumption has a test here, which fails when an upgrade of Kubernetes breaks it.
package upstream

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Framework returns the whole profile. Its plugins are in place from EventsToRegister on, but not yet in New.
func Framework(handle fwk.Handle) (framework.Framework, error) {
	whole, ok := handle.(framework.Framework)
	if !ok {
		return nil, fmt.Errorf("the plugin needs kube-scheduler's framework, not %T", handle)
	}
	return whole, nil
}

// Sibling finds the profile's plugin that is a T.
func Sibling[T any](whole framework.Framework) (sibling T, found bool) {
	for _, plugin := range whole.EnqueueExtensions() {
		if sibling, found = plugin.(T); found {
			break
		}
	}
	return sibling, found
}

// Enabled reports whether the plugin runs at this extension point.
func Enabled(name string, point config.PluginSet) bool {
	return slices.ContainsFunc(point.Enabled, func(plugin config.Plugin) bool { return plugin.Name == name })
}

// Require fails unless the plugin runs at all these extension points.
func Require(whole framework.Framework, name string, points ...config.PluginSet) error {
	for _, point := range points {
		if !Enabled(name, point) {
			return fmt.Errorf("profile %q runs only part of %s: add it to plugins.multiPoint.enabled", whole.ProfileName(), name)
		}
	}
	return nil
}

// Unbatched is SignPod's answer for a pod that must stay out of upstream's batches, whose choice of node overrides PreFilter's.
func Unbatched(why string) *fwk.Status { return fwk.NewStatus(fwk.Unschedulable, why) }

// Signature is the same for pods that fit the same nodes. It is empty if other pods' places decide where the pod fits.
func Signature(ctx context.Context, whole framework.Framework, pod *corev1.Pod) string {
	unlabelled := *pod
	unlabelled.Labels = nil // a gang's label would leave it Unbatched
	return string(whole.SignPod(ctx, &unlabelled))
}

// RequireOrder fails if both plugins run at this extension point, and in the other order.
func RequireOrder(whole framework.Framework, point config.PluginSet, first, second string) error {
	at := slices.IndexFunc(point.Enabled, func(plugin config.Plugin) bool { return plugin.Name == first })
	if at > 0 && Enabled(second, config.PluginSet{Enabled: point.Enabled[:at]}) {
		return fmt.Errorf("profile %q runs %s before %s: list %[3]s first in its plugins", whole.ProfileName(), second, first)
	}
	return nil
}
