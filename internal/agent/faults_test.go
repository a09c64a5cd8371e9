package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// stateFault breaks a state directory. One that lasts keeps the agent from writing there, which stops the node from lending.
type stateFault struct {
	cause func(dir string) error
	lasts bool
}

func stateFaults() map[string]stateFault {
	replaceUndo := func(create func(name string) error) stateFault {
		return stateFault{cause: func(dir string) error {
			name := filepath.Join(dir, "undo.jsonl")
			return errors.Join(os.RemoveAll(name), create(name))
		}}
	}
	undoWith := func(text string) stateFault {
		return replaceUndo(func(name string) error { return os.WriteFile(name, []byte(text), 0o600) })
	}
	return map[string]stateFault{
		"an undo file of a later format": undoWith(`{"format":2,"cgroup":7}` + "\n"),
		"an undo file of noise":          undoWith("\x00\xff\n{"),
		"an undo file that is a folder":  replaceUndo(func(name string) error { return os.Mkdir(name, 0o700) }),
		"an undo file that is a pipe":    replaceUndo(func(name string) error { return unix.Mkfifo(name, 0o600) }),
		"an undo file that has gone":     replaceUndo(func(string) error { return nil }),
		"a directory that is a file": {lasts: true, cause: func(dir string) error {
			return errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600))
		}},
	}
}

// restartAfter replaces the agent once something has happened to its files, and has the API server list the node again.
func (h *harness) restartAfter(fault func(dir string) error, pods ...*corev1.Pod) {
	h.save()
	if err := fault(h.options.StateDir); err != nil {
		h.t.Fatal(err)
	}
	h.start(h.options)
	h.setNode(nil)
	h.setPolicy("settings: {enableReclaim: true}")
	for _, pod := range pods {
		h.cluster.SetPod(pod, true)
	}
	h.cluster.MarkSynced()
}

func TestNoFaultOfTheStateDirectoryTurnsProtectionOff(t *testing.T) {
	faults := stateFaults()
	faults["a directory that has gone"] = stateFault{cause: os.RemoveAll}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Systemd()), batch("job", 1000, gi)
			web, job := h.files.AddPod("burstable", "web"), h.runPod("besteffort", pod)
			h.restartAfter(fault.cause, pod)
			h.load[web] = 3000
			h.pass(7 * time.Second)
			h.expectQuota(job, 600)
			if fault.lasts {
				h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonNotEnforcing)
			} else {
				h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
			}

			h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 13*gi + gi/2})
			h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi})
			if h.pass(time.Second); len(h.mail.Evictions) != 1 {
				t.Errorf("at 91%% of memory the evictions are %v", h.mail.Evictions)
			}
		})
	}
}

// removeAttributes leaves the cgroups as an earlier release would, or a kernel that keeps no attributes on them.
func (h *harness) removeAttributes() {
	err := filepath.WalkDir(h.files.Root, func(name string, _ os.DirEntry, err error) error {
		_ = unix.Removexattr(name, "user.gleaner.originals") // most have none
		return err
	})
	if err != nil {
		h.t.Fatal(err)
	}
}

func TestOurOwnLimitIsNeverTakenForTheOriginal(t *testing.T) {
	const cut = "8:0 rbps=2097152 wbps=max riops=max wiops=max"
	for name, fault := range stateFaults() {
		for variant, c := range map[string]struct{ noAttributes, agentRuns bool }{
			"and the agent runs again":                  {agentRuns: true},
			"and only cleanup runs":                     {},
			"with no attributes, and the agent runs":    {noAttributes: true, agentRuns: true},
			"with no attributes, and only cleanup runs": {noAttributes: true},
		} {
			if fault.lasts && c.noAttributes {
				continue // nothing is left to tell a cleanup which pods are reclaimed
			}
			t.Run(name+" "+variant, func(t *testing.T) {
				h, pod := newHarness(t, cgrouptest.Systemd()), batch("job", 1000, gi)
				pod.Spec.Containers[0].Resources.Limits = reclaimed.Resources{CPU: 3900}.List()
				job, web := h.runPod("burstable", pod), h.runPod("", service("web", 100))
				h.files.Write(job, "cpu.max", "390000 100000")
				h.files.Write(job, "io.max", "")
				h.files.Write(web, "cpu.max", "10000 100000")
				before := h.files.Controls()
				h.pass(2 * time.Second)
				err := errors.Join(
					h.writer.LimitDisks(cgroup.Group(job), cgroup.IO{"8:0": {2 << 20}}),
					h.writer.Set(cgroup.Group(job), cgroup.MemoryHigh, gi),
				)
				if err != nil || h.files.Read(job, "io.max") != cut {
					t.Fatalf("io.max is %q: %v", h.files.Read(job, "io.max"), err)
				}

				if c.noAttributes {
					h.removeAttributes()
				}
				h.restartAfter(fault.cause, pod)
				if c.agentRuns {
					h.pass(2 * time.Second)
					h.save() // waits for any save that is under way
					if limit := h.files.Read(job, "io.max"); limit == cut {
						t.Errorf("with no cut in force, io.max is %q", limit)
					}
				}
				if err := Cleanup(h.options); err != nil {
					t.Fatal(err)
				}
				// The kernel does not show a device that has no limit.
				h.files.Write(job, "io.max", strings.TrimPrefix(h.files.Read(job, "io.max"), "8:0 rbps=max wbps=max riops=max wiops=max"))
				if diff := cmp.Diff(before, h.files.Controls()); diff != "" {
					t.Errorf("after cleanup (-before +after):\n%s", diff)
				}
				if left, _ := os.ReadDir(h.options.StateDir); len(left) > 0 {
					t.Errorf("cleanup left %v", left)
				}
			})
		}
	}
}

func TestAnInvalidCheckpointIsNotObeyed(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	const stored = `{"format":1,"node":{},"policy":{"settings":{"thresholds":{"cpuSuppressPercent":150}}}}`
	if err := os.WriteFile(filepath.Join(h.options.StateDir, "checkpoint.json"), []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	if h.start(h.options); h.cluster.View().Known {
		t.Errorf("got %+v", h.cluster.View().Policy)
	}
}

func TestAPolicyThatCannotBeListedLeavesTheDefaultsInForce(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.start(h.options)
	h.setNode(nil)
	job := h.runPod("besteffort", batch("job", 1000, gi))
	h.pass(time.Second)
	h.expectQuota(job, -1)

	h.cluster.StopWaiting()
	h.pass(time.Second)
	h.expectQuota(job, 3600)
	if h.mail.Status != nil {
		t.Errorf("reported %+v", h.mail.Status)
	}
}

func TestThePoolKeepsItsMemoryLimitWhileMemoryCannotBeRead(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	h.addSandbox(pool, batch("job", 1000, gi))
	h.pass(time.Second)
	limit := h.files.MemoryLimit(pool)

	h.files.Write(h.files.Kubepods, "memory.current", "noise")
	h.pass(time.Second)
	h.restart()
	h.pass(time.Second)
	if got := h.files.MemoryLimit(pool); got != limit || got == "max" {
		t.Errorf("the limit went from %s to %s", limit, got)
	}
}
