package cgroup

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

// A lease on a file holds up whoever opens it to write, as reclaim holds up the write of memory.max.
func TestAMemoryLimitBelowThePageCacheDoesNotHoldUpTheCaller(t *testing.T) {
	files, w := open(t, cgrouptest.Systemd(), "")
	pod := files.AddPod("besteffort", "a")
	files.SetMemory(pod, cgrouptest.Memory{Inactive: 2 << 30})
	leased, err := os.Open(files.Root + pod + "/memory.max")
	if err != nil {
		t.Fatal(err)
	}
	defer leased.Close()
	if _, err := unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		t.Skipf("this file system has no leases: %v", err)
	}
	for range 2 {
		if err := w.Set(Group(pod), MemoryMax, 1<<30); err != nil || !w.Background.busy(Group(pod+"/memory.max")) {
			t.Fatalf("the write did not go on in the background: %v", err)
		}
	}
	leased.Close()
	if w.Background.Wait(); files.MemoryLimit(pod) != "1073741824" {
		t.Errorf("the limit is %s", files.MemoryLimit(pod))
	}
	if err := w.Cleanup(); err != nil || files.MemoryLimit(pod) != "max" {
		t.Errorf("after cleanup the limit is %s: %v", files.MemoryLimit(pod), err)
	}
}
