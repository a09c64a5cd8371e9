package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/controller/stored"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// scope is the flags that say which nodes a switch is for.
type scope struct {
	selector labels.Selector
	all      bool
	dryRun   bool
}

func addScopeFlags(cmd *cobra.Command) *scope {
	s := &scope{}
	parse := addNodeSelectorFlag(cmd, "The nodes that have these labels")
	cmd.Flags().BoolVar(&s.all, "all", false, "The whole cluster")
	cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "Say what would be done, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		s.selector, err = parse()
		return err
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

func newPauseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause [NODE...]",
		Short: "Stop lending, evicting and changing limits, on some nodes or everywhere",
		Long: `Pause the named nodes, by their ` + v1alpha1.AnnotationPaused + ` annotation, or else the whole cluster,
by the policy's spec.paused.

A paused agent offers nothing, evicts nothing and writes no cgroup. Reclaimed pods run on under
the limits that they have, and nothing takes resources back from them: to remove them, use drain.`,
		Example: `  kubectl gleaner pause
  kubectl gleaner pause node-1 node-2`,
		ValidArgsFunction: a.completeNodes,
	}
	s := addScopeFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		nodes, err := s.nodes(ctx, c, args)
		if err != nil {
			return err
		}
		return throw(ctx, c, nodes, position{paused: true}, s.dryRun, a.Out)
	})
	return cmd
}

func newResumeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume [NODE...]",
		Short: "Undo pause or drain",
		Long: `Resume the named nodes, or else the cluster. The two switches are separate: a node lends only
if neither it nor the cluster is paused.`,
		Example: `  kubectl gleaner resume
  kubectl gleaner resume -l pool=batch`,
		ValidArgsFunction: a.completeNodes,
	}
	s := addScopeFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		nodes, err := s.nodes(ctx, c, args)
		if err != nil {
			return err
		}
		if err := throw(ctx, c, nodes, position{}, s.dryRun, a.Out); err != nil {
			return err
		}
		hint := "kubectl gleaner resume, with no node, undoes that"
		if len(nodes) == 0 {
			hint = "name them to undo that: kubectl gleaner resume NODE..."
		}
		a.warnOfOtherSwitch(ctx, c, nodes, hint)
		return nil
	})
	return cmd
}

// warnOfOtherSwitch speaks of the cluster's pause given nodes, and otherwise of the nodes'. It is silent if that cannot be read.
func (a *app) warnOfOtherSwitch(ctx context.Context, c client.Client, nodes []string, consequence string) {
	if len(nodes) > 0 {
		if current, err := inspect.ReadPolicy(ctx, c); err == nil && current.Spec.Paused {
			say(a.ErrOut, "warning: the whole cluster is still paused; %s", consequence)
		}
	} else if paused, _ := nodeNames(ctx, c, policy.NodePaused); len(paused) > 0 {
		say(a.ErrOut, "warning: these nodes are still paused by their own annotation: %s; %s", strings.Join(paused, " "), consequence)
	}
}

// position is where a switch stands. A drain pauses too, which is all that an older agent knows of it.
type position struct{ paused, draining bool }

// throw sets the nodes' switches or, given none, the cluster's. It patches just the switch, so that nothing else is judged.
func throw(ctx context.Context, c client.Client, nodes []string, to position, dryRun bool, out io.Writer) error {
	outcome, text := map[bool]string{false: "resumed", true: "paused"}[to.paused], map[bool]string{false: "null", true: `"true"`}
	annotations := fmt.Sprintf(`%q:%s`, v1alpha1.AnnotationDraining, text[to.draining])
	if dryRun {
		c, outcome = client.NewDryRunClient(c), outcome+" (dry run)"
	}
	if len(nodes) == 0 {
		// Undecoded, since the switch must work on a policy that Go cannot read.
		object := stored.Empty(policyKind)
		object.SetName(v1alpha1.PolicyName)
		err := c.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%s}},"spec":{"paused":%t}}`, annotations, to.paused)))
		if apierrors.IsNotFound(err) {
			return inspect.ErrNoPolicy
		}
		if err == nil {
			say(out, "cluster %s", outcome)
		}
		return err
	}
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%s,%q:%s}}}`, annotations, v1alpha1.AnnotationPaused, text[to.paused]))
	var errs []error
	for _, name := range nodes {
		if err := c.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, patch); err != nil {
			errs = append(errs, err)
		} else {
			say(out, "node/%s %s", name, outcome)
		}
	}
	return errors.Join(errs...)
}
