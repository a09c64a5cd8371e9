package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func newPauseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause [NODE...]",
		Short: "Stop placing new reclaimed pods, on some nodes or everywhere",
		Long: `Pause the named nodes, by their ` + v1alpha1.AnnotationPaused + ` annotation, or else the whole cluster,
by the policy's spec.paused.

A paused node offers nothing, so it gets no new reclaimed pods. Those that it has run on, and are
limited and evicted as usual when services need the node. To remove them, use drain.`,
		Example: `  kubectl gleaner pause
  kubectl gleaner pause node-1 node-2`,
		ValidArgsFunction: a.completeNodes,
	}
	s := addScopeFlags(cmd, false)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		nodes, err := s.nodes(ctx, c, args)
		if err != nil {
			return err
		}
		return throw(ctx, c, nodes, pausing(), s.dryRun, a.Out)
	})
	return cmd
}

func newResumeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume [NODE... | -n NAMESPACE]",
		Short: "Undo pause or drain",
		Long: `Resume the named nodes, the namespace of -n, or else the cluster. The switches are separate: a node
lends only if neither it nor the cluster is paused or drained.`,
		Example: `  kubectl gleaner resume
  kubectl gleaner resume -l pool=batch`,
		ValidArgsFunction: a.completeNodes,
	}
	s := addScopeFlags(cmd, true)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		if s.namespace {
			_, err := a.switchNamespace(ctx, c, false, s.dryRun)
			return err
		}
		nodes, err := s.nodes(ctx, c, args)
		if err != nil {
			return err
		}
		if err := throw(ctx, c, nodes, resuming(), s.dryRun, a.Out); err != nil {
			return err
		}
		a.warnOfOtherSwitch(ctx, c, nodes)
		return nil
	})
	return cmd
}

// warnOfOtherSwitch speaks of the cluster's switches given nodes, and otherwise of the nodes'. It is silent if those cannot be read.
func (a *app) warnOfOtherSwitch(ctx context.Context, c client.Client, nodes []string) {
	if len(nodes) == 0 {
		a.warnOfNodes(ctx, c, "paused", policy.NodePaused)
		a.warnOfNodes(ctx, c, "drained", func(node *corev1.Node) bool { return policy.Draining(node) })
		return
	}
	const warning = "warning: the whole cluster is still %s; kubectl gleaner resume, with no node, undoes that"
	switch current, err := inspect.ReadPolicy(ctx, c); {
	case err != nil:
	case current.Spec.Paused:
		say(a.ErrOut, warning, "paused")
	case policy.Draining(current):
		say(a.ErrOut, warning, "drained")
	}
}

func (a *app) warnOfNodes(ctx context.Context, c client.Client, state string, matches func(*corev1.Node) bool) {
	if names, _ := nodeNames(ctx, c, matches); len(names) > 0 {
		say(a.ErrOut, "warning: these nodes are still %s by their own annotation: %s; name them to undo that: kubectl gleaner resume NODE...", state, strings.Join(names, " "))
	}
}
