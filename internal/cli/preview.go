package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
)

func newPreviewCommand(a *app) *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "preview -f FILE",
		Short: "List the workloads that a policy's rules would adopt",
		Long: `List each workload of the cluster that a rule in spec.adopt matches, what one of its pods requests,
and why it would stay ordinary, if so. It changes nothing, and works in a dry run and before Gleaner
is installed. The pods of Airflow, Argo and other engines are listed only while some exist.`,
		Example: `  kubectl gleaner preview -f policy.yaml`,
	}
	addFilesFlag(cmd, &files, "The policy")
	out := addOutputFlag(cmd, "", formatJSON, formatYAML)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, moreFiles []string) error {
		spec, _, err := a.readPolicy(append(files, moreFiles...))
		if err != nil {
			return err
		}
		if len(spec.Adopt) == 0 {
			return errors.New("the policy has no rules in spec.adopt")
		}
		prospects, err := inspect.Preview(ctx, c, a.now(), spec)
		if err != nil {
			return err
		}
		for _, rule := range spec.Adopt {
			if !slices.ContainsFunc(prospects, func(p inspect.Prospect) bool { return p.Rule == rule.Name }) {
				say(a.ErrOut, "warning: rule %s decides for no workload that exists now", rule.Name)
			}
		}
		if out.structured() {
			return out.encode(a.Out, map[string][]inspect.Prospect{"workloads": append([]inspect.Prospect{}, prospects...)})
		}
		rows := [][]string{{"RULE", "NAMESPACE", "WORKLOAD", "CPU", "MEMORY", "OUTCOME"}}
		for _, p := range prospects {
			outcome := "adopted"
			if !p.Adopted {
				outcome = "ordinary: " + p.WhyNot
			}
			rows = append(rows, []string{p.Rule, p.Namespace, p.Workload, inspect.Cores(p.Requested.MilliCPU), inspect.Bytes(p.Requested.MemoryBytes), outcome})
		}
		return printTable(a.Out, rows)
	})
	return cmd
}
