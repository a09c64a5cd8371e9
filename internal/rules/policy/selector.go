package policy

import (
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Selector is a valid label selector, reduced to one demand for each key. Keys are independent of each other,
// so questions about all possible nodes are answered key by key, without listing combinations.
type Selector map[string]demand

// demand is what a selector asks of one label. The zero value asks nothing.
type demand struct {
	present, absent bool
	oneOf           sets.Set[string] // nil means any value
	noneOf          sets.Set[string]
}

// NewSelector reduces a selector that ValidateNodeSelector accepts.
func NewSelector(selector *metav1.LabelSelector) Selector {
	reduced := Selector{}
	for key, value := range selector.MatchLabels {
		reduced[key] = demand{present: true, oneOf: sets.New(value)}
	}
	for _, expression := range selector.MatchExpressions {
		d := reduced[expression.Key]
		switch expression.Operator {
		case metav1.LabelSelectorOpIn:
			values := sets.New(expression.Values...)
			if d.oneOf != nil {
				values = values.Intersection(d.oneOf)
			}
			d.present, d.oneOf = true, values
		case metav1.LabelSelectorOpNotIn:
			if d.noneOf == nil {
				d.noneOf = sets.New[string]()
			}
			d.noneOf.Insert(expression.Values...)
		case metav1.LabelSelectorOpExists:
			d.present = true
		case metav1.LabelSelectorOpDoesNotExist:
			d.absent = true
		}
		reduced[expression.Key] = d
	}
	return reduced
}

// Excludes reports whether no node, whatever its labels, can match both selectors.
func (s Selector) Excludes(other Selector) bool {
	_, found := s.commonLabels(other)
	return !found
}

// overlap returns the labels of a node that carries just those that one selector asks for, and matches both.
func (s Selector) overlap(other Selector) (labels.Set, bool) {
	if !s.asksForAllOf(other) && !other.asksForAllOf(s) {
		return nil, false
	}
	return s.commonLabels(other)
}

func (s Selector) asksForAllOf(other Selector) bool {
	for key, d := range other {
		if d.present && !s[key].present {
			return false
		}
	}
	return true
}

// commonLabels returns the fewest labels that match both selectors.
func (s Selector) commonLabels(other Selector) (labels.Set, bool) {
	common := labels.Set{}
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(s)), maps.Keys(other)) {
		if _, done := common[key]; done || !s[key].present && !other[key].present {
			continue
		}
		value, found := commonValue(s[key], other[key])
		if !found {
			return nil, false
		}
		common[key] = value
	}
	return common, true
}

// commonValue returns the least value that both demands allow.
func commonValue(a, b demand) (least string, found bool) {
	if a.absent || b.absent {
		return "", false
	}
	if a.oneOf == nil || b.oneOf != nil && len(b.oneOf) < len(a.oneOf) {
		a, b = b, a
	}
	if a.oneOf == nil {
		// Only finitely many values are ruled out.
		value := "any"
		for i := 2; !a.allows(value) || !b.allows(value); i++ {
			value = "any" + strconv.Itoa(i)
		}
		return value, true
	}
	for value := range a.oneOf {
		if (!found || value < least) && a.allows(value) && b.allows(value) {
			least, found = value, true
		}
	}
	return least, found
}

func (d demand) allows(value string) bool {
	return (d.oneOf == nil || d.oneOf.Has(value)) && !d.noneOf.Has(value)
}
