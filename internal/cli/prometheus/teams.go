package prometheus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"
)

const teamMetrics = "gleaner_controller_team_"

// TeamTotals is what one team was lent over a time. Its JSON form is top's.
type TeamTotals struct {
	Team      string  `json:"team"`
	CoreHours float64 `json:"coreHours"`
	GiBHours  float64 `json:"gibHours"`
	Evictions float64 `json:"evictions"`
	Fallbacks float64 `json:"fallbacks"`
	Worth     float64 `json:"worth,omitempty"`
}

// Period is what all teams were lent. From is later than was asked if Prometheus has nothing earlier.
type Period struct {
	From  time.Time    `json:"from"`
	To    time.Time    `json:"to"`
	Teams []TeamTotals `json:"teams"`
	// MissingHours is the time between From and To in which the controller was not scraped.
	MissingHours float64 `json:"missingHours,omitempty"`
}

// counter is one team's series from one of the controller's pods.
type counter struct{ metric, team, process string }

// totaller adds up the counters' rises itself. increase() guesses at the ends of its range, and would give 2.07 evictions.
type totaller struct {
	teams map[string]*TeamTotals
	last  map[counter]float64
	// watched has the processes whose counters are known from their start, or since the period began.
	watched map[string]model.Time
	steps   map[model.Time]bool
}

// ReadTeams returns the totals of the time before now.
func (s *Server) ReadTeams(ctx context.Context, now time.Time, length time.Duration) (*Period, error) {
	now, length = now.Truncate(time.Second), (length + interval - 1).Truncate(interval)
	t := &totaller{teams: map[string]*TeamTotals{}, last: map[counter]float64{}, watched: map[string]model.Time{}, steps: map[model.Time]bool{}}
	begin := now.Add(-length)
	if err := s.eachSpan(ctx, span{begin.Add(-interval), now}, func(during span) error { return s.readTeams(ctx, during, begin, t) }); err != nil {
		return nil, err
	}
	if len(t.steps) == 0 {
		return nil, s.lacks(teamMetrics+"lent_core_seconds_total since "+begin.UTC().Format(time.DateTime)+" UTC", "does it scrape Gleaner's controller? The chart's serviceMonitor does that")
	}
	first := slices.Min(slices.Collect(maps.Keys(t.steps))).Time()
	period := &Period{From: first, To: now, Teams: []TeamTotals{}, MissingHours: (now.Sub(first) - time.Duration(len(t.steps)-1)*interval).Hours()}
	if first.After(begin) {
		period.From = first.Add(-interval)
	}
	for _, team := range t.teams {
		if *team != (TeamTotals{Team: team.Team}) {
			period.Teams = append(period.Teams, *team)
		}
	}
	slices.SortFunc(period.Teams, func(a, b TeamTotals) int {
		return cmp.Or(cmp.Compare(b.CoreHours, a.CoreHours), cmp.Compare(a.Team, b.Team))
	})
	return period, nil
}

func (s *Server) readTeams(ctx context.Context, during span, begin time.Time, t *totaller) error {
	const hour, gibHour = 3600, 3600 << 30
	lent := s.series(teamMetrics+"lent_core_seconds_total", "")
	if raw, err := s.checkOneCluster(ctx, during.over("max_over_time", lent), during); err != nil || len(raw) == 0 {
		return err
	}
	ofStep := func(function, metric string) string {
		return fmt.Sprintf("max by (team, pod, instance) (%s(%s[5m]))", function, s.series(teamMetrics+metric, ""))
	}
	queries := []struct {
		query string
		add   func(team *TeamTotals, rise float64)
	}{
		{ofStep("max_over_time", "lent_core_seconds_total"), func(team *TeamTotals, rise float64) { team.CoreHours += rise / hour }},
		{ofStep("max_over_time", "lent_byte_seconds_total"), func(team *TeamTotals, rise float64) { team.GiBHours += rise / gibHour }},
		{ofStep("max_over_time", "evictions_total"), func(team *TeamTotals, rise float64) { team.Evictions += rise }},
		{ofStep("max_over_time", "fallbacks_total"), func(team *TeamTotals, rise float64) { team.Fallbacks += rise }},
		// What an earlier release has stored has only a gauge for memory.
		{query: ofStep("avg_over_time", "lent_bytes") + " unless " + ofStep("max_over_time", "lent_byte_seconds_total")},
		{query: fmt.Sprintf("max by (pod, instance) (%s and on (pod, instance) %s)", s.series("process_start_time_seconds", ""), lent)},
	}
	answers := make([]model.Matrix, len(queries))
	for i, q := range queries {
		var err error
		if answers[i], err = s.query(ctx, q.query, during.steps()); err != nil {
			return err
		}
	}
	t.watch(answers[0], answers[5], begin)
	for i, q := range queries[:4] {
		for _, series := range answers[i] {
			q.add(t.team(series), t.rise(q.query, series))
		}
	}
	for _, series := range answers[4] {
		for _, point := range series.Values {
			if point.Timestamp.Time().After(begin) {
				t.team(series).GiBHours += float64(point.Value) * interval.Seconds() / gibHour
			}
		}
	}
	return nil
}

func processOf(m model.Metric) string { return string(m["pod"] + " " + m["instance"]) }

func (t *totaller) team(series *model.SampleStream) *TeamTotals {
	name := string(series.Metric["team"])
	if t.teams[name] == nil {
		t.teams[name] = &TeamTotals{Team: name}
	}
	return t.teams[name]
}

// watch notes since when each process's counters are known.
func (t *totaller) watch(counters, starts model.Matrix, begin time.Time) {
	since := func(series *model.SampleStream, at model.Time) {
		if known, has := t.watched[processOf(series.Metric)]; !has || at < known {
			t.watched[processOf(series.Metric)] = at
		}
	}
	for _, series := range counters {
		for _, point := range series.Values {
			t.steps[point.Timestamp] = true
			since(series, point.Timestamp)
		}
	}
	for _, series := range starts {
		for _, point := range series.Values {
			if started := model.TimeFromUnix(int64(point.Value)); started.Time().After(begin) {
				since(series, started)
			}
		}
	}
}

// rise counts a series' first value only if it has begun at zero within the period.
func (t *totaller) rise(metric string, series *model.SampleStream) (sum float64) {
	key := counter{metric, string(series.Metric["team"]), processOf(series.Metric)}
	for _, point := range series.Values {
		last, seen := t.last[key]
		switch value := float64(point.Value); {
		case seen && value >= last:
			sum += value - last
		case seen, t.watched[key.process] < point.Timestamp:
			sum += value
		}
		t.last[key] = float64(point.Value)
	}
	return sum
}
