package reclaimed

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
)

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
