package docs

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/pkg/apis/config"
)

// schema is the part of JSON Schema that tells a misspelt key or a wrong value. Helm, which knows it all, takes minutes to build.
type schema struct {
	Type                 any
	Enum                 []any
	Items                *schema
	Properties           map[string]*schema
	AdditionalProperties any
	Definitions          map[string]*schema
	Ref                  string `json:"$ref"`
}

func chartSchema(t *testing.T) (chart *schema) {
	if err := json.Unmarshal([]byte(read(t, "manifests/chart/values.schema.json")), &chart); err != nil {
		t.Fatal(err)
	}
	chart.resolve(chart.Definitions)
	return chart
}

func (s *schema) resolve(definitions map[string]*schema) {
	if target := definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]; target != nil {
		*s = *target
	}
	for _, member := range s.Properties {
		member.resolve(definitions)
	}
}

// check takes nil for any value, as Helm takes it to remove one.
func (s *schema) check(path string, value any) (err error) {
	if s == nil || value == nil {
		return nil
	}
	var types []any
	switch value := value.(type) {
	case map[string]any:
		types = []any{"object"}
		for key, member := range value {
			if s.Properties[key] == nil && s.AdditionalProperties == false {
				return fmt.Errorf("the chart has no value %s%s", path, key)
			}
			err = errors.Join(err, s.Properties[key].check(path+key+".", member))
		}
	case []any:
		types = []any{"array"}
		for _, item := range value {
			err = errors.Join(err, s.Items.check(path, item))
		}
	case string:
		types = []any{"string"}
	case bool:
		types = []any{"boolean"}
	default:
		types = []any{"integer", "number"}
	}
	if _, single := s.Type.(string); single && !slices.Contains(types, s.Type) || s.Enum != nil && !slices.Contains(s.Enum, value) {
		return fmt.Errorf("%s cannot be %v", strings.TrimSuffix(path, "."), value)
	}
	return err
}

// checkValue checks one value, by its dotted key.
func checkValue(t *testing.T, chart *schema, key string, value any) error {
	for _, name := range slices.Backward(strings.Split(key, ".")) {
		value = map[string]any{name: value}
	}
	return checkValues(t, chart, value)
}

// checkValues also checks what the chart passes on unread: the policy, and the plugins' args.
func checkValues(t *testing.T, chart *schema, values any) error {
	if err := chart.check("", values); err != nil {
		return err
	}
	var passed struct {
		Policy    struct{ Spec map[string]any }
		Scheduler struct{ PluginArgs map[string]any }
	}
	if err := json.Unmarshal(encode(t, values), &passed); err != nil {
		return err
	}
	var err error
	if spec := passed.Policy.Spec; spec != nil {
		err = checkPolicy(t, map[string]any{"apiVersion": "gleaner.dev/v1alpha1", "kind": "ReclaimPolicy", "metadata": map[string]any{"name": "default"}, "spec": spec})
	}
	for plugin, given := range passed.Scheduler.PluginArgs {
		args := map[string]interface{ Validate() field.ErrorList }{"Headroom": new(config.DefaultHeadroomArgs()), "FairShare": &config.FairShareArgs{}}[plugin]
		if args == nil {
			return fmt.Errorf("this test does not know the args of %s", plugin)
		}
		err = errors.Join(err, decodeStrictly(t, given, args), args.Validate().ToAggregate())
	}
	return err
}
