package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// topOptions are the flags that top shares with its subcommands.
type topOptions struct {
	out       *output
	selector  string
	noHeaders bool
	watch     bool
	interval  time.Duration
}

func addTopFlags(cmd *cobra.Command, moreFormats ...string) *topOptions {
	o := &topOptions{out: addOutputFlag(cmd, "", append([]string{formatJSON, formatYAML, formatWide}, moreFormats...)...)}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "Show only what has these labels")
	cmd.Flags().BoolVar(&o.noHeaders, "no-headers", false, "Print neither the header nor the legend")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Print again and again, until interrupted")
	cmd.Flags().DurationVar(&o.interval, "interval", 2*time.Second, "The least time between two prints of --watch")
	return o
}

func newTopCommand(a *app) *cobra.Command {
	top := newTopNodesCommand(a, "top [NODE]")
	top.Example = `  kubectl gleaner top
  kubectl gleaner top -l role=batch --watch
  kubectl gleaner top pods -A
  kubectl gleaner top teams`
	top.Long = `Show, for each node and in total:

  REQUESTED  the requests of online pods
  USED       what online pods and the system use
  OFFERED    what the scheduler may promise; in brackets, what a node that is not lending would offer
  LENT       the requests of reclaimed pods
  RATE       the suppression rate: reclaimed CPU requests divided by the CPU budget
  MODE, AGE  the isolation mode, and the age of the node's report

A bar is as long as the node's capacity. A node whose report cannot be decoded is Unreadable,
and the cause follows the table.`
	nodes := newTopNodesCommand(a, "nodes [NODE]")
	nodes.Aliases, nodes.Short = []string{"node", "no"}, "The same as top"
	top.AddCommand(nodes, newTopPodsCommand(a), newTopTeamsCommand(a))
	return top
}

func newTopNodesCommand(a *app, use string) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: "Show what each node uses, offers and has lent", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeNodes}
	o := addTopFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		selector, err := labels.Parse(o.selector)
		if err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		return a.repeat(ctx, o, func(w io.Writer) error {
			s, err := inspect.Read(ctx, c, a.now(), nodeName(strings.Join(args, "")))
			if err != nil {
				return err
			}
			s.Nodes = slices.DeleteFunc(s.Nodes, func(n *inspect.Node) bool { return !selector.Matches(labels.Set(n.Labels)) })
			if o.out.structured() {
				return o.out.encode(w, s.Usage())
			}
			return printUsage(w, s.Usage(), s.Now, o)
		})
	})
	return cmd
}

// repeat prints once or, with --watch, until interrupted. A watch outlives errors once it has printed.
func (a *app) repeat(ctx context.Context, o *topOptions, printOnce func(io.Writer) error) error {
	if !o.watch {
		return printOnce(a.Out)
	}
	between := "\n"
	switch {
	case o.out.format == formatYAML:
		between = "---\n"
	case !o.out.structured() && printers.IsTerminal(a.Out):
		between = "\x1b[H\x1b[2J" // clear the screen
	}
	for printed := false; ; printed = true {
		var frame bytes.Buffer
		if printed {
			frame.WriteString(between)
		}
		start := time.Now()
		switch err := printOnce(&frame); {
		case ctx.Err() != nil:
			return nil
		case err != nil && !printed:
			return err
		case err != nil:
			say(a.ErrOut, "error: %v", err)
		default:
			if _, err := frame.WriteTo(a.Out); err != nil {
				return err
			}
		}
		// A cluster that is slow to list is asked less often.
		const restFactor = 4
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(max(o.interval, restFactor*time.Since(start))):
		}
	}
}

func printUsage(w io.Writer, usage inspect.Usage, now time.Time, o *topOptions) error {
	header := []string{"NODE", "STATE", "RESOURCE", "REQUESTED", "USED", "OFFERED", "LENT", "CAPACITY", "", "RATE", "MODE", "AGE"}
	if o.out.wide() {
		header = append(header, "BUDGET", "LENT-USED", "POOL", "CGROUP", "AGENT", "PROTECTIONS")
	}
	var rows [][]string
	if !o.noHeaders {
		rows = append(rows, header)
	}
	usage.Total.Name = "TOTAL"
	for _, node := range append(usage.Nodes, usage.Total) {
		rate, age := unknown, ""
		if node.CPU.Budget != nil {
			rate = inspect.RateText(inspect.RateOf(node.CPU.Lent, *node.CPU.Budget))
		}
		if !node.Reported.IsZero() {
			age = inspect.Age(now, node.Reported)
		}
		rows = append(rows,
			slices.Concat([]string{node.Name, node.State, "cpu"}, figureCells(node.CPU, inspect.Cores), []string{rate, string(node.Mode), age},
				wideCells(node.CPU, inspect.Cores), []string{node.NodePool, node.Cgroup, node.AgentVersion, protectionsText(node.Protections)})[:len(header)],
			slices.Concat([]string{"", "", "memory"}, figureCells(node.Memory, inspect.Bytes), []string{"", "", ""},
				wideCells(node.Memory, inspect.Bytes), []string{"", "", "", ""})[:len(header)])
	}
	if !o.noHeaders {
		for _, node := range usage.Nodes {
			if node.Unreadable != "" {
				rows = append(rows, []string{fmt.Sprintf("The report of %s cannot be read: %s", node.Name, node.Unreadable)})
			}
		}
		rows = append(rows, nil, []string{fmt.Sprintf("%s used by online pods   %s lent   %s free to lend   %s the rest   ( ) would be offered", barUsed, barLent, barFree, barRest)})
	}
	return printTable(w, rows)
}

func protectionsText(protections []v1alpha1.Protection) string {
	var states []string
	for _, p := range protections {
		states = append(states, p.Resource+"="+p.State)
	}
	return strings.Join(states, ",")
}

func figureCells(f inspect.Figures, text func(int64) string) []string {
	offered := text(f.Offered)
	if f.WouldOffer > 0 {
		offered += " (" + text(f.WouldOffer) + ")"
	}
	return []string{text(f.Requested), optional(f.Used, text), offered, text(f.Lent), text(f.Capacity), bar(f)}
}

func wideCells(f inspect.Figures, text func(int64) string) []string {
	return []string{optional(f.Budget, text), optional(f.LentUsed, text)}
}

func optional(amount *int64, text func(int64) string) string {
	if amount == nil {
		return unknown
	}
	return text(*amount)
}

const (
	barWidth = 20

	barUsed = "█"
	barLent = "▓"
	barFree = "░"
	barRest = "·"
)

// bar stacks the parts, and cuts off what passes the capacity.
func bar(f inspect.Figures) string {
	used := float64(*cmp.Or(f.Used, new(int64)))
	cells := func(amount float64) int {
		return int(math.Round(min(amount/float64(max(f.Capacity, 1)), 1) * barWidth))
	}
	online, lent, offered := cells(used), cells(used+float64(f.Lent)), cells(used+float64(max(f.Lent, f.Offered)))
	return strings.Repeat(barUsed, online) + strings.Repeat(barLent, lent-online) + strings.Repeat(barFree, offered-lent) + strings.Repeat(barRest, barWidth-offered)
}
