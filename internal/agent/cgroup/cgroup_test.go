package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

func open(t *testing.T, layout cgrouptest.Layout, systemdSocket string) (*cgrouptest.Node, *Writer) {
	t.Helper()
	files := cgrouptest.New(t, layout)
	tree, err := Open(Options{Root: files.Root})
	if err != nil {
		t.Fatal(err)
	}
	return files, NewWriter(tree, t.TempDir(), systemdSocket)
}

func TestKubeletRoot(t *testing.T) {
	for _, c := range []struct{ flag, kubepods string }{
		{"/my-root", "/my-root/kubepods"},
		{"my-root/", "/my_root.slice/my_root-kubepods.slice"},
		{"/custom.slice", "/custom.slice/custom-kubepods.slice"},
	} {
		files := cgrouptest.New(t, cgrouptest.Layout{Version: 2, Kubepods: c.kubepods})
		if tree, err := Open(Options{Root: files.Root, KubeletRoot: c.flag}); err != nil || string(tree.Pods) != c.kubepods {
			t.Errorf("%+v: got %v, %v", c, tree, err)
		}
	}
}

func TestPrefersTheDriverThatHasPods(t *testing.T) {
	files := cgrouptest.New(t, cgrouptest.Cgroupfs(2))
	files.Add("/kubepods.slice")
	want := files.AddPod("burstable", "a-b")
	tree, err := Open(Options{Root: files.Root})
	if err != nil {
		t.Fatal(err)
	}
	if pods, err := tree.PodGroups(); err != nil || len(pods) != 1 || string(pods["a-b"]) != want || tree.Driver() != "cgroupfs" {
		t.Errorf("got %v, %v", pods, err)
	}
}

func TestRefusesWhatWouldHarmTheKubelet(t *testing.T) {
	for name, layout := range cgrouptest.Layouts() {
		files, w := open(t, layout, "")
		groups := []string{files.Kubepods, files.Child(files.Kubepods, "besteffort"), files.AddPod("besteffort", "a"), files.AddPod("", "b")}
		before := files.Controls()
		for _, g := range groups {
			_, removeErr := w.Remove(Group(g))
			if w.Set(Group(g), CPUIdle, 1) == nil || w.Set(Group(g), CPUShare, 1000) == nil || w.Create(Group(g+"/x")) == nil || removeErr == nil {
				t.Errorf("%s: %s was not refused", name, g)
			}
		}
		if diff := cmp.Diff(before, files.Controls()); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestLimitsHaveFloors(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), "")
	pod := files.AddPod("besteffort", "a")
	if err := errors.Join(w.Set(Group(pod), CPUQuota, 1), w.Set(Group(pod), MemoryMax, 1)); err != nil || files.Read(pod, "cpu.max") != "1000 100000" || files.MemoryLimit(pod) != "16777216" {
		t.Errorf("got %s and %s, %v", files.Read(pod, "cpu.max"), files.MemoryLimit(pod), err)
	}
}

func TestV1QuotaFollowsTheKubeletsPeriod(t *testing.T) {
	files, w := open(t, cgrouptest.Cgroupfs(1), "")
	pod := files.AddPod("besteffort", "a")
	files.Write(pod, "cpu.cfs_period_us", "20000")
	if err := w.Set(Group(pod), CPUQuota, 1500); err != nil || files.Read(pod, "cpu.cfs_quota_us") != "30000" {
		t.Errorf("got %s, %v", files.Read(pod, "cpu.cfs_quota_us"), err)
	}
}

func TestWithoutCPUIdleThePoolGetsTheLeastWeight(t *testing.T) {
	files, w := open(t, cgrouptest.Cgroupfs(2), "")
	pool := files.Add("/kubepods/reclaimed")
	files.Write(pool, "cpu.weight", "100")
	if err := os.Remove(files.Root + pool + "/cpu.idle"); err != nil {
		t.Fatal(err)
	}
	if err := w.Set(Group(pool), CPUIdle, 1); err != nil || files.Read(pool, "cpu.weight") != "1" {
		t.Errorf("got %s, %v", files.Read(pool, "cpu.weight"), err)
	}
}

func TestAMissingCPUControllerIsAnErrorAndAMissingCgroupIsNot(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), "")
	pod := files.AddPod("besteffort", "a")
	if err := os.Remove(files.Root + pod + "/cpu.max"); err != nil {
		t.Fatal(err)
	}
	if err := w.Set(Group(pod), CPUQuota, 100); err == nil {
		t.Error("no error without cpu.max")
	}
	files.Remove(pod)
	if err := errors.Join(w.Set(Group(pod), CPUQuota, 100), w.Set(Group(pod), MemoryMax, 1)); err != nil || w.tree.Exists(Group(pod)) {
		t.Errorf("got %v", err)
	}
}

func TestAnUnwritableUndoFileIsReportedAndDelaysNoLimit(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), "")
	w.undo.path = filepath.Join(t.TempDir(), "absent", undoName)
	pod := files.AddPod("besteffort", "a")
	if err := w.Set(Group(pod), CPUQuota, 500); err != nil || files.Quota(pod) != 500 || w.Err() == nil {
		t.Errorf("got %d, %v and %v", files.Quota(pod), err, w.Err())
	}
}

