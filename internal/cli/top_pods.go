package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
)

func newTopPodsCommand(a *app) *cobra.Command {
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:     "pods",
		Aliases: []string{"pod", "po"},
		Short:   "Show the reclaimed pods, and how hard each is suppressed",
		Long: `Show the reclaimed pods with what they are lent, the suppression rate of their node, the rate that
each tolerates, and the rule that adopted it. Their use comes from the cluster's metrics API, if it has one.`,
		Args: cobra.NoArgs,
	}
	o := addTopFlags(cmd)
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Show the pods of every namespace")
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, _ []string) error {
		selector, err := labels.Parse(o.selector)
		if err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		var namespace string
		if !allNamespaces {
			if namespace, err = a.namespace(); err != nil {
				return err
			}
		}
		return a.repeat(ctx, o, func(w io.Writer) error {
			pods, err := inspect.ReadPodUsage(ctx, c, a.now(), namespace, selector)
			switch {
			case err != nil:
				return err
			case o.out.structured():
				return o.out.encode(w, map[string][]inspect.PodUsage{"pods": pods})
			case len(pods) > 0:
				if !o.watch && !slices.ContainsFunc(pods, func(pod inspect.PodUsage) bool { return pod.Used != nil || pod.Status != "Running" }) {
					defer say(a.ErrOut, "The pods' use comes from the cluster's metrics API, which has none for them.")
				}
				return printPodUsage(w, pods, allNamespaces, o)
			case allNamespaces:
				say(a.ErrOut, "No reclaimed pods found.")
			default:
				say(a.ErrOut, "No reclaimed pods found in namespace %s; -A looks in all.", namespace)
			}
			return nil
		})
	})
	return cmd
}

func printPodUsage(w io.Writer, pods []inspect.PodUsage, allNamespaces bool, o *topOptions) error {
	rows := [][]string{{"NAMESPACE", "POD", "STATUS", "NODE", "CPU", "CPU-USED", "MEMORY", "MEMORY-USED", "RATE", "TOLERANCE", "ADOPTED-BY", "PRIORITY", "GANG", "REQUESTED"}}
	for _, pod := range pods {
		cpuUsed, memoryUsed, tolerance := unknown, unknown, unknown
		if pod.SuppressionRate != "" { // its node's cap is known
			tolerance = "any"
		}
		if pod.Used != nil {
			cpuUsed, memoryUsed = inspect.Cores(pod.Used.MilliCPU), inspect.Bytes(pod.Used.MemoryBytes)
		}
		rows = append(rows, []string{
			pod.Namespace, pod.Name, pod.Status, cmp.Or(pod.Node, unknown),
			inspect.Cores(pod.Lent.MilliCPU), cpuUsed, inspect.Bytes(pod.Lent.MemoryBytes), memoryUsed,
			cmp.Or(pod.SuppressionRate, unknown), cmp.Or(pod.Tolerance, tolerance), cmp.Or(pod.AdoptedBy, unknown),
			strconv.Itoa(int(pod.Priority)), cmp.Or(pod.Gang, unknown), inspect.Cores(pod.Requested.MilliCPU) + "/" + inspect.Bytes(pod.Requested.MemoryBytes),
		})
	}
	const wideColumns = 3
	for i := range rows {
		if !allNamespaces {
			rows[i] = rows[i][1:]
		}
		if !o.out.wide() {
			rows[i] = rows[i][:len(rows[i])-wideColumns]
		}
	}
	if o.noHeaders {
		rows = rows[1:]
	}
	return printTable(w, rows)
}
