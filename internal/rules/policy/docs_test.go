package policy

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

func TestTheReferenceGivesEverySettingAndItsDefault(t *testing.T) {
	page, err := os.ReadFile("../../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	plain := strings.NewReplacer(`"`, "", " ", "", "`", "", "m0s", "m")
	var requireRows func(name string, value json.RawMessage)
	requireRows = func(name string, value json.RawMessage) {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil && !strings.Contains(plain.Replace(string(page)), plain.Replace("|"+name+"|"+string(value)+"|")) {
			t.Errorf("docs/policy.md has no row for %s with default %s", name, value)
		}
		for key, member := range members {
			requireRows(strings.TrimPrefix(name+"."+key, "."), member)
		}
	}
	defaults, err := json.Marshal(Defaults())
	if err != nil {
		t.Fatal(err)
	}
	requireRows("", defaults)
}
