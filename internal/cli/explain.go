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
		Long: `For a pod, say why it is Pending and what would admit it, how hard it is suppressed, or why it was
evicted. For a Job, tell its story from its events. For any owner, explain one pod in each state.
For a node, show every term from its capacity down to its offer, and the setting behind each.

With --at, say from Prometheus whether a service stalled then, which reclaimed pods were beside it,
and what Gleaner did.`,
		Example: `  kubectl gleaner explain -n batch job/train
  kubectl gleaner explain node/node-1
  kubectl gleaner explain -n shop web-0 --at 03:00 --prometheus http://localhost:9090`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completePodsAndNodes,
	}
	out := addOutputFlag(cmd, "", formatJSON, formatYAML, formatWide)
	access := addClusterSeriesFlags(cmd, "Read the past from the Prometheus at this `URL`")
	at := cmd.Flags().String("at", "", "Explain the ten minutes around this `time`, such as 03:00, '2027-01-02 03:00' or '2h ago'")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kind, name, hasKind := strings.Cut(strings.Join(args, "/"), "/")
		if !hasKind {
			kind, name = "pod", kind
		}
		isPod, past := isKind(kind, "pod", "pods", "po"), cmd.Flags().Changed("at")
		switch {
		case name == "" || kind == "":
			return errors.New("the name is empty")
		case past != (access.URL != ""):
			return errors.New("--at and --prometheus go together")
		case past && !isPod:
			return errors.New("--at takes a pod's name; given a workload's name in its place, it lists the pods that there were then")
		case past:
			return a.explainPast(cmd.Context(), access, name, *at, out)
		}
		c, err := a.connect()
		switch {
		case err != nil:
			return err
		case isPod:
			return a.explainPod(cmd.Context(), c, name, out)
		case isNodeKind(kind):
			return a.explainNode(cmd.Context(), c, name, out)
		default:
			return a.explainOwner(cmd.Context(), c, kind, name, out)
		}
	}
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
	a.printSection(e.Summary, e.Details)
	if len(e.Story) > 0 {
		var lines []string
		for _, episode := range e.Story {
			lines = append(lines, fmt.Sprintf("%s ago: %s %s", inspect.Age(a.now(), episode.Time), episode.Text, episode.Message))
		}
		a.printSection("\nWhat has happened:", lines)
	}
	a.printAdvice(e.Advice)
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
