package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
)

// scope is the flags that say which nodes a switch is for.
type scope struct {
	selector labels.Selector
	all      bool
	dryRun   bool
	// namespace is whether -n was given, with no nodes, to a command that takes one.
	namespace bool
}

func addScopeFlags(cmd *cobra.Command, takesNamespace bool) *scope {
	s := &scope{}
	parse := addNodeSelectorFlag(cmd, "The nodes that have these `labels`")
	cmd.Flags().BoolVar(&s.all, "all", false, "The whole cluster")
	cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "Say what would be done, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if s.selector, err = parse(); err != nil {
			return err
		}
		// Without nodes, pause and resume mean the cluster.
		if cmd.Flags().Changed("all") && !s.all && len(args) == 0 {
			return errors.New("with --all=false, name the nodes")
		}
		if s.namespace = takesNamespace && cmd.Flags().Changed("namespace"); !s.namespace {
			return refuseNamespace(cmd)
		}
		if len(args) > 0 || s.all || cmd.Flags().Changed("selector") {
			return fmt.Errorf("%s does not take --namespace together with nodes, --selector or --all", cmd.Name())
		}
		return nil
	}
	return s
}

// nodes returns the names of the nodes that are meant, all of which exist. None means the cluster.
func (s *scope) nodes(ctx context.Context, c client.Client, args []string) ([]string, error) {
	if len(args) > 0 && (s.all || !s.selector.Empty()) {
		return nil, errors.New("name nodes, or give --selector or --all, but not both")
	}
	var names []string
	for _, argument := range args {
		names = append(names, nodeName(argument))
		if err := c.Get(ctx, client.ObjectKey{Name: nodeName(argument)}, &corev1.Node{}); err != nil {
			return nil, err
		}
	}
	if s.selector.Empty() {
		return names, nil
	}
	names, err := nodeNames(ctx, c, func(node *corev1.Node) bool { return s.selector.Matches(labels.Set(node.Labels)) })
	if err == nil && len(names) == 0 {
		return nil, fmt.Errorf("no node has the labels %s", s.selector)
	}
	return names, err
}

func nodeNames(ctx context.Context, c client.Client, matches func(*corev1.Node) bool) ([]string, error) {
	var names []string
	err := inspect.EachPage(ctx, c, func(page *corev1.NodeList) {
		for i := range page.Items {
			if matches(&page.Items[i]) {
				names = append(names, page.Items[i].Name)
			}
		}
	})
	return names, err
}
