package choice

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Exported is an object's labels, as kube-state-metrics has them: with the punctuation and the case of their keys changed.
type Exported map[string]string

func plain(key string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, key)
}

// Set takes a key in either spelling.
func (e Exported) Set(key, value string) { e[plain(key)] = value }

func (e Exported) get(key string) string { return e[plain(key)] }

// restore returns the labels that have these keys.
func (e Exported) restore(keys []string) map[string]string {
	restored := map[string]string{}
	if len(e) == 0 {
		return restored
	}
	for _, key := range keys {
		if value, has := e[plain(key)]; has {
			restored[key] = value
		}
	}
	return restored
}

// poolKeys name a node's pool: Karpenter's, EKS's, GKE's and AKS's, and failing those its type.
var poolKeys = []string{
	"karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool", corev1.LabelInstanceTypeStable,
}

func keysOf(selectors ...*metav1.LabelSelector) (keys []string) {
	for _, selector := range selectors {
		if selector == nil {
			continue
		}
		keys = append(keys, slices.Sorted(maps.Keys(selector.MatchLabels))...)
		for _, expression := range selector.MatchExpressions {
			keys = append(keys, expression.Key)
		}
	}
	return keys
}

// Label gives a trace's nodes and namespaces their labels, from its recording and from the user's objects.
// A selector whose label nothing has would match nothing, or everything, so it is an error.
func (c *Choice) Label(t *trace.Trace, nodes, namespaces map[string]Exported) error {
	c.podKeys = []string{v1alpha1.LabelClass, v1alpha1.LabelWorkload, v1alpha1.LabelFellBack, "spark-role", "ray.io/node-type"}
	for _, rule := range c.Policy.Adopt {
		c.podKeys = append(c.podKeys, keysOf(rule.PodSelector)...)
	}
	return cmp.Or(c.labelNodes(t, nodes), c.labelNamespaces(t, namespaces))
}

func (c *Choice) labelNodes(t *trace.Trace, recorded map[string]Exported) error {
	var selectedBy []string
	for _, pool := range c.Policy.NodePools {
		selectedBy = append(selectedBy, keysOf(&pool.NodeSelector)...)
	}
	if c.Lenders != nil {
		requirements, _ := c.Lenders.Requirements()
		for _, requirement := range requirements {
			selectedBy = append(selectedBy, requirement.Key())
		}
	}
	given := map[string]map[string]string{}
	for _, node := range c.Nodes {
		given[node.Name] = node.Labels
	}
	exported, described := map[string]bool{corev1.LabelHostname: true}, 0
	for i := range t.Nodes {
		node := &t.Nodes[i]
		node.Labels = recorded[node.Name].restore(slices.Concat(selectedBy, poolKeys))
		for key := range node.Labels {
			exported[key] = true
		}
		node.Labels[corev1.LabelHostname] = cmp.Or(node.Labels[corev1.LabelHostname], node.Name)
		if more, has := given[node.Name]; has {
			maps.Copy(node.Labels, more)
			described++
		}
		for _, key := range poolKeys {
			node.Pool = cmp.Or(node.Pool, node.Labels[key])
		}
	}
	if missing := slices.IndexFunc(selectedBy, func(key string) bool { return !exported[key] }); missing >= 0 && described < len(t.Nodes) {
		return fmt.Errorf("the label %s is not known for %d of the %d nodes: have kube-state-metrics put it in kube_node_labels, with --metric-labels-allowlist=nodes=[%[1]s], "+
			"or give all the Nodes with -f, as from kubectl get nodes -o yaml", selectedBy[missing], len(t.Nodes)-described, len(t.Nodes))
	}
	if c.Lenders != nil && !slices.ContainsFunc(t.Nodes, func(node trace.Node) bool { return c.Lenders.Matches(labels.Set(node.Labels)) }) {
		return fmt.Errorf("no node has the labels %s", c.Lenders)
	}
	return nil
}

func (c *Choice) labelNamespaces(t *trace.Trace, recorded map[string]Exported) error {
	var selectedBy []string
	for _, rule := range c.Policy.Adopt {
		selectedBy = append(selectedBy, keysOf(rule.NamespaceSelector, c.Policy.NamespaceSelector)...)
	}
	c.namespaces = map[string]*corev1.Namespace{}
	exported := map[string]bool{corev1.LabelMetadataName: true}
	for name, found := range recorded {
		c.namespaces[name] = c.namespace(name)
		for key, value := range found.restore(append(selectedBy, v1alpha1.LabelTeam)) {
			c.namespaces[name].Labels[key], exported[key] = value, true
		}
	}
	for _, given := range c.Namespaces {
		namespace := c.namespace(given.Name)
		maps.Copy(namespace.Labels, given.Labels)
		namespace.Annotations, c.namespaces[given.Name] = given.Annotations, namespace
	}
	t.Namespaces = c.namespaces
	if missing := slices.IndexFunc(selectedBy, func(key string) bool { return !exported[key] }); missing >= 0 && len(c.Namespaces) == 0 {
		return fmt.Errorf("the policy selects namespaces by the label %s, which the recording does not have: "+
			"give the Namespaces with another -f, as from kubectl get namespaces -o yaml, or select by %s", selectedBy[missing], corev1.LabelMetadataName)
	}
	return nil
}

// CheckPodLabels takes the labels that any pod was seen with.
func (c *Choice) CheckPodLabels(seen Exported) error {
	for _, rule := range c.Policy.Adopt {
		for _, key := range keysOf(rule.PodSelector) {
			if _, has := seen[plain(key)]; !has {
				return fmt.Errorf("rule %s selects pods by the label %s, which no kube_pod_labels has: give kube-state-metrics --metric-labels-allowlist=pods=[%[2]s]", rule.Name, key)
			}
		}
	}
	return nil
}
