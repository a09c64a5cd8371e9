package agent

import (
	"fmt"
	"os"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

const mi = 1 << 20

// cacheHarness has a service that leaves 2 GiB free, on a kernel that reclaims up to 100 MiB.
func cacheHarness(t *testing.T) *harness {
	h := newHarness(t, cgrouptest.Systemd())
	h.files.MachineMemory = 16 * gi
	pages := func(bytes int) int { return bytes / os.Getpagesize() }
	zones := fmt.Sprintf("Node 0, zone    DMA32\n        high     %d\n        managed  %d\n        protection: (0, 0, %d)\n"+
		"Node 0, zone   Normal\n        high     %d\n        managed  %d\n        protection: (0, 0, 0)\n  pagesets\n              high:  999\n",
		pages(10*mi), pages(3*gi), pages(50*mi), pages(40*mi), pages(13*gi))
	if err := os.WriteFile(h.files.Proc+"/zoneinfo", []byte(zones), 0o600); err != nil {
		t.Fatal(err)
	}
	h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 2 * gi, Inactive: 12 * gi})
	return h
}

func (h *harness) expectBound(group string, mebibytes int64) {
	h.t.Helper()
	var bound int64
	if _, err := fmt.Sscan(h.files.Read(group, "memory.high"), &bound); err != nil || bound>>20 != mebibytes {
		h.t.Fatalf("%s has a bound of %d MiB (%v), want %d", group, bound>>20, err, mebibytes)
	}
}

func TestThePoolsCacheIsBoundedUntilTheAgentStops(t *testing.T) {
	h := cacheHarness(t)
	pool := h.addPool()
	h.addSandbox(pool, batch("job", 1000, gi))
	h.pass(time.Second)
	const margin = 100 + 164
	h.expectBound(pool, 2048-margin)

	h.files.Write(pool, "memory.high", "max")
	h.pass(tickEvery)
	h.expectBound(pool, 2048-margin)

	if err := h.stop(); err != nil || h.files.Read(pool, "memory.high") != "max" {
		t.Errorf("a bound that nobody raises is %q (%v)", h.files.Read(pool, "memory.high"), err)
	}
}

func TestABoundOutsideThePoolMakesWayForAHeapAtOnce(t *testing.T) {
	h := cacheHarness(t)
	h.files.SetMemory("/system.slice", cgrouptest.Memory{Inactive: 2*gi - 128*mi})
	var pods []string
	for i := range 30 {
		pods = append(pods, h.runPod("besteffort", batch(fmt.Sprint("job", i), 100, gi)))
	}
	h.pass(3 * time.Second)
	for hits, pod := range pods[:3] {
		h.expectBound(pod, 64)
		h.load[pod] = 500
		h.files.SetMemory(pod, cgrouptest.Memory{Anonymous: 40 * mi})
		for _, group := range []string{pod, h.files.Kubepods} {
			h.files.Write(group, "memory.events", fmt.Sprint("low 0\nhigh ", hits+1))
		}
		h.pass(tickEvery)
		h.expectBound(pod, 40+64+4*40)
	}
}

func TestAPodWhoseOwnLimitComesFirstNeedsNoBound(t *testing.T) {
	h := cacheHarness(t)
	small, large := h.runPod("besteffort", batch("small", 100, 256*mi)), h.runPod("besteffort", batch("large", 100, 4*gi))
	h.pass(time.Second)
	h.expectBound(large, 2048-264)
	if got := h.files.Read(small, "memory.high"); got != "max" {
		t.Errorf("its bound is %s", got)
	}
	h.restart()
	if err := Cleanup(h.options); err != nil || h.files.Read(large, "memory.high") != "max" {
		t.Errorf("cleanup left %q (%v)", h.files.Read(large, "memory.high"), err)
	}
}
