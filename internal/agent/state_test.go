package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestWithoutKubepodsItIsNotReadyAndCreatesNothing(t *testing.T) {
	h, root := newHarness(t, cgrouptest.Systemd()), t.TempDir()
	h.options.Cgroups.Root = root
	h.pass(time.Second)
	message := h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonNotMeasured).Message
	entries, _ := os.ReadDir(root)
	if err := h.probes.check(true); err == nil || err.Error() != message || !strings.Contains(message, "kubepods.slice") {
		t.Errorf("readiness %v, and the condition %q", err, message)
	}
	if h.probes.check(false) != nil || len(entries) > 0 || h.offered() != (reclaimed.Resources{}) {
		t.Errorf("liveness %v, created %v, offered %v", h.probes.check(false), entries, h.offered())
	}

	h.options.Cgroups.Root = h.files.Root
	h.pass(2 * time.Second)
	h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
}

func TestWithoutAMemoryControllerOnlyCPUIsOffered(t *testing.T) {
	for _, version := range []int{1, 2} {
		layout := cgrouptest.Cgroupfs(version)
		layout.NoMemory = true
		h := newHarness(t, layout)
		job := h.runPod("besteffort", batch("job", 1000, gi))
		h.pass(7 * time.Second)
		h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
		h.expectCondition(v1alpha1.ConditionMeasured, v1alpha1.ReasonNotMeasured)
		h.expectQuota(job, 3600)
		if offered := h.offered(); offered != (reclaimed.Resources{CPU: 3960}) {
			t.Errorf("v%d offered %v", version, offered)
		}
	}
}

func TestPodsThatTheAPIServerNamesOtherwiseStillCount(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	mirror := service("static", 500)
	mirror.Annotations[corev1.MirrorPodAnnotationKey] = "c0ffee"
	h.cluster.SetPod(mirror, true)
	h.load[h.files.AddPod("burstable", "c0ffee")], h.load[h.files.AddPod("burstable", "unknown")] = 1000, 1000
	h.pass(2 * time.Second)
	if cpu := h.decision.Outlook.CPU; cpu.OnlineUse != 2000 || cpu.OnlineForecast-cpu.NewPods != 2000 {
		t.Errorf("got %+v", cpu)
	}
}

func TestTheLastGoodPolicyOutlastsABadOneAndARestart(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job := h.runPod("besteffort", batch("job", 1000, gi))
	h.setPolicy("settings: {enableReclaim: true, thresholds: {cpuSuppressPercent: 50}}")
	good := h.generation
	for _, bad := range []string{
		"settings: {thresholds: {cpuSuppressPercent: 150}}",
		"settings: {thresholds: {memoryEvictLowerPercent: 95}}",
	} {
		h.pass(2 * time.Second)
		h.restart()
		h.setNode(nil)
		h.setPolicy(bad)
		h.cluster.SetPod(batch("job", 1000, gi), true)
		h.cluster.MarkSynced()
		h.pass(2 * time.Second)
		h.expectQuota(job, 2000)
		h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
		if c := h.expectCondition(v1alpha1.ConditionPolicyValid, v1alpha1.ReasonInvalidPolicy); !strings.Contains(c.Message, "spec.settings.thresholds.") {
			t.Errorf("the message names no field: %s", c.Message)
		}
		if got := h.mail.Status.PolicyGeneration; got != good {
			t.Errorf("generation %d is in force, want %d", got, good)
		}
	}

	h.restart()
	h.cluster.MarkSynced() // with no policy in the list
	h.pass(2 * time.Second)
	h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonNoPolicy)
}

