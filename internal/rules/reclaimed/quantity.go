package reclaimed

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// slowToParse matches what would stall the parser: it takes seconds over 1e-9999999, and hours over a few digits more.
var slowToParse = regexp.MustCompile(`[eE][+-]?[0-9]{3}|[0-9]{40}`)

// Quantity is a quantity in an annotation, which anyone can write and the API server has not checked.
type Quantity struct{ resource.Quantity }

// ParseQuantity reads a quantity from an annotation, and refuses an absurd one quickly.
func ParseQuantity(text string) (resource.Quantity, error) {
	if slowToParse.MatchString(text) {
		return resource.Quantity{}, fmt.Errorf("quantity %.50q has too many digits", text)
	}
	return resource.ParseQuantity(text)
}

// UnmarshalJSON takes a string or a number.
func (q *Quantity) UnmarshalJSON(value []byte) (err error) {
	q.Quantity, err = ParseQuantity(strings.TrimSpace(strings.Trim(string(value), `"`)))
	return err
}
