package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/test/sandbox"
)

type alertRule struct{ Alert, Expr string }

func readRepositoryFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(sandbox.Path(path))
	must(t, err)
	return content
}

func shippedAlerts(t *testing.T) (rules []alertRule) {
	var file struct{ Groups []struct{ Rules []alertRule } }
	must(t, yaml.Unmarshal(readRepositoryFile(t, "manifests/chart/files/alerts.yaml"), &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// dashboardQueries returns the dashboard's queries as plain PromQL.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	must(t, yaml.Unmarshal(readRepositoryFile(t, "manifests/chart/files/dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if match := regexp.MustCompile(`^label_values\((.*), \w+\)$`).FindStringSubmatch(variable.Query); match != nil {
			queries = append(queries, match[1])
		}
	}
	return queries
}

func runPromtool(t *testing.T, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not on PATH; Debian has it in the package promtool, or prometheus on older releases")
	}
	if output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	const cases = "test/integration/testdata/alerts_test.yaml"
	for _, rule := range shippedAlerts(t) {
		if !strings.Contains(string(readRepositoryFile(t, cases)), rule.Alert) {
			t.Errorf("%s leaves out %s", cases, rule.Alert)
		}
	}
	runPromtool(t, "test", "rules", sandbox.Path(cases))
}

func TestDashboardQueriesParse(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	must(t, os.WriteFile(path, []byte(rules), 0o600))
	runPromtool(t, "check", "rules", path)
}

// selectorsIn returns the metrics that a query reads, each followed by the labels that it requires, as name="value".
func selectorsIn(query string) (selectors [][]string) {
	query = regexp.MustCompile(`\b(by|on) \(.*?\)|\[.*?\]|\b(and|or|unless)\b`).ReplaceAllString(query, "")
	for _, match := range regexp.MustCompile(`\b([a-zA-Z_]\w*) *(\(|\{.*?\})?`).FindAllStringSubmatch(query, -1) {
		if match[2] != "(" {
			selectors = append(selectors, append([]string{match[1]}, regexp.MustCompile(`\w+=".*?"`).FindAllString(match[2], -1)...))
		}
	}
	return selectors
}

func exposes(series []string, selector []string) bool {
	return slices.ContainsFunc(series, func(line string) bool {
		return metricName(line) == selector[0] && !slices.ContainsFunc(selector[1:], func(label string) bool { return !strings.Contains(line, label) })
	})
}

func metricName(line string) string { return line[:max(strings.IndexAny(line, "{ "), 0)] }

func TestQueriesAndDocsNameTheRealMetrics(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.addNode(t, "one", "4", "4Gi")
	files := cgrouptest.New(t, cgrouptest.Systemd())
	files.SetPressure(files.Kubepods, "cpu.pressure", 0, 0)
	components := []*sandbox.Process{c.agent(t, "one", files.Root, "--proc-root="+files.Proc), c.scheduler(t), c.controller(t)}
	queries := append(dashboardQueries(t), "gleaner_agent_service_stall_ratio") // explain reads that
	for _, rule := range shippedAlerts(t) {
		queries = append(queries, rule.Expr)
	}

	var series []string
	eventually(t, func() (err error) {
		series = nil
		for _, component := range components {
			text, scrapeErr := component.Metrics(t.Context())
			series, err = append(series, strings.Split(text, "\n")...), errors.Join(err, scrapeErr)
		}
		for _, query := range queries {
			selectors := selectorsIn(query)
			if len(selectors) == 0 {
				t.Fatalf("found no metric in %s", query)
			}
			for _, selector := range selectors {
				if !exposes(series, selector) {
					err = errors.Join(err, fmt.Errorf("nothing exposes %v, which is in %s", selector, query))
				}
			}
		}
		return err
	})

	const path = "docs/reference/metrics.md"
	page := string(readRepositoryFile(t, path))
	for _, name := range regexp.MustCompile(`gleaner_\w+`).FindAllString(page, -1) {
		if !exposes(series, []string{name}) {
			t.Errorf("%s names %s, which nothing exposes", path, name)
		}
	}
	// The page is generated from the source's text, so this is where a metric that the generator misreads shows.
	for _, help := range regexp.MustCompile(`(?m)^# HELP (gleaner_\w+) (.*)$`).FindAllStringSubmatch(strings.Join(series, "\n"), -1) {
		row := regexp.MustCompile("(?m)^\\| `" + help[1] + "` \\|(.*)\\| (.*) \\|$").FindStringSubmatch(page)
		if row == nil || row[2] != help[2] {
			t.Errorf("%s has no row for %s that says %q", path, help[1], help[2])
			continue
		}
		for _, label := range regexp.MustCompile(`\w+`).FindAllString(row[1], -1) {
			if !exposes(series, []string{help[1], label + `="`}) {
				t.Errorf("%s gives %s the label %s, which it lacks", path, help[1], label)
			}
		}
	}
}
