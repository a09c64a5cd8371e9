//go:build e2e

// Package e2e tests the shipped image and manifests on a real kubelet. See README.md.
package e2e

import (
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

var (
	helm = flag.String("helm", "helm", "the command that runs Helm, from the repository's root")
	hold = flag.Bool("hold", false, "after a failure, keep the node until Ctrl-C")
	// The default is for an emulated CPU on a busy host, and passes only when something is wrong.
	patience = flag.Duration("patience", 8*time.Minute, "how long to wait for any one thing")
)

// scenarios share one boot, and any of them can run alone. They are ordered to install and restart the least.
var scenarios = []struct {
	name string
	run  func(*testing.T, *scene)
}{
	{"LendsByDefault", lendsByDefault},
	{"Pool-SuppressesAJob", in(v1alpha1.IsolationPool, suppressesAJob)},
	{"Pool-ContainerSeesItsLimits", in(v1alpha1.IsolationPool, containerSeesItsLimits)},
	{"Pool-KubeletSeesAPooledPod", in(v1alpha1.IsolationPool, kubeletSeesAPooledPod)},
	{"Pool-SuppressesGVisor", in(v1alpha1.IsolationPool, suppressesGVisor)},
	{"Pool-HoldsTheNetwork", in(v1alpha1.IsolationPool, holdsTheNetwork)},
	{"Pool-HoldsTheDisk", in(v1alpha1.IsolationPool, holdsTheDisk)},
	{"Pool-SparesThePageCache", in(v1alpha1.IsolationPool, sparesThePageCache)},
	{"Pool-SurvivesRestarts", in(v1alpha1.IsolationPool, survivesRestarts)},
	{"Pool-HungAgentBlocksNoContainer", in(v1alpha1.IsolationPool, hungAgentBlocksNoContainer)},
	{"Pool-GivesMemoryBack", in(v1alpha1.IsolationPool, givesMemoryBack)},
	{"Pool-GivesMemoryBackWithoutAPI", in(v1alpha1.IsolationPool, givesMemoryBackWithoutAPI)},
	{"Pool-JobOutlivesDisruptions", in(v1alpha1.IsolationPool, jobOutlivesDisruptions)},
	{"Pool-AdoptsACronJob", in(v1alpha1.IsolationPool, adoptsACronJob)},
	{"Pool-BoostSpeedsUpAStart", in(v1alpha1.IsolationPool, boostSpeedsUpAStart)},
	{"Pool-CleanupAfterACrash", in(v1alpha1.IsolationPool, cleanupAfterACrash)},
	{"Pool-LendsAfterAReboot", in(v1alpha1.IsolationPool, lendsAfterAReboot)},
	{"InPlace-SuppressesAJob", in(v1alpha1.IsolationInPlace, suppressesAJob)},
	{"InPlace-SurvivesRestarts", in(v1alpha1.IsolationInPlace, survivesRestarts)},
	{"InPlace-GivesMemoryBackWithoutAPI", in(v1alpha1.IsolationInPlace, givesMemoryBackWithoutAPI)},
	{"InPlace-HoldsTheNetwork", in(v1alpha1.IsolationInPlace, holdsTheNetwork)},
	{"InPlace-HoldsTheDisk", in(v1alpha1.IsolationInPlace, holdsTheDisk)},
	{"InPlace-SparesThePageCache", in(v1alpha1.IsolationInPlace, sparesThePageCache)},
	{"Helm-InstallUpgradeDrainUninstall", helmLifecycle},
}

func TestNode(t *testing.T) {
	for _, driver := range []string{"systemd", "cgroupfs"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, driver, fourNanoseconds)
			for _, scenario := range scenarios {
				t.Run(scenario.name, func(t *testing.T) {
					s := newScene(t, n)
					scenario.run(t, s)
					s.checkNoPhantomRequests(t)
					s.checkKubelet(t)
				})
			}
		})
	}
}

// TestEmptyNode is for trying things by hand, such as the manual.
func TestEmptyNode(t *testing.T) {
	if !*hold {
		t.Skip("`make node` runs this")
	}
	startNode(t, "systemd", fourNanoseconds)
	awaitInterrupt(t)
}

// in runs a scenario on a node that lends in this mode.
func in(mode v1alpha1.IsolationMode, scenario func(*testing.T, *scene)) func(*testing.T, *scene) {
	return func(t *testing.T, s *scene) {
		s.mode = mode
		s.lend(t, mode)
		scenario(t, s)
	}
}

// eventually polls slowly, because a check may cost the guest CPU that the agent then takes from reclaimed pods.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(start) > *patience {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(time.Second)
	}
	t.Logf("%s (%s)", what, time.Since(start).Round(time.Second))
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check is must for a call that also returns a value: check(os.ReadFile(name))(t).
func check[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

// run runs a command on the host, and returns its standard output.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = "../..", &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}
