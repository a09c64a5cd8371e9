package importer

import (
	"fmt"
	"strings"
)

// FieldTables returns, by name, the Markdown tables of the migration pages.
func FieldTables() map[string]string {
	sections := map[string][]peerField{thresholdLayout.key: thresholdFields, colocationLayout.key: colocationFields}
	for _, f := range katalystFields {
		section := "spec"
		for _, prefix := range []string{katalystReclaim, katalystEviction} {
			if name, inside := strings.CutPrefix(f.name, prefix); inside {
				section, f.name = strings.TrimSuffix(prefix, "."), name
			}
		}
		sections[section] = append(sections[section], f)
	}
	tables := map[string]string{}
	for section, fields := range sections {
		table := "| Field | Becomes | Default there, and here |\n|---|---|---|\n"
		for _, f := range fields {
			var defaults string
			if f.peerDefault != "" {
				defaults = f.peerDefault + "; " + f.defaultHere()
			}
			table += fmt.Sprintf("| `%s` | %s | %s |\n", f.name, f.fate(), defaults)
		}
		tables[section] = table
	}
	return tables
}

func (f peerField) fate() string {
	switch {
	case f.dropped != "":
		return "Nothing: " + f.dropped
	case f.becomes == "":
		return f.how
	case f.how == "":
		return "`" + f.becomes + "`"
	default:
		return "`" + f.becomes + "`, " + f.how
	}
}
