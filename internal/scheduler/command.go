// Package scheduler runs kube-scheduler, with its own flags and configuration. It has its own command only to act
// before and after upstream's set-up: see skew.go and plugins.QuietenQueue.
package scheduler

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/term"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gleaner.dev/gleaner/internal/version"
	"gleaner.dev/gleaner/pkg/plugins"
)

// NewCommand returns kube-scheduler's command, with more plugins.
func NewCommand(ours runtime.Registry) *cobra.Command {
	// With it, the framework makes a new logger for each node that it filters. --feature-gates can turn it back on.
	utilruntime.Must(utilfeature.DefaultMutableFeatureGate.OverrideDefault(logsapi.ContextualLogging, false))
	opts := options.NewOptions()
	command := &cobra.Command{
		Use:     "scheduler",
		Long:    "Gleaner's scheduler is kube-scheduler with four more plugins: Headroom, HeadroomPreemption, Gang and FairShare.\nPass --config a KubeSchedulerConfiguration such as manifests/scheduler-config.yaml.",
		Version: version.String(),
		Args:    cobra.NoArgs,
		// Feature gates must be set before anything reads them.
		PersistentPreRunE: func(*cobra.Command, []string) error { return opts.ComponentGlobalsRegistry.Set() },
		RunE: func(*cobra.Command, []string) error {
			return run(server.SetupSignalContext(), opts, ours)
		},
	}
	global := opts.Flags.FlagSet("global")
	global.Bool("version", false, "Print the version and exit.")
	globalflag.AddGlobalFlags(global, command.Name(), logs.SkipLoggingConfigurationFlags())
	for _, flags := range opts.Flags.FlagSets {
		command.Flags().AddFlagSet(flags)
	}
	width, _, _ := term.TerminalSize(command.OutOrStdout()) // zero, for no wrapping, off a terminal
	cliflag.SetUsageAndHelpFunc(command, *opts.Flags, width)
	return command
}

func run(ctx context.Context, opts *options.Options, ours runtime.Registry) error {
	err := logsapi.ValidateAndApply(opts.Logs, utilfeature.DefaultFeatureGate)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Starting Gleaner's scheduler", "version", version.String())
	if opts.InformerName, err = cache.NewInformerName("kube-scheduler"); err != nil {
		return err
	}
	if opts.WriteConfigTo == "" {
		if err := matchAPIServer(ctx, opts, ours); err != nil {
			return err
		}
	}
	config, scheduler, err := app.Setup(ctx, opts, func(registry runtime.Registry) error { return registry.Merge(ours) })
	if err != nil {
		return err
	}
	if election := config.LeaderElection; election != nil {
		if lease, isLease := election.Lock.(*resourcelock.LeaseLock); isLease {
			lease.LockConfig.Identity += version.LeaderSuffix
		}
	}
	if err := plugins.QuietenQueue(ctx, scheduler); err != nil {
		return fmt.Errorf("wrapping the scheduling queue: %w", err)
	}
	core := config.InformerFactory.Core().V1()
	err = core.Nodes().Informer().SetTransform(slimNode)
	if len(config.ComponentConfig.Extenders) == 0 { // they are sent whole pods
		err = errors.Join(err, core.Pods().Informer().SetTransform(newPodSlimmer().slim))
	}
	if err != nil {
		return err
	}
	utilfeature.DefaultMutableFeatureGate.AddMetrics()
	opts.ComponentGlobalsRegistry.AddMetrics()
	if err := app.Run(ctx, config, scheduler); ctx.Err() == nil {
		return err
	}
	return nil
}
