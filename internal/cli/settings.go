package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func newSettingsCommand(a *app) *cobra.Command {
	var files, labelPairs []string
	cmd := &cobra.Command{
		Use:   "settings [NODE]",
		Short: "Print a node's effective settings",
		Long: `Print a node's effective settings, in the shape of spec.settings: the defaults, then
spec.settings, then those of its node pool. Standard error names the node pool.

The policy comes from -f, or else from the cluster. The labels come from --node-labels, or
else from NODE, which is looked for in the files and then in the cluster.`,
		Example: `  # What a node uses now
  kubectl gleaner settings node-1

  # What a node with these labels would use, without a cluster
  kubectl gleaner settings -f policy.yaml --node-labels role=batch,zone=a -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeNodes,
	}
	addFilesFlag(cmd, &files, "The policy")
	cmd.Flags().StringSliceVar(&labelPairs, "node-labels", nil, "The node's labels, as key=value,key=value")
	out := addOutputFlag(cmd, formatYAML, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		labelsGiven := cmd.Flags().Changed("node-labels")
		switch {
		case len(args) == 1 && labelsGiven:
			return errors.New("give a node or --node-labels, not both")
		case len(args)+len(files) == 0 && !labelsGiven:
			return errors.New("name a node, or give -f and --node-labels")
		}
		nodeLabels, err := parseLabels(labelPairs)
		if err != nil {
			return err
		}
		spec, nodes, err := a.policyAndNodes(cmd.Context(), files)
		if err != nil {
			return err
		}
		if len(args) == 1 {
			if nodeLabels, err = a.labelsOf(cmd.Context(), nodeName(args[0]), nodes); err != nil {
				return err
			}
		}
		a.describeMatch(spec, nodeLabels)
		settings, _ := policy.Resolve(spec, nodeLabels)
		return out.encode(a.Out, settings)
	}
	return cmd
}

func parseLabels(pairs []string) (labels.Set, error) {
	set := labels.Set{}
	for _, pair := range pairs {
		label, err := labels.ConvertSelectorToLabelsMap(strings.TrimSpace(pair))
		if err != nil {
			return nil, fmt.Errorf("--node-labels takes key=value pairs: %w", err)
		}
		if labels.Conflicts(set, label) {
			return nil, fmt.Errorf("--node-labels gives %s, and another value for the same key", label)
		}
		set = labels.Merge(set, label)
	}
	return set, nil
}

// policyAndNodes returns the files' policy and nodes or, without files, the cluster's policy.
func (a *app) policyAndNodes(ctx context.Context, files []string) (*v1alpha1.ReclaimPolicySpec, []corev1.Node, error) {
	if len(files) > 0 {
		return a.readPolicy(files)
	}
	c, err := a.connect()
	if err != nil {
		return nil, nil, err
	}
	stored, unreadable, err := inspect.ExaminePolicy(ctx, c)
	if err != nil {
		return nil, nil, err
	} else if unreadable != "" {
		return nil, nil, errors.New(unreadable)
	}
	if faults := policy.Validate(&stored.Spec); len(faults) > 0 {
		return nil, nil, fmt.Errorf("agents refuse the cluster's policy, and keep their last good settings: %w", faults.ToAggregate())
	}
	return &stored.Spec, nil, nil
}

func (a *app) labelsOf(ctx context.Context, name string, known []corev1.Node) (labels.Set, error) {
	if i := slices.IndexFunc(known, func(node corev1.Node) bool { return node.Name == name }); i >= 0 {
		return known[i].Labels, nil
	}
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	var node corev1.Node
	err = c.Get(ctx, client.ObjectKey{Name: name}, &node)
	return node.Labels, err
}

func (a *app) describeMatch(spec *v1alpha1.ReclaimPolicySpec, nodeLabels labels.Set) {
	matches := policy.NewNodePools(spec).Matching(nodeLabels)
	if len(matches) == 0 {
		say(a.ErrOut, "# no node pool matches")
	} else {
		say(a.ErrOut, "# node pool %q", matches[0].Name)
	}
	if len(matches) > 1 && matches[0].Priority == matches[1].Priority {
		say(a.ErrOut, "# node pool %q matches too, at the same priority; the first in the policy wins", matches[1].Name)
	}
	if spec.Paused {
		say(a.ErrOut, "# the policy is paused")
	}
}
