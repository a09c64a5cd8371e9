package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
)

func newTopTeamsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "teams",
		Aliases: []string{"team"},
		Short:   "Show each team's share of the offer, and what it waits for",
		Long: `Show, for each team that has or has had a reclaimed pod:

  FAIR-SHARE   the part of the cluster's offer that is its due, given what all teams want now
  SHARE        the larger of its parts of the offered CPU and memory
  CPU, MEMORY  the requests of its placed pods
  WAITING      how many of its pods wait for a node, and OLDEST for how long

CORE-HOURS, EVICTIONS and FALLBACKS add up from the installation on. --selector matches namespaces.`,
		Args: cobra.NoArgs,
	}
	o := addTopFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, _ []string) error {
		selector, err := labels.Parse(o.selector)
		if err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		return a.repeat(ctx, o, func(w io.Writer) error {
			teams, noTotals, err := inspect.ReadTeamUsage(ctx, c, a.now(), selector)
			if err != nil {
				return err
			}
			if noTotals != nil {
				say(a.ErrOut, "The totals cannot be read: %v", noTotals)
			}
			switch {
			case o.out.structured():
				return o.out.encode(w, map[string][]inspect.TeamUsage{"teams": teams})
			case len(teams) == 0:
				say(a.ErrOut, "No team has reclaimed pods.")
				return nil
			}
			return printTeamUsage(w, teams, o)
		})
	})
	return cmd
}

func printTeamUsage(w io.Writer, teams []inspect.TeamUsage, o *topOptions) error {
	var rows [][]string
	if !o.noHeaders {
		rows = [][]string{{"TEAM", "WEIGHT", "FAIR-SHARE", "SHARE", "CPU", "MEMORY", "WAITING", "OLDEST", "CORE-HOURS", "EVICTIONS", "FALLBACKS"}}
	}
	for _, team := range teams {
		oldest, totals := unknown, []string{unknown, unknown, unknown}
		if team.WaitingPods > 0 {
			oldest = duration.HumanDuration(time.Duration(team.OldestWaitSeconds) * time.Second)
		}
		if t := team.Totals; t != nil {
			totals = []string{fmt.Sprintf("%.1f", t.CoreSeconds/time.Hour.Seconds()), fmt.Sprint(t.Evictions), fmt.Sprint(t.Fallbacks)}
		}
		rows = append(rows, append([]string{
			team.Team, fmt.Sprint(team.Weight), fmt.Sprintf("%.0f%%", 100*team.FairShare), fmt.Sprintf("%.0f%%", 100*team.Share),
			inspect.Cores(team.Lent.MilliCPU), inspect.Bytes(team.Lent.MemoryBytes), fmt.Sprint(team.WaitingPods), oldest,
		}, totals...))
	}
	return printTable(w, rows)
}
