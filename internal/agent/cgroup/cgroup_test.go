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
	writer, err := NewWriter(tree, t.TempDir(), systemdSocket)
	if err != nil {
		t.Fatal(err)
	}
	return files, writer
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

func TestUndoFileWithATornLineOrALaterFormat(t *testing.T) {
	const good = `{"format":1,"cgroup":"/a","file":"cpu.max","text":"max"}` + "\n"
	dir, k := t.TempDir(), "cpu.max"
	reopen := func(content string) (*undoFile, error) {
		if err := os.WriteFile(filepath.Join(dir, undoName), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return openUndoFile(dir)
	}
	u, err := reopen(good + good[:20])
	if err != nil {
		t.Fatal(err)
	}
	u.record("/b", k, "1 2")
	if u, err = openUndoFile(dir); err != nil || len(u.originals) != 2 {
		t.Errorf("got %+v, %v", u, err)
	}
	if _, err := reopen(`{"format":2}`); err == nil {
		t.Error("a later format was taken")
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
