// Command agent runs on each node. It reports what the node can lend, and suppresses and evicts reclaimed pods.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli"

	"gleaner.dev/gleaner/internal/agent"
	"gleaner.dev/gleaner/internal/version"
)

func main() {
	var options agent.Options
	var kubeconfig string
	command := &cobra.Command{
		Use:     "agent",
		Short:   "Report what this node can lend, and suppress and evict reclaimed pods",
		Version: version.String(),
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return agent.Run(ctx, config, options)
		},
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	command.AddCommand(&cobra.Command{
		Use:   "cleanup",
		Short: "Restore every cgroup value that the agent changed; stop the agent first",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return agent.Cleanup(options) },
	})
	options.AddFlags(command.PersistentFlags())
	command.PersistentFlags().StringVar(&kubeconfig, "kubeconfig", "", "a kubeconfig file; without one, the pod's ServiceAccount")
	os.Exit(cli.Run(command))
}
