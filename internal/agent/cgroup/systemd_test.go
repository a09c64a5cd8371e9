package cgroup

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

func TestAnAbsentSystemdIsReportedAndDelaysNoLimit(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "private")
	files, w := open(t, cgrouptest.Systemd(), socket)
	pod := files.AddPod("besteffort", "a")
	if err := w.Set(Group(pod), CPUQuota, 500); err != nil || files.Quota(pod) != 500 {
		t.Errorf("got %d, %v", files.Quota(pod), err)
	}
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), socket) {
		t.Errorf("got %v", err)
	}
}

func TestNoConnectionToSystemdStaysOpen(t *testing.T) {
	listener := cgrouptest.Listen(t)
	files, w := open(t, cgrouptest.Systemd(), listener.Addr().String())
	defer w.Close()
	pod := Group(files.AddPod("besteffort", "a"))
	for _, quota := range []int64{500, 700} {
		if err := w.Set(pod, CPUQuota, quota); err != nil {
			t.Fatal(err)
		}
		if calls, err := cgrouptest.ServeSystemd(listener, func(string) {}); err != nil || !slices.Equal(calls, []string{"SetUnitProperties"}) {
			t.Fatalf("got %v, %v", calls, err)
		}
	}
}

func TestAContainerStillDiesWholeAfterSystemdRewritesItsCgroup(t *testing.T) {
	listener := cgrouptest.Listen(t)
	files, w := open(t, cgrouptest.Systemd(), listener.Addr().String())
	container := files.ContainerGroup(files.AddPod("besteffort", "a", "c"), "c")
	files.Write(container, "memory.oom.group", "1")
	if err := w.Set(Group(container), CPUIdle, 1); err != nil {
		t.Fatal(err)
	}
	calls, err := cgrouptest.ServeSystemd(listener, func(string) { files.Write(container, "memory.oom.group", "0") })
	if got := files.Read(container, "memory.oom.group"); errors.Join(err, w.Close()) != nil || len(calls) == 0 || got != "1" {
		t.Errorf("memory.oom.group is %s after %v: %v", got, calls, err)
	}
}

func TestABoundIsPutBackAfterSystemdRewritesItsCgroup(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile int64
		want      string
	}{"as it was": {1 << 30, "1073741824"}, "as it has become": {2 << 30, "2147483648"}, "unless it was lifted": {0, "max"}} {
		listener := cgrouptest.Listen(t)
		files, w := open(t, cgrouptest.Systemd(), listener.Addr().String())
		pod := files.AddPod("besteffort", "a")
		if err := errors.Join(w.Set(Group(pod), MemoryHigh, 1<<30), w.Set(Group(pod), MemoryMax, 4<<30)); err != nil {
			t.Fatal(err)
		}
		var setErr error
		_, err := cgrouptest.ServeSystemd(listener, func(string) {
			setErr = w.Set(Group(pod), MemoryHigh, c.meanwhile)
			files.Write(pod, "memory.high", "max")
		})
		if got := files.Read(pod, "memory.high"); errors.Join(err, setErr, w.Close()) != nil || got != c.want {
			t.Errorf("%s: memory.high is %s: %v", name, got, errors.Join(err, setErr))
		}
	}
}
