package doctor

import (
	"strings"
	"testing"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestTheFixForInPlaceModeFollowsItsReason(t *testing.T) {
	for reason, want := range map[string]string{
		v1alpha1.ReasonTetragon:      "better: turn on Tetragon's runtime hooks",
		v1alpha1.ReasonRuntimeIsCRIO: "better: set isolationMode to Pool",
		v1alpha1.ReasonConfigured:    "better: leave isolationMode at Auto",
		v1alpha1.ReasonNoNRI:         "better: enable NRI",
	} {
		if got := examineSetup(2, "systemd", v1alpha1.IsolationInPlace, reason); got.Severity != Note || !strings.Contains(got.Fix, want) {
			t.Errorf("for %q got %+v, want %q", reason, got, want)
		}
	}
}
