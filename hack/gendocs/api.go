package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/policy"
)

type schema = apiextensions.JSONSchemaProps

// apiFields describes the policy, from the schema that controller-gen has made of its comments.
func apiFields() (parts, error) {
	reclaimPolicy, policyErr := readSchema("manifests/crds/gleaner.dev_reclaimpolicies.yaml")
	defaults, defaultsErr := runtime.DefaultUnstructuredConverter.ToUnstructured(new(policy.Defaults()))
	if err := errors.Join(policyErr, defaultsErr); err != nil {
		return nil, err
	}
	spec := reclaimPolicy.Properties["spec"]
	return parts{
		"policy-spec":     fieldTable(spec),
		"policy-settings": table(settingRows("", spec.Properties["settings"], defaults), "Setting", "Default", "Meaning"),
	}, nil
}

func readSchema(path string) (*schema, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var crd apiextensions.CustomResourceDefinition
	if err := yaml.Unmarshal(content, &crd); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema, nil
}

func fieldTable(object schema) string {
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		rows = append(rows, []string{code(name), meaning(name, object.Properties[name])})
	}
	return table(rows, "Field", "Meaning")
}

// settingRows has a row for each leaf below object.
func settingRows(prefix string, object schema, defaults map[string]any) (rows [][]string) {
	plainDefault := regexp.MustCompile(`\sDefault\s(\S+|\[.*\])\.$`) // it has a column of its own
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		if len(field.Properties) > 0 {
			inner, _ := defaults[name].(map[string]any)
			rows = append(rows, settingRows(prefix+name+".", field, inner)...)
			continue
		}
		rows = append(rows, []string{code(prefix + name), literal(defaults[name]), plainDefault.ReplaceAllString(meaning(name, field), "")})
	}
	return rows
}

// meaning is a field's comment, which begins with its name in Go, as it reads beside its name in YAML.
func meaning(name string, field schema) string {
	if first, rest, _ := strings.Cut(field.Description, " "); strings.EqualFold(first, name) {
		return code(name) + " " + rest
	}
	return field.Description
}
