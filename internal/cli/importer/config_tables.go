package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// FieldTables returns the migration page's Markdown table for each peer. They leave out what is dropped, which import itself explains.
func FieldTables() map[string]string {
	return map[string]string{"koordinator": fieldTable(slices.Concat(thresholdFields, colocationFields)), "katalyst": fieldTable(katalystFields)}
}

func fieldTable(fields []peerField) string {
	var rows []string
	for _, f := range fields {
		name := strings.TrimPrefix(strings.TrimPrefix(f.name, katalystReclaim), katalystEviction)
		fate := cmp.Or(f.how, "The same")
		if f.becomes != "" && f.becomes != name {
			fate = strings.TrimSuffix("`"+f.becomes+"`, "+f.how, ", ")
		}
		if row := fmt.Sprintf("| `%s` | %s |\n", name, fate); f.dropped == "" && !slices.Contains(rows, row) {
			rows = append(rows, row)
		}
	}
	return "| Field | Becomes |\n|---|---|\n" + strings.Join(rows, "")
}
