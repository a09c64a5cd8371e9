package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/doctor"
	"gleaner.dev/gleaner/internal/cli/inspect"
)

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation, and say how to fix what is wrong",
		Long: `Check versions, CRDs, components, RBAC, webhooks and certificates, the policy, each node's cgroups
and report, and LimitRanges that refuse reclaimed pods. List the workloads that name Gleaner's
scheduler, which matters before and after an uninstall. Each warning and error comes with its fix.

Nothing is changed: the webhooks are tried with a dry run. The exit status is 1 if there is an
error. A long list of nodes is cut short, except with -o.`,
		Example: "  kubectl gleaner doctor",
		Args:    cobra.NoArgs,
	}
	out := addOutputFlag(cmd, "", formatJSON, formatYAML, formatWide)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, _ []string) error {
		config, err := a.kube.ToRESTConfig()
		if err != nil {
			return err
		}
		server, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return err
		}
		findings, err := doctor.Examine(ctx, c, server, a.now())
		if err != nil {
			return err
		}
		if out.structured() {
			err = out.encode(a.Out, map[string][]doctor.Finding{"findings": findings})
		} else {
			err = printTable(a.Out, findingRows(findings, out.wide()))
		}
		if failed := doctor.Errors(findings); err == nil && failed > 0 {
			return fmt.Errorf("found %s", inspect.Count(failed, "error"))
		}
		return err
	})
	return cmd
}

func findingRows(findings []doctor.Finding, everyName bool) [][]string {
	const fewNames = 5
	var rows [][]string
	for _, finding := range findings {
		names := finding.Objects
		if more := len(names) - fewNames; more > 0 && !everyName && finding.Check == "nodes" {
			names = append(names[:fewNames:fewNames], fmt.Sprintf("and %d more", more))
		}
		if len(names) > 0 {
			finding.Message += " (" + strings.Join(names, ", ") + ")"
		}
		rows = append(rows, []string{string(finding.Severity), finding.Check, finding.Message})
		if finding.Fix != "" {
			rows = append(rows, []string{"", "", "  fix: " + finding.Fix})
		}
	}
	return rows
}
