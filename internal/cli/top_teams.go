package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/replay"
)

func newTopTeamsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "teams",
		Aliases: []string{"team"},
		Short:   "Show each team's share of the offer, or what it has been lent",
		Long: `Show, for each team that has or has had a reclaimed pod:

  FAIR-SHARE   the part of the cluster's offer that is its due, given what all teams want now
  SHARE        the larger of its parts of the offered CPU and memory
  CPU, MEMORY  the requests of its placed pods
  WAITING      how many of its pods wait for a node, and OLDEST for how long

CORE-HOURS, EVICTIONS and FALLBACKS add up from the installation on. --selector matches namespaces.
With --since, show from Prometheus what each team was lent in that time, and what that is worth.`,
		Example: `  kubectl gleaner top teams --since 30d --prometheus http://localhost:9090 --core-hour-price 0.03 --gib-hour-price 0.004 -o csv`,
		Args:    cobra.NoArgs,
	}
	o, past := addTopFlags(cmd, formatCSV), &pastTeams{access: addClusterSeriesFlags(cmd, "Read the past from the Prometheus at this `URL`")}
	cmd.Flags().StringVar(&past.since, "since", "", "Add up this `time` before now, such as 30d")
	addPriceFlags(cmd, &past.prices)
	present := a.withCluster(func(ctx context.Context, c client.Client, _ []string) error {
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
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case cmd.Flags().Changed("since"):
			return a.topPastTeams(cmd.Context(), past, o)
		case past.access.URL != "" || past.prices != replay.Prices{} || o.out.format == formatCSV:
			return errors.New("--prometheus, prices and -o csv go with --since")
		default:
			return present(cmd, args)
		}
	}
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
