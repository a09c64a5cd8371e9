package inspect

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Scheduler is what matters here of the scheduler's configuration.
type Scheduler struct {
	// Names are the profiles by which pods opt in.
	Names []string
	Args  config.HeadroomArgs
	// Namespace is the installation's, or empty.
	Namespace string
}

// ReadScheduler reads the installed configuration. Where there is none that the caller may read, it returns the shipped one.
func ReadScheduler(ctx context.Context, c client.Reader) Scheduler {
	var configMaps corev1.ConfigMapList
	if c.List(ctx, &configMaps, client.MatchingLabels(installed.Labels("scheduler"))) != nil || len(configMaps.Items) == 0 {
		return parseScheduler("")
	}
	scheduler := parseScheduler(configMaps.Items[0].Data["config.yaml"])
	scheduler.Namespace = configMaps.Items[0].Namespace
	return scheduler
}

func parseScheduler(text string) Scheduler {
	scheduler := Scheduler{Names: []string{v1alpha1.SchedulerName}, Args: config.DefaultHeadroomArgs()}
	var configuration struct {
		Profiles []struct {
			SchedulerName string
			PluginConfig  []struct {
				Name string
				Args json.RawMessage
			}
		}
	}
	if yaml.Unmarshal([]byte(text), &configuration) != nil {
		return scheduler
	}
	// Backwards, so that the first profile's args stand.
	for _, profile := range slices.Backward(configuration.Profiles) {
		for _, plugin := range profile.PluginConfig {
			args := config.DefaultHeadroomArgs()
			if plugin.Name != "Headroom" || profile.SchedulerName == corev1.DefaultSchedulerName || json.Unmarshal(plugin.Args, &args) != nil {
				continue
			}
			scheduler.Args = args
			if !slices.Contains(scheduler.Names, profile.SchedulerName) {
				scheduler.Names = append(scheduler.Names, profile.SchedulerName)
			}
		}
	}
	return scheduler
}
