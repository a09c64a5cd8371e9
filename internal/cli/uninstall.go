package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"gleaner.dev/gleaner/internal/cli/uninstall"
)

func newPrepareUninstallCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prepare-uninstall",
		Short: "Evict reclaimed pods, end boosts and restore every node, before Gleaner is deleted",
		Long: `Make it safe to delete Gleaner's manifests. "helm uninstall" runs this by itself.

It deletes the mutating webhooks and the scheduler, evicts every reclaimed pod within its
disruption budget, ends every startup boost, stops the agents, and runs "agent cleanup" on
each node. Until the reclaimed pods are gone their limits stay in force. If it fails or
times out, run it again: it goes on from where it was.

Gleaner is looked for in gleaner-system, or in the namespace that -n names.`,
		Example: `  kubectl gleaner prepare-uninstall && kubectl delete --ignore-not-found -f manifests/install.yaml`,
		Args:    cobra.NoArgs,
	}
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "How long to try; 0 tries for ever")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// An unset shell variable must not stand for the default installation.
		if cmd.Flags().Changed("namespace") && isBlank(*a.kube.Namespace) {
			return errors.New("--namespace is empty")
		}
		if err := checkTimeout(*timeout); err != nil {
			return err
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		ctx, cancel := withTimeout(cmd.Context(), *timeout)
		defer cancel()
		a.readNamespace = true
		return uninstall.Prepare(ctx, c, cmp.Or(*a.kube.Namespace, "gleaner-system"), func(line string) { say(a.Out, "%s", line) })
	}
	return cmd
}
