package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxScalarLength bounds the text of a quantity or a duration, and what a message quotes.
const maxScalarLength = 32

// The exponent is short, because parsing 1e-999999999 takes hours.
var quantityPattern = regexp.MustCompile(`^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$`)

// Decode fills into from part of an Object's fields, as strictly as the API server reads a custom resource.
// Unlike encoding/json it goes on after a fault, so that every unknown field and wrong type is reported, by its path.
func Decode[T any](path *field.Path, value any, into *T) field.ErrorList {
	return decode(path, value, reflect.ValueOf(into).Elem())
}

func decode(path *field.Path, value any, into reflect.Value) field.ErrorList {
	if value == nil {
		return nil // the API server drops a null field
	}
	if _, custom := into.Addr().Interface().(json.Unmarshaler); custom {
		return decodeScalar(path, value, into)
	}
	switch into.Kind() {
	case reflect.Pointer:
		target := reflect.New(into.Type().Elem())
		errs := decode(path, value, target.Elem())
		if len(errs) == 0 || target.Elem().Kind() == reflect.Struct {
			into.Set(target)
		}
		return errs
	case reflect.Struct, reflect.Map:
		members, ok := value.(map[string]any)
		if !ok {
			return field.ErrorList{Invalid(path, value, "must be an object")}
		}
		if into.Kind() == reflect.Map {
			return decodeMap(path, members, into)
		}
		return decodeStruct(path, members, into)
	case reflect.Slice:
		return decodeSlice(path, value, into)
	default:
		return decodeScalar(path, value, into)
	}
}

func decodeStruct(path *field.Path, members map[string]any, into reflect.Value) field.ErrorList {
	fields := map[string][]int{}
	for _, f := range reflect.VisibleFields(into.Type()) {
		// The fields of an embedded struct count only if it is inlined, that is, has no name of its own.
		if name := jsonName(f); name != "" && (len(f.Index) == 1 || jsonName(into.Type().Field(f.Index[0])) == "") {
			fields[name] = f.Index
		}
	}
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if index, known := fields[name]; known {
			errs = append(errs, decode(path.Child(name), members[name], into.FieldByIndex(index))...)
		} else {
			errs = append(errs, Unknown(path.Child(name), Nearest(name, slices.Sorted(maps.Keys(fields)))))
		}
	}
	return errs
}

func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

func decodeMap(path *field.Path, members map[string]any, into reflect.Value) field.ErrorList {
	var errs field.ErrorList
	into.Set(reflect.MakeMap(into.Type()))
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if members[name] != nil {
			element := reflect.New(into.Type().Elem()).Elem()
			errs = append(errs, decode(path.Child(name), members[name], element)...)
			into.SetMapIndex(reflect.ValueOf(name).Convert(into.Type().Key()), element)
		}
	}
	return errs
}

func decodeSlice(path *field.Path, value any, into reflect.Value) field.ErrorList {
	items, ok := value.([]any)
	if !ok {
		return field.ErrorList{Invalid(path, value, "must be a list")}
	}
	var errs field.ErrorList
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if item == nil {
			errs = append(errs, field.Required(path.Index(i), "a list must not have an empty item"))
		}
		errs = append(errs, decode(path.Index(i), item, into.Index(i))...)
	}
	return errs
}

func decodeScalar(path *field.Path, value any, into reflect.Value) field.ErrorList {
	text, isString := value.(string)
	plausible, want := true, "a valid "+into.Type().Name()
	switch into.Interface().(type) {
	case resource.Quantity:
		want = `a whole number, or a quantity such as 500m, "0.5" or 4Gi`
		plausible = isQuantity(value)
	case metav1.Duration:
		want = "a duration such as 90s or 5m"
		plausible = len(text) <= maxScalarLength
	case bool:
		want = "true or false"
	case string:
		want = "a string; put it in quotes"
	default:
		if into.CanInt() {
			want = fmt.Sprintf("a whole number of at most %d bits, without quotes", into.Type().Bits())
		} else if into.Kind() == reflect.String {
			// Such a type takes "" for absent, which its schema does not.
			want, plausible = "a string that is not empty; put a number in quotes", isString && text != ""
		}
	}
	encoded, err := json.Marshal(value)
	if !plausible || err != nil || json.Unmarshal(encoded, into.Addr().Interface()) != nil {
		return field.ErrorList{Invalid(path, value, "must be "+want)}
	}
	return nil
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
			if distance := editDistance(strings.ToLower(name), strings.ToLower(candidate)); distance < least {
				nearest, least = candidate, distance
			}
		}
	}
	return nearest
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
