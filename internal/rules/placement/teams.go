package placement

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The bounds of a weight.
const minWeight, maxWeight = 0.001, 1_000_000

// Weight reads a namespace's share weight. With an error it returns the default.
func Weight(namespace *corev1.Namespace) (float64, error) {
	text, stated := namespace.Annotations[v1alpha1.AnnotationShareWeight]
	if !stated {
		return 1, nil
	}
	if weight, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && weight >= minWeight && weight <= maxWeight {
		return weight, nil
	}
	return 1, fmt.Errorf("%s must be a number from %g to %d, not %.40q, so it counts as 1", v1alpha1.AnnotationShareWeight, minWeight, maxWeight, text)
}

// Teams says which team each namespace is in. In the zero value each is a team of its own.
type Teams struct {
	byNamespace map[string]string
	weights     map[string]float64
}

// TeamsOf groups the namespaces. A team takes the largest of their weights.
func TeamsOf(namespaces []*corev1.Namespace) Teams {
	teams := Teams{byNamespace: map[string]string{}, weights: map[string]float64{}}
	for _, namespace := range namespaces {
		teams.Add(namespace)
	}
	return teams
}

// Add takes in a namespace that TeamsOf was not given.
func (t Teams) Add(namespace *corev1.Namespace) {
	name := cmp.Or(namespace.Labels[v1alpha1.LabelTeam], namespace.Name)
	weight, _ := Weight(namespace)
	t.byNamespace[namespace.Name], t.weights[name] = name, max(t.weights[name], weight)
}

// Of names the namespace's team.
func (t Teams) Of(namespace string) string { return cmp.Or(t.byNamespace[namespace], namespace) }

// Weight returns a team's weight.
func (t Teams) Weight(team string) float64 { return cmp.Or(t.weights[team], 1) }

// Has reports whether a namespace is in the team.
func (t Teams) Has(team string) bool { return t.weights[team] > 0 }