func TestADamagedUndoFileIsSetAsideAndItsSoundLinesAreKept(t *testing.T) {
	const good = `{"format":1,"cgroup":"/a","file":"cpu.max","text":"max"}` + "\n"
	for _, content := range []string{good + good[:20], `{"format":2}` + "\n" + good, "null\n" + good} {
		_, w := open(t, cgrouptest.Systemd(), "")
		if err := os.WriteFile(w.undo.path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		dir := filepath.Dir(w.undo.path)
		openUndoLog(w.tree, dir).record("/b", "cpu.max", "1 2")
		aside, err := os.ReadFile(w.undo.path + damagedSuffix)
		if u := openUndoLog(w.tree, dir); err != nil || string(aside) != content || len(u.originals) != 2 || u.err != nil {
			t.Errorf("got %+v, and set aside %q: %v", u, aside, err)
		}
	}
}

func TestAnOriginalThatCannotBeReadLiftsTheLimit(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), "")
	pod := files.AddPod("besteffort", "a")
	w.undo.record(Group(pod), "memory.max", "noise")
	if err := errors.Join(w.Set(Group(pod), MemoryMax, 1<<30), w.Cleanup()); err != nil || files.MemoryLimit(pod) != "max" {
		t.Errorf("got %s, %v", files.MemoryLimit(pod), err)
	}
}

func TestThePoolsLimitsAreAlwaysOurs(t *testing.T) {
	files, first := open(t, cgrouptest.Cgroupfs(2), "")
	pool := files.Add("/kubepods/reclaimed")
	files.Write(pool, "io.max", "8:0 rbps=2097152 wbps=max riops=max wiops=max")
	files.Write(pool, "memory.high", "1073741824")
	w := NewWriter(first.tree, t.TempDir(), "")
	err := errors.Join(w.LimitDisks(Group(pool), nil), w.Set(Group(pool), MemoryHigh, 0))
	if disk, high := files.Read(pool, "io.max"), files.Read(pool, "memory.high"); err != nil || strings.Contains(disk, "2097152") || high != "max" {
		t.Errorf("got %s and %s, %v", disk, high, err)
	}
}

func TestIOIsCountedForTheDeviceThatDidIt(t *testing.T) {
	const figures = "rbytes=1 wbytes=2 rios=3 wios=4 dbytes=0 dios=0"
	for _, text := range []string{
		"8:0 " + figures,
		"7:1 7:0 8:0 " + figures,
		"8:0 " + figures + "\n7:1 7:0 ",
		"(unknown) rbytes=9 wbytes=9 rios=9 wios=9\n8:0 " + figures,
		"(unknown) 8:0 " + figures + "\n7:1 (unknown) rbytes=9",
		strings.Repeat("7:1 rbytes=0 wbytes=0 rios=0 wios=0\n", 500) + "8:0 " + figures,
	} {
		files, w := open(t, cgrouptest.Systemd(), "")
		files.Write(files.Kubepods, "io.stat", text)
		if got, err := w.tree.IO(w.tree.Pods); err != nil || !cmp.Equal(got, IO{"8:0": {1, 2, 3, 4}}) {
			t.Errorf("%.80q gave %v, %v", text, got, err)
		}
	}
}

func TestCleanupKeepsTheOriginalsUntilSystemdHasThem(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), filepath.Join(t.TempDir(), "private"))
	if err := w.Set(Group(files.AddPod("besteffort", "a")), CPUQuota, 500); err != nil {
		t.Fatal(err)
	}
	if err := w.Cleanup(); err == nil || !exists(w.undo.path) {
		t.Errorf("got %v, and the undo file exists: %v", err, exists(w.undo.path))
	}
}

func TestKillSignalsNothingInACopyOfATree(t *testing.T) {
	files, w := open(t, cgrouptest.Cgroupfs(1), "")
	if err := w.tree.Kill(Group(files.AddPod("besteffort", "a"))); err == nil || !strings.Contains(err.Error(), "is not a cgroup") {
		t.Errorf("got %v", err)
	}
}

func TestOpenCountersFollowTheirCgroupsAndAreBounded(t *testing.T) {
	files, w := open(t, cgrouptest.Cgroupfs(2), "")
	group := files.Add("/kubepods/again")
	files.Burn(group, time.Second)
	if used, err := w.tree.CPUTime(Group(group)); used != time.Second {
		t.Fatalf("got %s, %v", used, err)
	}
	files.Remove(group)
	if _, err := w.tree.CPUTime(Group(group)); !IsGone(err) {
		t.Errorf("a cgroup that has gone gives %v", err)
	}
	for i := range maxOpenCounters + 1 {
		// Each spelling of the root counts as a file of its own.
		if _, err := w.tree.CPUTime(Group(strings.Repeat("/", i+1))); err != nil || len(w.tree.counters.open) > maxOpenCounters {
			t.Fatalf("%d files are open, %v", len(w.tree.counters.open), err)
		}
	}
}

func TestAFailureInTheBackgroundIsReturnedByTheNextTry(t *testing.T) {
	var b Background
	busy := errors.New("device or resource busy")
	for _, step := range []struct{ result, want error }{{busy, nil}, {nil, busy}, {nil, nil}} {
		if _, earlier := b.Start(Root, func() error { return step.result }); !errors.Is(earlier, step.want) {
			t.Errorf("got %v, want %v", earlier, step.want)
		}
		b.Wait()
	}
}
