package prometheus

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/internal/cli/trace"
)

// survey is what the first pass over a period finds.
type survey struct {
	nodes                       map[string]*trace.Node
	nodeLabels, namespaceLabels map[string]choice.Exported
	addresses                   map[string][]string // the names that have had each
	first, last                 time.Time
	hasRequests, hasMachines    bool
}

// readNodes narrows the period to where there are any nodes, and lists each at its largest.
func (p *reader) readNodes(ctx context.Context, period span) error {
	s := &survey{nodes: map[string]*trace.Node{}, nodeLabels: map[string]choice.Exported{}, namespaceLabels: map[string]choice.Exported{}, addresses: map[string][]string{}}
	if err := p.eachSpan(ctx, period, func(during span) error { return p.survey(ctx, during, s) }); err != nil {
		return err
	}
	switch {
	case len(s.nodes) == 0:
		return p.lacks("kube_node_status_capacity since "+period.start.UTC().Format(time.DateOnly), "does it scrape kube-state-metrics 2 or later, and has it done so for some hours?")
	case !s.hasRequests:
		return p.lacks("kube_pod_container_resource_requests", "does it drop them, or kube-state-metrics leave them out?")
	case !s.hasMachines && p.scope.SystemUse == nil:
		return p.lacks(`series of the nodes' own use, neither node-exporter's nor cAdvisor's with id="/",`,
			"what runs outside pods would look idle. Scrape node-exporter, or state that use for each node, as with --system-use cpu=500m,memory=1Gi")
	}
	p.found.Start, p.found.End = s.first, s.last
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		if node := s.nodes[name]; node.Capacity.CPU > 0 && node.Capacity.Memory > 0 {
			p.nodeIndex[name] = int32(len(p.found.Nodes))
			p.found.Nodes = append(p.found.Nodes, *node)
		}
	}
	if len(p.found.Nodes) == 0 {
		return p.lacks("kube_node_status_capacity for both cpu and memory", "does it drop one?")
	}
	p.findAliases(s.addresses)
	return p.scope.Label(&p.found, s.nodeLabels, s.namespaceLabels)
}

func (p *reader) survey(ctx context.Context, during span, s *survey) error {
	sizes, err := p.query(ctx, p.sizes(), during.steps())
	if err != nil || len(sizes) == 0 {
		return err
	}
	raw, err := p.checkOneCluster(ctx, during.over("max_over_time", p.series("kube_node_status_capacity", `resource="cpu"`))+" or "+
		during.over("max_over_time", p.series("kube_node_status_allocatable", `resource="cpu"`)), during)
	if err != nil {
		return err
	}
	p.noteDivisions(raw)
	for _, series := range raw {
		if series.Metric["exported_node"] != "" {
			return p.renamed("exported_node")
		}
	}
	s.addSizes(sizes)

	seen := func(name, matchers string) string { return during.over("max_over_time", p.series(name, matchers)) }
	labelsBy := func(label model.LabelName, into map[string]choice.Exported) func(model.Metric) {
		return func(m model.Metric) { into[string(m[label])] = exportedOf(m, into[string(m[label])]) }
	}
	alias := func(address, name model.LabelValue) {
		if names := s.addresses[string(address)]; address != "" && !slices.Contains(names, string(name)) {
			s.addresses[string(address)] = append(names, string(name))
		}
	}
	for _, q := range []struct {
		skip  bool
		query string
		take  func(model.Metric)
	}{
		{false, seen("kube_node_labels", `node!=""`), labelsBy("node", s.nodeLabels)},
		{false, seen("kube_namespace_labels", `namespace!=""`), labelsBy("namespace", s.namespaceLabels)},
		{false, "max by (node, internal_ip) (" + seen("kube_node_info", `node!=""`) + ")", func(m model.Metric) { alias(m["internal_ip"], m["node"]) }},
		{false, "max by (instance, nodename) (" + seen("node_uname_info", `nodename!=""`) + ")", func(m model.Metric) { alias(m["instance"], m["nodename"]) }},
		{s.hasRequests, "count(" + seen("kube_pod_container_resource_requests", `resource="cpu"`) + ")", func(model.Metric) { s.hasRequests = true }},
		{s.hasMachines, "count(" + seen(memoryUse, machine) + " or " + seen("node_memory_MemAvailable_bytes", "") + ")", func(model.Metric) { s.hasMachines = true }},
	} {
		if q.skip {
			continue
		}
		matrix, err := p.at(ctx, q.query, during.end)
		if err != nil {
			return err
		}
		for _, series := range matrix {
			q.take(series.Metric)
		}
	}
	return nil
}

func (s *Server) renamed(label string) error {
	return fmt.Errorf("in %s, kube-state-metrics' labels are renamed, as to %s, so its series name the exporter and not what they describe: scrape it with honor_labels: true", s.name, label)
}

func (s *survey) addSizes(sizes model.Matrix) {
	for _, series := range sizes {
		name := string(series.Metric["node"])
		if s.nodes[name] == nil {
			s.nodes[name] = &trace.Node{Name: name}
		}
		node := s.nodes[name]
		for _, point := range series.Values {
			at := point.Timestamp.Time()
			if s.first.IsZero() || at.Before(s.first) {
				s.first = at
			}
			if at.After(s.last) {
				s.last = at
			}
			if series.Metric["resource"] == "pods" {
				node.Slots = int(min(whole(point.Value), 1<<20))
			}
			setAmount(&node.Capacity, series.Metric["resource"], point.Value)
		}
	}
}

// exportedOf adds the Kubernetes labels of a series to those that are known, which may be nil.
func exportedOf(m model.Metric, known choice.Exported) choice.Exported {
	if known == nil {
		known = choice.Exported{}
	}
	for name, value := range m {
		if key, ok := strings.CutPrefix(string(name), "label_"); ok {
			known.Set(key, string(value))
		}
	}
	return known
}

// findAliases takes addresses with the names that they have had. A host's name may lack its domain, or have one that its node's lacks.
func (p *reader) findAliases(addresses map[string][]string) {
	p.aliases = map[string][]int32{}
	short := func(name string) string { return strings.SplitN(name, ".", 2)[0] }
	for i, node := range p.found.Nodes {
		p.aliases[short(node.Name)] = append(p.aliases[short(node.Name)], int32(i))
	}
	for address, names := range addresses {
		for _, name := range names {
			if i, exact := p.nodeIndex[name]; exact {
				p.aliases[address] = append(p.aliases[address], i)
			} else if net.ParseIP(name) == nil {
				p.aliases[address] = append(p.aliases[address], p.aliases[short(name)]...)
			}
		}
	}
}

// nodesOf returns the nodes that a series of a whole machine may be from. An address can pass from one to another.
func (p *reader) nodesOf(m model.Metric) []int32 {
	instance := string(m["instance"])
	host, _, err := net.SplitHostPort(instance)
	if err != nil {
		host = instance
	}
	for _, name := range []string{string(m["node"]), host} {
		if i, known := p.nodeIndex[name]; known {
			return []int32{i}
		}
	}
	if nodes := p.aliases[instance]; nodes != nil {
		return nodes
	}
	return p.aliases[host]
}
