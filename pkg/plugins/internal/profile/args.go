package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	strictjson "sigs.k8s.io/json"
)

// DecodeArgs lays a plugin's configured args over the defaults in args. Unlike upstream's, it refuses unknown fields.
func DecodeArgs[T any](configured runtime.Object, args *T) error {
	if configured == nil {
		return nil
	}
	raw, ok := configured.(*runtime.Unknown)
	if !ok {
		return fmt.Errorf("args must be JSON or YAML, not %T", configured)
	}
	if len(raw.Raw) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(raw.Raw, &fields); err != nil {
		return fmt.Errorf("args: %w", err)
	}
	// One field at a time, because the error of a malformed duration does not say where it was.
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		single, err := json.Marshal(map[string]json.RawMessage{name: fields[name]})
		if err != nil {
			return err
		}
		strictErrs, err := strictjson.UnmarshalStrict(single, args)
		if err := errors.Join(append(strictErrs, err)...); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
