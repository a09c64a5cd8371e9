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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Scope picks one cluster's nodes from a Prometheus, and tells its batch pods from its services.
type Scope struct {
	// Match holds label matchers for every series, such as cluster="a".
	Match []string
	// Nodes may be nil, for all.
	Nodes                            labels.Selector
	BatchNamespaces, BatchOwnerKinds []string
	// SkipJobs saves reading the batch pods' own history.
	SkipJobs bool
}

func (s *Scope) isBatch(namespace, ownerKind string) bool {
	among := func(names []string, name string) bool {
		return name != "" && slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(strings.TrimSpace(n), name) })
	}
	return among(s.BatchNamespaces, namespace) || among(s.BatchOwnerKinds, ownerKind)
}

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

// clusterLabel matches the names by which clusters are told apart. Others, such as a node's zone or the scraper's
// replica, vary inside one.
var clusterLabel = regexp.MustCompile(`(?i)cluster|tenant|^(env|environment|stage|region|datacenter|dc|site|project|project_id|account)$`)

// checkOneCluster reads the labels of the nodes' series.
func (p *reader) checkOneCluster(ctx context.Context) error {
	nodes, err := p.sample(ctx, p.series("kube_node_status_capacity", `resource="cpu"`)+" or "+p.series("kube_node_status_allocatable", `resource="cpu"`))
	if err != nil {
		return err
	}
	values := varying(nodes)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		example := fmt.Sprintf("--match '%s=%q'", name, values[name][len(values[name])-1])
		switch {
		case clusterLabel.MatchString(string(name)):
			return fmt.Errorf("%s holds more than one cluster, since its nodes have %s = %.200s: choose one, as with %s", p.name, name, fmt.Sprintf("%q", values[name]), example)
		case name != "node" && len(values[name]) <= len(values["node"])/2 && divides(nodes, name):
			p.note("The label %s divides the nodes into %d groups. If they are separate clusters, choose one, as with %s.", name, len(values[name]), example)
		}
	}
	return nil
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

var punctuation = regexp.MustCompile(`[^a-zA-Z0-9]`)

// selectNodes returns whether the scope has a node.
func (p *reader) selectNodes(ctx context.Context) (func(node string) bool, error) {
	if p.scope.Nodes == nil {
		return func(string) bool { return true }, nil
	}
	labelled, err := p.sample(ctx, p.series("kube_node_labels", `node!=""`))
	// kube-state-metrics changes a key's punctuation and case.
	plain := func(key string) string { return strings.ToLower(punctuation.ReplaceAllString(key, "")) }
	values, exported := map[[2]string]string{}, map[string]bool{}
	for _, series := range labelled {
		for name, value := range series.Metric {
			if key, ok := strings.CutPrefix(string(name), "label_"); ok {
				values[[2]string{string(series.Metric["node"]), plain(key)}], exported[plain(key)] = string(value), true
			}
		}
	}
	requirements, _ := p.scope.Nodes.Requirements()
	for _, r := range requirements {
		if err == nil && !exported[plain(r.Key())] && r.Key() != corev1.LabelHostname {
			err = fmt.Errorf("no node in %s's kube_node_labels has the label %s: add it to kube-state-metrics' --metric-labels-allowlist", p.name, r.Key())
		}
	}
	return func(node string) bool {
		set := labels.Set{corev1.LabelHostname: node}
		for _, r := range requirements {
			if value, has := values[[2]string{node, plain(r.Key())}]; has {
				set[r.Key()] = value
			}
		}
		return p.scope.Nodes.Matches(set)
	}, err
}
