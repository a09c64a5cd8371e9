package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// chartValues describes the chart's values by their comments.
func chartValues() (parts, error) {
	var document yaml.Node
	if err := readYAML("manifests/chart/values.yaml", &document); err != nil {
		return nil, err
	}
	rows, err := valueRows("", "", document.Content[0])
	return parts{"values": table(rows, "Value", "Default", "Meaning")}, err
}

// valueRows has a row for each value that is written on one line, and has a comment. The comment above a group goes to its first value.
func valueRows(prefix, above string, group *yaml.Node) (rows [][]string, err error) {
	for i := 0; i < len(group.Content); i, above = i+2, "" {
		key, value := group.Content[i], group.Content[i+1]
		comment := above + " " + uncommented(key.HeadComment)
		if value.Kind == yaml.MappingNode && value.Style != yaml.FlowStyle {
			inner, err := valueRows(prefix+key.Value+".", comment, value)
			if err != nil {
				return nil, err
			}
			rows = append(rows, inner...)
			continue
		}
		var decoded any
		if err := value.Decode(&decoded); err != nil {
			return nil, err
		}
		if comment = strings.TrimSpace(comment + " " + uncommented(key.LineComment+value.LineComment)); comment != "" {
			rows = append(rows, []string{code(prefix + key.Value), literal(decoded), comment})
		}
	}
	return rows, nil
}

func uncommented(comment string) string {
	return regexp.MustCompile(`(?m)^# ?`).ReplaceAllString(comment, "")
}

// alerts describes the chart's alert rules by their annotations.
func alerts() (parts, error) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	if err := readYAML("manifests/chart/files/alerts.yaml", &file); err != nil {
		return nil, err
	}
	template := regexp.MustCompile(`{{ \$(?:labels\.)?(\w+) }}`)
	var rows [][]string
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			says := template.ReplaceAllStringFunc(rule.Annotations["summary"], func(variable string) string {
				return strings.ToUpper(template.FindStringSubmatch(variable)[1])
			})
			rows = append(rows, []string{code(rule.Alert), says})
		}
	}
	return parts{"alerts": table(rows, "Alert", "What it says")}, nil
}

func readYAML(path string, into any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(content, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
