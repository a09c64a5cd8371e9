package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
)

// maxScalarLength bounds the text of a quantity or a duration, and what a message quotes.
const maxScalarLength = 32

// The exponent is short, because parsing 1e-999999999 takes hours.
var quantityPattern = regexp.MustCompile(`^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$`)

// Decode fills into from part of an Object's fields, with the API server's strict decoder. That decoder stops at
// the first bad value and does not say where it is, so it is given each value alone first. Bad ones are left out.
func Decode[T any](path *field.Path, value any, into *T) (errs field.ErrorList) {
	good := sift(path, value, func(alone any) error { return decodeStrictly(alone, new(T)) }, &errs)
	if err := decodeStrictly(good, into); err != nil {
		errs = append(errs, Invalid(path, value, err.Error()))
	}
	return errs
}

func decodeStrictly[T any](value any, into *T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	unknown, err := strictjson.UnmarshalStrict(encoded, into)
	return errors.Join(append(unknown, err)...)
}

// sift returns a value without its faults. try decodes a document that has nothing but its argument, at this path.
func sift(path *field.Path, value any, try func(any) error, errs *field.ErrorList) any {
	wanted := reflect.TypeFor[bool]()
	refusal := try(true)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](refusal); ok {
		wanted = mismatch.Type // a refusal names what belongs here
	}
	members, isObject := value.(map[string]any)
	items, isList := value.([]any)
	switch kind := wanted.Kind(); {
	case isObject && (kind == reflect.Struct || kind == reflect.Map):
		good := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(members)) {
			tryMember := func(member any) error { return try(map[string]any{name: member}) }
			if kind == reflect.Struct && tryMember(nil) != nil {
				*errs = append(*errs, Unknown(path.Child(name), Nearest(name, fieldNames(wanted))))
			} else if members[name] != nil { // the API server drops a null field
				good[name] = sift(path.Child(name), members[name], tryMember, errs)
			}
		}
		return good
	case isList && kind == reflect.Slice:
		good := make([]any, len(items))
		for i, item := range items {
			if item == nil {
				*errs = append(*errs, field.Required(path.Index(i), "a list must not have an empty item"))
			}
			good[i] = sift(path.Index(i), item, func(item any) error { return try([]any{item}) }, errs)
		}
		return good
	}
	if want, allowed := schemaOf(wanted, refusal, value, try); value != nil && (!allowed || try(value) != nil) {
		*errs = append(*errs, Invalid(path, value, "must be "+want))
		return nil
	}
	return value
}

// schemaOf words what belongs at a place, and says whether the CRD's schema, which is stricter than Go, allows the value.
func schemaOf(wanted reflect.Type, refusal error, value any, try func(any) error) (want string, allowed bool) {
	text, _ := value.(string)
	switch kind := wanted.Kind(); {
	case errors.Is(refusal, resource.ErrFormatWrong):
		return `a whole number, or a quantity such as 500m, "0.5" or 4Gi`, isQuantity(value)
	case kind == reflect.Struct || kind == reflect.Map:
		return "an object", false
	case kind == reflect.Slice:
		return "a list", false
	case kind == reflect.Bool:
		return "true or false", true
	case kind != reflect.String:
		return fmt.Sprintf("a whole number of at most %d bits, without quotes", wanted.Bits()), true
	case wanted.PkgPath() != "": // such a type takes "" for absent
		return "a string that is not empty; put a number in quotes", text != ""
	case try("") == nil:
		return "a string; put it in quotes", true
	case try("1s") == nil:
		return "a duration such as 90s or 5m", len(text) <= maxScalarLength
	default:
		return "a time such as 2026-01-31T12:00:00Z", true
	}
}

func fieldNames(object reflect.Type) (names []string) {
	for _, f := range reflect.VisibleFields(object) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && (len(f.Index) == 1 || object.Field(f.Index[0]).Name == "TypeMeta") {
			names = append(names, name)
		}
	}
	return names
}

func isQuantity(value any) bool {
	switch value := value.(type) {
	case string:
		if len(value) > maxScalarLength || !quantityPattern.MatchString(value) {
			return false
		}
		quantity, err := resource.ParseQuantity(value)
		return err == nil && (value[0] != '-' || !quantity.IsZero()) // the schema sees the sign of -0
	case float64:
		return value == float64(int64(value))
	default:
		_, whole := value.(int64)
		return whole
	}
}

// Invalid is field.Invalid, but quotes no more of a large value than a message has room for.
func Invalid(path *field.Path, value any, detail string) *field.Error {
	switch large := value.(type) {
	case map[string]any, []any:
		value = field.OmitValueType{}
	case string:
		if len(large) > maxScalarLength {
			value = large[:maxScalarLength] + "…"
		}
	}
	return field.Invalid(path, value, detail)
}

// Unknown reports a field that does not exist. The suggestion may be empty.
func Unknown(path *field.Path, suggestion string) *field.Error {
	if suggestion == "" {
		return field.Forbidden(path, "unknown field")
	}
	return field.Forbidden(path, fmt.Sprintf("unknown field; did you mean %q?", suggestion))
}

// Nearest returns the known name that name is most likely a misspelling of, or "".
func Nearest(name string, known []string) string {
	nearest, least := "", 3
	for _, candidate := range known {
		if len(name) < len(candidate)+least {
			if distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); distance < least {
				nearest, least = candidate, distance
			}
		}
	}
	return nearest
}
