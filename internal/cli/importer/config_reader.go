package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/manifest"
)

// peerField is one field of a peer's configuration, and what becomes of it.
type peerField struct {
	name    string // with dots between levels
	check   fieldCheck
	choices []string // the peer takes any other string for its default

	becomes string     // the setting that takes its value, with dots between levels
	convert conversion // nil keeps the value
	how     string     // for the migration page, where becomes does not say all
	needs   string     // the switch without which the peer does not read it
	dropped string     // why no setting takes it

	peerDefault string // given where Gleaner's differs
	ourDefault  string // in words, where it is not simply the setting's value
}

// strategy holds the valid fields that one part of a peer's configuration sets, by their peerField names.
type strategy map[string]peerValue

type peerValue struct {
	path *field.Path
	raw  json.RawMessage
}

// valueOf returns a field's value, and whether it is set.
func valueOf[T any](s strategy, name string) (value T, set bool) {
	set = json.Unmarshal(s[name].raw, &value) == nil
	return value, set
}

// over returns s laid over base, field by field.
func (s strategy) over(base strategy) strategy {
	merged := strategy{}
	maps.Copy(merged, base)
	maps.Copy(merged, s)
	return merged
}

// reader reads a peer's JSON by a table of fields.
type reader struct {
	findings
	fields []peerField
	// sameKey says when a key names a field.
	sameKey func(a, b string) bool
	// complete says whether the table lists every field that a section can have.
	complete func(section string) bool
}

func (r reader) read(path *field.Path, raw json.RawMessage) strategy {
	values := strategy{}
	r.readSection(path, "", raw, values)
	return values
}

// readSection goes through the keys in their order, so that the last of two wins, as in the peer.
func (r reader) readSection(path *field.Path, section string, raw json.RawMessage, into strategy) {
	members, isObject := membersOf(raw)
	if !isObject {
		r.fault(invalidJSON(path, raw, "must be an object"))
	}
	var keys []string
	for _, f := range r.fields {
		if rest, inside := strings.CutPrefix(f.name, section); inside {
			key, _, _ := strings.Cut(rest, ".")
			keys = append(keys, key)
		}
	}
	for _, m := range members {
		path := path.Child(m.key)
		i := slices.IndexFunc(keys, func(key string) bool { return r.sameKey(key, m.key) })
		if i < 0 {
			r.unknown(path, section, manifest.Nearest(m.key, keys))
			continue
		}
		name := section + keys[i]
		leaf := slices.IndexFunc(r.fields, func(f peerField) bool { return f.name == name })
		switch {
		case string(m.raw) == "null":
			maps.DeleteFunc(into, func(set string, _ peerValue) bool { return set == name || strings.HasPrefix(set, name+".") })
		case leaf < 0:
			r.readSection(path, name+".", m.raw, into)
		case r.accepts(path, r.fields[leaf], m.raw):
			into[name] = peerValue{path, m.raw}
		}
	}
}

func (r reader) unknown(path *field.Path, section, suggestion string) {
	if suggestion != "" || r.complete(section) {
		r.flaw(manifest.Unknown(path, suggestion), "the peer ignores it, and it is not carried over")
	} else {
		r.warn(path, "not carried over: this field is not known, and may be a newer release's")
	}
}

func (r reader) accepts(path *field.Path, f peerField, raw json.RawMessage) bool {
	if f.check != nil {
		if problem := f.check(raw); problem != "" {
			r.fault(invalidJSON(path, raw, problem))
			return false
		}
	}
	var choice string
	if f.choices != nil && json.Unmarshal(raw, &choice) == nil && choice != "" && !slices.Contains(f.choices, choice) {
		r.flaw(field.NotSupported(path, choice, f.choices), "the peer uses its default")
	}
	return true
}

func invalidJSON(path *field.Path, raw json.RawMessage, problem string) *field.Error {
	const longestNumber = 32
	var value any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	if number, _ := value.(json.Number); err != nil || len(number) > longestNumber {
		return invalid(path, problem)
	}
	return manifest.Invalid(path, value, problem)
}

type jsonMember struct {
	key string
	raw json.RawMessage
}

// membersOf takes valid JSON, and returns an object's members in their order.
func membersOf(raw json.RawMessage) (members []jsonMember, isObject bool) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, false
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, isKey := token.(string)
		member := jsonMember{key: key}
		if !isKey || decoder.Decode(&member.raw) != nil {
			return nil, false
		}
		members = append(members, member)
	}
	return members, true
}

// fieldCheck says what is wrong with a value, or returns "".
type fieldCheck func(raw json.RawMessage) string

var (
	isSwitch = decodesAs[bool]("true or false")
	isText   = decodesAs[string]("a string")
	isList   = decodesAs[[]json.RawMessage]("a list")
	isNames  = decodesAs[[]string]("a list of strings")
	isInt32  = wholeNumber(math.MinInt32, math.MaxInt32)
)

func decodesAs[T any](what string) fieldCheck {
	return func(raw json.RawMessage) string {
		if json.Unmarshal(raw, new(T)) != nil {
			return "must be " + what
		}
		return ""
	}
}

func wholeNumber(least, most int64) fieldCheck {
	return func(raw json.RawMessage) string {
		var value int64
		switch err := json.Unmarshal(raw, &value); {
		case err == nil && value >= least && value <= most:
			return ""
		case most == math.MaxInt64:
			return fmt.Sprintf("must be a whole number of at least %d", least)
		default:
			return fmt.Sprintf("must be a whole number from %d to %d", least, most)
		}
	}
}

func numberWhere(what string, holds func(float64) bool) fieldCheck {
	return func(raw json.RawMessage) string {
		var value float64
		if json.Unmarshal(raw, &value) != nil || !holds(value) {
			return "must be a number " + what
		}
		return ""
	}
}

func isDuration(raw json.RawMessage) string {
	var value metav1.Duration
	if json.Unmarshal(raw, &value) != nil || value.Duration < 0 {
		return "must be a duration that is not negative, such as 300s"
	}
	return ""
}

func isQuantity(raw json.RawMessage) string {
	var value resource.Quantity
	if manifest.Decode(nil, strings.Trim(string(raw), `"`), &value) != nil || value.Sign() < 0 {
		return "must be a quantity that is not negative, such as 4 or 5Gi"
	}
	return ""
}
