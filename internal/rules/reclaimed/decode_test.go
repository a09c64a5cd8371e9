package reclaimed

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestDecodeJSONRefusesOnlyUnusableQuantities(t *testing.T) {
	type spec struct {
		Name      string
		Resources corev1.ResourceList
	}
	for text, want := range map[string]int64{
		"1500m": 1500, "2e3": 2_000_000, "1E": Saturated,
		"1e1.5": -1, "1e-999999999": -1, "+.1E+999999999": -1, "1e99999999999999999999": -1, strings.Repeat("7", 1_000_000) + "Ki": -1,
	} {
		var got spec
		err := DecodeJSON(fmt.Appendf(nil, `{"name":"1e500","resources":{"cpu":%q}}`, text), &got)
		if want < 0 && (err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%.50q", text))) || want >= 0 && (err != nil || FromList(got.Resources).CPU != want) {
			t.Errorf("%.50s gave %v, %v", text, got, err)
		}
	}
}
