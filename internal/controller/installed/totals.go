package installed

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// The ConfigMap in which the controller keeps each team's Totals, and their key in it.
const (
	TotalsConfigMap = "gleaner-team-totals"
	TotalsKey       = "totals.json"
)

// Totals are what a team has had since Gleaner was installed.
type Totals struct {
	CoreSeconds float64 `json:"coreSeconds"`
	ByteSeconds float64 `json:"byteSeconds,omitempty"`
	Evictions   int64   `json:"evictions"`
	Fallbacks   int64   `json:"fallbacks"`
}

// ReadTotals returns the totals by team.
func ReadTotals(stored *corev1.ConfigMap) (map[string]Totals, error) {
	totals := map[string]Totals{}
	if text := stored.Data[TotalsKey]; text != "" && text != "null" {
		if err := json.Unmarshal([]byte(text), &totals); err != nil {
			return nil, fmt.Errorf("%s in ConfigMap %s/%s: %w", TotalsKey, stored.Namespace, stored.Name, err)
		}
	}
	return totals, nil
}

// Plus returns the sum.
func (t Totals) Plus(more Totals) Totals {
	return Totals{t.CoreSeconds + more.CoreSeconds, t.ByteSeconds + more.ByteSeconds, t.Evictions + more.Evictions, t.Fallbacks + more.Fallbacks}
}
