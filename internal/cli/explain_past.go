package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// feltStall is the share of the time from which a wait counts. The agent names workloads from there up.
	feltStall = 0.05
	// mostNeighbours keeps the table to a screen.
	mostNeighbours = 20
)

// parseMoment takes a time without a zone for local, and one without a date for the last that there was.
func parseMoment(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if ago, err := model.ParseDuration(strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(text, "-"), "ago"))); err == nil {
		return now.Add(-time.Duration(ago)), nil
	}
	spaced, zone := strings.Replace(strings.ToUpper(text), "T", " ", 1), now.Location()
	if local, utc := strings.CutSuffix(strings.ToUpper(text), "UTC"); utc {
		spaced, zone = strings.Replace(strings.TrimSpace(local), "T", " ", 1), time.UTC
	}
	for _, clock := range []string{"15:04", "15:04:05", "15:04Z07:00", "15:04:05Z07:00", "15:04:05 -0700"} {
		if at, err := time.ParseInLocation("2006-01-02 "+clock, spaced, zone); err == nil {
			if at.After(now) {
				return at, fmt.Errorf("--at %s is in the future", at.Format(time.RFC3339))
			}
			return at, nil
		}
		if at, err := time.ParseInLocation("2006-01-02 "+clock, now.In(zone).AddDate(0, 0, 1).Format("2006-01-02 ")+spaced, zone); err == nil {
			for at.After(now) {
				at = at.AddDate(0, 0, -1)
			}
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf(`--at takes a time such as 03:00, "2027-01-02 03:00", 2027-01-02T03:00:00Z or "2h ago", not %q`, text)
}

func (a *app) explainPast(ctx context.Context, access *prometheus.Access, name, when string, out *output) error {
	namespace, err := a.namespace()
	if err != nil {
		return err
	}
	at, err := parseMoment(when, a.now())
	if err != nil {
		return err
	}
	server, err := prometheus.Connect(access)
	if err != nil {
		return err
	}
	m, err := server.ReadMoment(ctx, namespace, name, at, a.now())
	if err != nil {
		return err
	}
	if out.structured() {
		return out.encode(a.Out, struct {
			*prometheus.Moment

			Summary string `json:"summary"`
		}{m, verdictOn(m)})
	}
	say(a.Out, "%s", verdictOn(m))
	a.printSection(fmt.Sprintf("\nFrom %s to %s, pod %s was on node %s.", m.From.Format("2006-01-02 15:04"), m.To.Format("15:04 MST"), m.Pod, m.Node), stallLines(m))
	if len(m.Neighbours) > 0 {
		if err := a.printNeighbours(m.Neighbours); err != nil {
			return err
		}
	}
	if m.Agent != nil {
		a.printSection("\nWhat Gleaner did:", deedLines(m.Agent))
	}
	return nil
}

// stallNames are in the order in which they are told.
var stallNames = [...]struct{ resource, waitedFor string }{{"cpu", "a CPU"}, {"memory", "memory"}, {"io", "a disk"}}

// verdictOn clears Gleaner only on evidence. What was not measured clears nobody.
func verdictOn(m *prometheus.Moment) string {
	var waits, alone, doubts []string
	for _, name := range stallNames {
		switch stall, measured := m.Stalls[name.resource]; {
		case !measured || stall.AtMost && stall.Ratio >= feltStall:
			doubts = append(doubts, name.waitedFor)
		case stall.Beside >= feltStall:
			waits = append(waits, name.waitedFor)
		case stall.Ratio >= feltStall:
			alone = append(alone, name.waitedFor)
		}
	}
	pods := len(m.Neighbours)
	if m.Agent != nil {
		pods = max(pods, m.Agent.MostPods)
	}
	beside := "with " + inspect.Count(pods, "reclaimed pod") + " beside it"
	switch {
	case m.Reclaimed:
		return "This is a reclaimed pod, which gives way to services. Gleaner does not measure its stalls."
	case pods == 0 && m.Agent != nil:
		return "It was not Gleaner: no reclaimed pod was on its node."
	case pods == 0:
		return "No reclaimed pod is known to have been on its node, but Prometheus has nothing from that node's agent to confirm it."
	case slices.Equal(waits, []string{"a CPU"}) && m.OwnLimit >= m.Stalls["cpu"].Ratio:
		return "It waited for a CPU " + beside + ", but its own CPU limit is enough to explain that."
	case len(waits) > 0:
		return "It may have been Gleaner's pods: it waited for " + strings.Join(waits, " and ") + ", " + beside + ". kubectl gleaner trial can tell cause from coincidence."
	case len(doubts) > 0:
		return "It ran " + beside + ", and nothing shows whether it waited for " + strings.Join(doubts, " or ") + "."
	case len(alone) > 0:
		return "Nothing points to Gleaner: it waited for " + strings.Join(alone, " and ") + " only while no reclaimed pod was on its node."
	case m.Agent != nil && m.Agent.Protections[v1alpha1.ProtectionNetwork] == v1alpha1.ProtectionLimiting:
		return "It did not wait for a CPU, memory or a disk, " + beside + ". The network may have been short, since Gleaner limited their traffic."
	default:
		return "Nothing points to Gleaner: it did not wait for a CPU, memory or a disk, " + beside + "."
	}
}

func stallLines(m *prometheus.Moment) (lines []string) {
	switch {
	case m.Reclaimed:
		return nil
	case m.Agent == nil:
		lines = append(lines, "Prometheus has no series of that node's agent then. The chart's serviceMonitor has them scraped.")
	case len(m.Stalls) == 0:
		lines = append(lines, "The agent exported no stalls. That takes cgroup v2 and a kernel with PSI on.")
	}
	for _, name := range stallNames {
		stall, measured := m.Stalls[name.resource]
		if measured && stall.AtMost {
			lines = append(lines, fmt.Sprintf("It waited for %s for at most %.0f%% of any 10 seconds.", name.waitedFor, 100*stall.Ratio))
		} else if measured {
			line := fmt.Sprintf("It waited for %s for %.0f%% of its worst 10 seconds, and for %.0f%% of its worst beside reclaimed pods.", name.waitedFor, 100*stall.Ratio, 100*stall.Beside)
			if stall.Before != nil {
				line += fmt.Sprintf(" It had such waits in %.0f%% of what was measured of the hour before.", 100**stall.Before)
			}
			lines = append(lines, line)
		}
	}
	if m.OwnLimit >= 0.01 {
		lines = append(lines, fmt.Sprintf("Its own CPU limit throttled it in %.0f%% of its periods.", 100*m.OwnLimit))
	}
	return lines
}

func (a *app) printNeighbours(neighbours []prometheus.Neighbour) error {
	cell := func(value *float64, scale float64, text func(int64) string, unit string) string {
		if value == nil {
			return unknown
		}
		return text(int64(scale**value+0.5)) + unit
	}
	rows := [][]string{{}, {"RECLAIMED POD", "MEAN CPU", "PEAK MEMORY", "DISK", "NETWORK"}}
	for _, n := range neighbours[:min(len(neighbours), mostNeighbours)] {
		rows = append(rows, []string{
			n.Pod, cell(n.Cores, 1000, inspect.Cores, ""), cell(n.MemoryBytes, 1, inspect.Bytes, ""), cell(n.DiskBytes, 1, inspect.Bytes, "B/s"), cell(n.NetworkBytes, 1, inspect.Bytes, "B/s"),
		})
	}
	if more := len(neighbours) - mostNeighbours; more > 0 {
		rows = append(rows, []string{fmt.Sprintf("and %d more", more)})
	}
	return printTable(a.Out, rows)
}

func deedLines(agent *prometheus.Agent) []string {
	cores := func(value float64) string { return inspect.Cores(int64(1000*value + 0.5)) }
	lines := []string{fmt.Sprintf("Services and the system used up to %s of the node's %s CPU. Reclaimed pods had a budget of %s to %s, and used up to %s.",
		cores(agent.MostOnlineCores), cores(agent.Cores), cores(agent.LeastBudgetCores), cores(agent.MostBudgetCores), cores(agent.MostLentCores))}
	for _, resource := range slices.Sorted(maps.Keys(agent.Protections)) {
		if state := agent.Protections[resource]; state == v1alpha1.ProtectionLimiting {
			lines = append(lines, fmt.Sprintf("The %s protection held reclaimed pods back.", resource))
		} else if state != v1alpha1.ProtectionReady {
			lines = append(lines, fmt.Sprintf("The %s protection was %s.", resource, state))
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(agent.Evictions)) {
		lines = append(lines, fmt.Sprintf("It ended %s: %s.", inspect.Count(int(agent.Evictions[reason]), "reclaimed pod"), reason))
	}
	if len(agent.Evictions) == 0 {
		lines = append(lines, "It evicted no pod for the services' sake.")
	}
	return lines
}
