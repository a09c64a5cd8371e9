// Package upstream holds all that leans on behaviour which kube-scheduler does not promise its plugins.
// The tests of pkg/plugins run the real scheduler, and fail when an upgrade of Kubernetes breaks it.
package upstream

import (
	"fmt"
	"slices"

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

// RequireOrder fails if both plugins run at this extension point, and in the other order.
func RequireOrder(whole framework.Framework, point config.PluginSet, first, second string) error {
	at := slices.IndexFunc(point.Enabled, func(plugin config.Plugin) bool { return plugin.Name == first })
	if at > 0 && Enabled(second, config.PluginSet{Enabled: point.Enabled[:at]}) {
		return fmt.Errorf("profile %q runs %s before %s: list %[3]s first in its plugins", whole.ProfileName(), second, first)
	}
	return nil
}
