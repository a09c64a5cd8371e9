package doctor

import (
	"os"
	"strings"
	"testing"
)

func TestSupportedReleasesAreTheChartsAndTheModules(t *testing.T) {
	for file, want := range map[string]string{
		"../../../manifests/chart/Chart.yaml": `kubeVersion: ">=` + oldestKubernetes + ".",
		"../../../go.mod":                     "k8s.io/kubernetes v" + newestKubernetes + ".",
	} {
		if text, err := os.ReadFile(file); !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q (%v)", file, want, err)
		}
	}
}

func TestKubernetesVersions(t *testing.T) {
	for server, want := range map[string]Severity{"v1.33.9": Error, "v1.34.0-eks-1": OK, "v1.37.12+k3s1": OK, "v1.38.0": Warning} {
		var e examination
		if err := e.checkVersions(server); err != nil || e.findings[0].Severity != want {
			t.Errorf("%s: got %v and %v, want %s", server, e.findings, err, want)
		}
	}
}
