package docs

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"
)

func chartVersion(t *testing.T) string {
	t.Helper()
	var chart struct{ Version, AppVersion string }
	if err := yaml.Unmarshal([]byte(read(t, "manifests/chart/Chart.yaml")), &chart); err != nil {
		t.Fatal(err)
	}
	if chart.AppVersion != "v"+chart.Version {
		t.Errorf("the chart is %s, and its image %s", chart.Version, chart.AppVersion)
	}
	return chart.AppVersion
}

func TestTheChangelogBeginsWithThisVersionAndRepeatsNone(t *testing.T) {
	versions := captures(`(?m)^## (.*)$`, read(t, "CHANGELOG.md"))
	if current := chartVersion(t); len(versions) == 0 || versions[0] != current {
		t.Fatalf("the changelog has %v, and the chart is %s", versions, current)
	}
	for i := 1; i < len(versions); i++ {
		if !version.MustParseSemantic(versions[i]).LessThan(version.MustParseSemantic(versions[i-1])) {
			t.Errorf("%s is listed as newer than %s", versions[i-1], versions[i])
		}
	}
}

func TestTheManualPushesTheTagThatTheChartPulls(t *testing.T) {
	current := chartVersion(t)
	tags := func(p page) []string { return captures(`\$IMAGE:([\w.-]+)`, p.text) }
	checkAll(t, tags, func(_ page, tag string) error {
		if tag != current {
			return fmt.Errorf("the chart pulls %s", current)
		}
		return nil
	}, 3, "v0.1.0")
}

func TestContributingNamesTheReleaseThatIsTested(t *testing.T) {
	commits := captures(`(?m)^LAST_RELEASE \?= (\w+)$`, read(t, "make/endurance.mk"))
	if len(commits) != 1 || !strings.Contains(read(t, "CONTRIBUTING.md"), "commit `"+commits[0]+"`") {
		t.Errorf("CONTRIBUTING.md does not name the commit %v", commits)
	}
}
