package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func newExplainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (POD | OWNER/NAME | node/NAME)",
		Short: "Say why a pod is Pending, slow or evicted, or how a node's offer comes about",
		Long: `For a pod, say why it is Pending, with the shortfall on the nearest nodes and what would admit
it; how hard it is suppressed; or why it was evicted, for as long as the cluster keeps its events.

For a Job, a Deployment or any other owner, count its pods by state, and explain one of each.

For a node, show every term from its capacity down to its offer, and the setting behind each.
A setting that is not a default is followed by the part of the policy that gives it.`,
		Example: `  kubectl gleaner explain -n batch train-7
  kubectl gleaner explain -n batch job/train
  kubectl gleaner explain node/node-1`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completePodsAndNodes,
	}
	out := addOutputFlag(cmd, "", formatJSON, formatYAML, formatWide)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		kind, name, hasKind := strings.Cut(strings.Join(args, "/"), "/")
		switch {
		case hasKind && name == "" || kind == "":
			return errors.New("the name is empty")
		case !hasKind:
			return a.explainPod(ctx, c, kind, out)
		case isKind(kind, "pod", "pods", "po"):
			return a.explainPod(ctx, c, name, out)
		case isNodeKind(kind):
			return a.explainNode(ctx, c, name, out)
		default:
			return a.explainOwner(ctx, c, kind, name, out)
		}
	})
	return cmd
}

func (a *app) explainPod(ctx context.Context, c client.Client, name string, out *output) error {
	namespace, err := a.namespace()
	if err != nil {
		return err
	}
	e, err := inspect.ExplainPod(ctx, c, a.now(), client.ObjectKey{Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	if out.structured() {
		return out.encode(a.Out, e)
	}
	a.printPod(e)
	return nil
}

func (a *app) explainOwner(ctx context.Context, c client.Client, resource, name string, out *output) error {
	namespace, namespaceErr := a.namespace()
	mapper, err := a.kube.ToRESTMapper()
	if err := errors.Join(namespaceErr, err); err != nil {
		return err
	}
	kind, err := mapper.KindFor(schema.ParseGroupResource(strings.ToLower(resource)).WithVersion(""))
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("explain takes a pod, its owner or node/NAME, not %q; give a pod's namespace with -n", resource+"/"+name)
	} else if err != nil {
		return err
	}
	e, err := inspect.ExplainOwner(ctx, c, a.now(), kind, client.ObjectKey{Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	if out.structured() {
		return out.encode(a.Out, e)
	}
	say(a.Out, "%s", e.Summary)
	for _, example := range e.Examples {
		say(a.Out, "")
		a.printPod(example)
	}
	return nil
}

func (a *app) printPod(e *inspect.PodExplanation) {
	nearest := make([]string, len(e.Nearest))
	for i, candidate := range e.Nearest {
		nearest[i] = candidate.Node + ": " + candidate.Reason
	}
	a.printSection(e.Summary, e.Details)
	if len(nearest) > 0 {
		a.printSection("\nNearest nodes:", nearest)
	}
	a.printAdvice(e.Advice)
}

func (a *app) explainNode(ctx context.Context, c client.Client, name string, out *output) error {
	s, err := inspect.Read(ctx, c, a.now(), name)
	if err != nil {
		return err
	}
	stored, unreadable, err := inspect.ExaminePolicy(ctx, c)
	if err != nil && !errors.Is(err, inspect.ErrNoPolicy) {
		return err
	}
	e := s.ExplainNode(s.Nodes[0], stored)
	if unreadable != "" {
		e.Details = append(e.Details, "The settings may be others, since "+unreadable+".")
	}
	if out.structured() {
		return out.encode(a.Out, e)
	}
	a.printSection(e.Summary, e.Details)
	if len(e.Terms) > 0 {
		rows := [][]string{{}, {"TERM", "CPU", "MEMORY", "FROM"}}
		for _, term := range e.Terms {
			rows = append(rows, []string{term.Name, coresText(term.CPU), bytesText(term.Memory), term.From})
		}
		if err := printTable(a.Out, rows); err != nil {
			return err
		}
	}
	a.printAdvice(e.Advice)
	return nil
}

func (a *app) printSection(title string, lines []string) {
	say(a.Out, "%s", title)
	for _, line := range lines {
		say(a.Out, "  %s", line)
	}
}

func (a *app) printAdvice(advice []string) {
	if len(advice) > 0 {
		a.printSection("\nWhat would help:", advice)
	}
}

// unknown stands in a table for what is not measured.
const unknown = "-"

func coresText(q *resource.Quantity) string {
	if q == nil {
		return unknown
	}
	return inspect.Cores(reclaimed.MilliValue(*q))
}

func bytesText(q *resource.Quantity) string {
	if q == nil {
		return unknown
	}
	return inspect.Bytes(reclaimed.Value(*q))
}
