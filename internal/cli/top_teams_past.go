package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/replay"
)

// pastTeams are the flags by which top teams looks back.
type pastTeams struct {
	access *prometheus.Access
	since  string
	prices replay.Prices
}

func (a *app) topPastTeams(ctx context.Context, p *pastTeams, o *topOptions) error {
	since, err := model.ParseDuration(p.since)
	length := time.Duration(since)
	switch {
	case err != nil || length <= 0 || length > maxReplayDays*24*time.Hour:
		return fmt.Errorf("--since takes a length of time such as 30d or 12h, up to %d days", maxReplayDays)
	case p.access.URL == "":
		return errors.New("--since needs --prometheus URL")
	case o.watch || o.selector != "":
		return errors.New("--since takes neither --watch nor --selector")
	}
	server, err := prometheus.Connect(p.access)
	if err = errors.Join(err, checkPrices(p.prices)); err != nil {
		return err
	}
	period, err := server.ReadTeams(ctx, a.now(), length)
	if err != nil {
		return err
	}
	total := prometheus.TeamTotals{Team: "TOTAL"}
	for i := range period.Teams {
		t := &period.Teams[i]
		t.Worth = p.prices.Of(t.CoreHours, t.GiBHours)
		total.CoreHours, total.GiBHours, total.Worth = total.CoreHours+t.CoreHours, total.GiBHours+t.GiBHours, total.Worth+t.Worth
		total.Evictions, total.Fallbacks = total.Evictions+t.Evictions, total.Fallbacks+t.Fallbacks
	}
	if period.To.Sub(period.From) < length {
		say(a.ErrOut, "note: Prometheus has the controller's series only since %s.", period.From.Format("2006-01-02 15:04 MST"))
	}
	if period.MissingHours >= 1 {
		say(a.ErrOut, "note: For %.0f hours it has none. What was lent then counts only if the controller ran on through them.", period.MissingHours)
	}
	if o.out.structured() {
		return o.out.encode(a.Out, period)
	}
	return a.printPastTeams(period.Teams, total, p.prices != replay.Prices{}, o)
}

func (a *app) printPastTeams(teams []prometheus.TeamTotals, total prometheus.TeamTotals, priced bool, o *topOptions) error {
	asCSV := o.out.format == formatCSV
	rows, amount := [][]string{{"TEAM", "CORE-HOURS", "GiB-HOURS", "EVICTIONS", "FALLBACKS", "WORTH"}}, "%.2f"
	if asCSV {
		rows, amount = [][]string{{"team", "core_hours", "gib_hours", "evictions", "fallbacks", "worth"}}, "%.4f"
	} else {
		teams = append(teams, total)
	}
	for _, t := range teams {
		if asCSV {
			t.Team = inspect.Cell(t.Team)
		}
		rows = append(rows, []string{
			t.Team, fmt.Sprintf(amount, t.CoreHours), fmt.Sprintf(amount, t.GiBHours), fmt.Sprintf("%.0f", t.Evictions), fmt.Sprintf("%.0f", t.Fallbacks), fmt.Sprintf(amount, t.Worth),
		})
	}
	for i := range rows {
		if !priced {
			rows[i] = rows[i][:len(rows[i])-1]
		}
	}
	if o.noHeaders {
		rows = rows[1:]
	}
	if asCSV {
		return csv.NewWriter(a.Out).WriteAll(rows)
	}
	return printTable(a.Out, rows)
}