func TestHistorySurvivesARestartAndDamageMeansCaution(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pod := service("web", 3000)
	h.runPod("burstable", pod)
	for range 3 * forecast.WarmUp / time.Minute {
		h.time.Step(time.Minute)
		h.tick()
	}
	trusted := h.offered().CPU
	restartedOffer := func() int64 {
		h.start(h.options)
		h.setNode(nil)
		h.setPolicy("settings: {enableReclaim: true}")
		h.cluster.SetPod(pod, true)
		h.cluster.MarkSynced()
		h.pass(2 * time.Second)
		return h.offered().CPU
	}

	h.save()
	if got := restartedOffer(); trusted < 2500 || got < trusted {
		t.Errorf("offered %d before the restart, and %d after it", trusted, got)
	}

	h.save()
	for _, name := range []string{"history-cpu", "checkpoint.json"} {
		if err := os.Truncate(filepath.Join(h.options.StateDir, name), 20); err != nil {
			t.Fatal(err)
		}
	}
	got := restartedOffer()
	if aside, _ := filepath.Glob(filepath.Join(h.options.StateDir, "*.damaged")); got > 660 || len(aside) != 2 {
		t.Errorf("offered %d, and set aside %v", got, aside)
	}
}

func TestFilesThatAKilledAgentWasWritingAreRemoved(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	options := Options{StateDir: t.TempDir(), Cgroups: cgroup.Options{Root: h.files.Root, ProcRoot: h.files.Proc}}
	abandon := func() (drafts []string) {
		for _, name := range []string{"checkpoint.json", "findings.json", "history-cpu", "history-memory"} {
			draft, err := renameio.TempFile(options.StateDir, filepath.Join(options.StateDir, name))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { draft.Close() })
			drafts = append(drafts, draft.Name())
		}
		return drafts
	}
	drafts := abandon()
	h.start(options)
	for _, draft := range drafts {
		if _, err := os.Stat(draft); err == nil {
			t.Errorf("a start left %s", draft)
		}
	}

	abandon()
	if err := Cleanup(options); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(options.StateDir); len(left) > 0 {
		t.Errorf("cleanup left %v", left)
	}
}

// The files in testdata/format-1 are in a released format. Never change them: add a folder for a new format.
func TestOpensStoredFiles(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job := h.files.AddPod("besteffort", "0a1b-2c3d-job", "job")
	h.files.Write(job, "cpu.max", "50000 100000")
	options := Options{StateDir: t.TempDir(), Cgroups: cgroup.Options{Root: h.files.Root, ProcRoot: h.files.Proc}}
	if err := os.CopyFS(options.StateDir, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	h.start(options)
	h.pass(time.Second)
	h.expectQuota(job, 2000)

	if err := Cleanup(options); err != nil {
		t.Fatal(err)
	}
	h.expectQuota(job, -1)
	if left, _ := os.ReadDir(options.StateDir); len(left) > 0 {
		t.Errorf("cleanup left %v", left)
	}
}

func TestADeletedNodeGetsNoReportsUntilItIsBack(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.pass(2 * time.Second)
	h.cluster.SetNode(&corev1.Node{}, false)
	h.pass(tickEvery)
	if h.outbox.ResendIfChanged(nil); h.outbox.Take().Unsent {
		t.Errorf("about to write %+v", h.mail.Status)
	}
	h.setNode(nil)
	h.pass(tickEvery)
	h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
}

func TestLogsEachChangeOnce(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	var changes changeLog
	var lines []string
	logger := funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{})
	for _, step := range []struct {
		change func()
		want   []string
	}{
		{func() {}, []string{`"generation"=1`, "InPlace", `"reason"="Lending"`}},
		{func() {}, nil},
		{func() { h.addPool() }, []string{`"mode"="Pool"`}},
		{func() { h.setPolicy("settings: {enableReclaim: false}") }, []string{`"generation"=2`, `"reason"="Disabled"`}},
	} {
		lines = nil
		step.change()
		h.pass(time.Second)
		if changes.log(logger, &h.decision.Outlook); !slices.EqualFunc(lines, step.want, strings.Contains) {
			t.Errorf("logged %q, want %q", lines, step.want)
		}
	}
}

func TestASnapshotNeverChanges(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pod := batch("job", 1000, gi)
	job := h.runPod("besteffort", pod)
	h.pass(2 * time.Second)
	kept := h.snapshot
	describe := func() string { return fmt.Sprintf("%+v %+v", *kept, *kept.Tenants[0]) }
	before := describe()

	h.load[job] = 500
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi})
	h.files.Add(h.files.ContainerGroup(job, "another"))
	h.cluster.SetPod(pod, false)
	h.pass(10 * time.Second)
	if after := describe(); after != before {
		t.Errorf("%s\nbecame\n%s", before, after)
	}
}
