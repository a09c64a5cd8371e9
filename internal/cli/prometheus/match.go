package prometheus

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"
)

const quotedText = `"(?:[^"\\]|\\.)*"|'[^']*'`

var matcher = regexp.MustCompile(`^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*(` + quotedText + `|[^,"'{}\s=~]+)\s*(?:,|$)`)

// matchers writes the user's out again, each after a comma, so that they can be nothing else. A shell may have eaten the quotes.
func matchers(given []string) (string, error) {
	var all strings.Builder
	for _, text := range given {
		for rest, first := strings.Trim(text, "{} "), true; first || rest != ""; first = false {
			parts := matcher.FindStringSubmatch(rest)
			if parts == nil {
				return "", fmt.Errorf(`--match takes label matchers such as 'cluster="a"', not %q`, text)
			}
			value := strings.Trim(parts[3], `'`)
			if parts[3][0] == '"' {
				var err error
				if value, err = strconv.Unquote(value); err != nil {
					return "", fmt.Errorf("--match: %s: %w", parts[3], err)
				}
			}
			fmt.Fprintf(&all, ",%s%s%q", parts[1], parts[2], value)
			rest = rest[len(parts[0]):]
		}
	}
	return all.String(), nil
}

// anyOf is a regular expression for these names, in PromQL's quotes.
func anyOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	slices.Sort(quoted)
	return strconv.Quote(strings.Join(quoted, "|"))
}

// clusterLabel matches the names by which clusters are told apart. Others, such as a node's zone or the scraper's
// replica, vary inside one.
var clusterLabel = regexp.MustCompile(`(?i)cluster|tenant|^(env|environment|stage|region|datacenter|dc|site|project|project_id|account)$`)

// checkOneCluster reads the labels of a query's series, of which each cluster has its own. It returns them too.
func (s *Server) checkOneCluster(ctx context.Context, query string, during span) (model.Matrix, error) {
	series, err := s.at(ctx, query, during.end)
	values := varying(series)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if clusterLabel.MatchString(string(name)) {
			return nil, fmt.Errorf("%s holds more than one cluster, since its series have %s = %.200s: choose one, as with %s", s.name, name, fmt.Sprintf("%q", values[name]),
				fmt.Sprintf("--match '%s=%q'", name, values[name][len(values[name])-1]))
		}
	}
	return series, err
}

// noteDivisions names the labels that could be clusters' under another name.
func (p *reader) noteDivisions(nodes model.Matrix) {
	values := varying(nodes)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name != "node" && len(values[name]) <= len(values["node"])/2 && divides(nodes, name) {
			p.note("The label %s divides the nodes into groups. If they are separate clusters, choose one, as with --match '%[1]s=\"VALUE\"'.", name)
		}
	}
}

// divides reports whether each node has only one value of a label.
func divides(nodes model.Matrix, label model.LabelName) bool {
	values := map[model.LabelValue]model.LabelValue{}
	for _, series := range nodes {
		if before, seen := values[series.Metric["node"]]; seen && before != series.Metric[label] {
			return false
		}
		values[series.Metric["node"]] = series.Metric[label]
	}
	return true
}
