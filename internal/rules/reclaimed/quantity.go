package reclaimed

import (
	"cmp"
	"encoding/json"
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

// oddNumber matches the JSON strings that a CRD's pattern for quantities lets through, and Go may refuse or stall on.
var oddNumber = regexp.MustCompile(`:"[-+]?([0-9.]+[eE][-+]?[0-9.]+|[0-9.]{40,}[a-zA-Z]*)"`)

// DecodeJSON reads the spec or status of a custom resource, as the API server encodes it. It refuses an absurd
// quantity quickly, and names it. A text field that looks like one is read as "?".
func DecodeJSON[T any](data []byte, into *T) error {
	if len(data) == 0 {
		return nil
	}
	var cause error
	data = oddNumber.ReplaceAllFunc(data, func(match []byte) []byte {
		text := string(match[2 : len(match)-1])
		if _, err := ParseQuantity(text); err == nil {
			return match
		}
		cause = fmt.Errorf("%.50q is not a usable quantity", text)
		return []byte(`:"?"`)
	})
	if err := json.Unmarshal(data, into); err != nil {
		return cmp.Or(cause, err)
	}
	return nil
}
