package cgroup

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ReclaimCache asks the kernel to take back this much of a cgroup's page cache. It can block for seconds.
func (t *Tree) ReclaimCache(g Group, bytes int64) error {
	file, text := "memory.reclaim", strconv.FormatInt(bytes, 10)
	if t.Version == 1 {
		file, text = "memory.force_empty", "0" // all of it: v1 knows no amount
	}
	// EAGAIN means that there was less. Linux before 5.19 has no such file, and reclaims when it must.
	if err := t.write(memory, g, file, text); !errors.Is(err, unix.EAGAIN) && !IsGone(err) {
		return err
	}
	return nil
}

// CanBoundCache says why a cgroup cannot be made to recycle its own page cache, if it cannot.
func (t *Tree) CanBoundCache() error {
	if t.Version == 1 || !exists(t.dir(memory, t.Pods)+"/"+t.files[MemoryHigh].name) {
		return errors.New("it needs the memory controller of cgroup v2")
	}
	return nil
}

// Kill ends every process in and below a cgroup.
func (t *Tree) Kill(g Group) error {
	if err := t.write(cpu, g, "cgroup.kill", "1"); !IsGone(err) || !t.Exists(g) {
		return ignoreGone(err)
	}
	return t.signalAll(g)
}

// signalAll is for v1, and Linux before 5.14. It needs the host's PID namespace.
func (t *Tree) signalAll(g Group) error {
	const cgroupMagic, cgroup2Magic = 0x27e0eb, 0x63677270
	var stat unix.Statfs_t
	if err := unix.Statfs(t.dir(cpu, g), &stat); err != nil {
		return ignoreGone(err)
	}
	// In a copy of a cgroup tree, the numbers would be those of innocent processes.
	if stat.Type != cgroupMagic && stat.Type != cgroup2Magic {
		return fmt.Errorf("%s is not a cgroup", t.dir(cpu, g))
	}
	pids := t.Processes(g)
	if len(pids) == 0 {
		return fmt.Errorf("no process of %s is visible: without cgroup.kill the agent needs hostPID", g)
	}
	var errs []error
	for _, pid := range pids {
		if err := unix.Kill(pid, unix.SIGKILL); !errors.Is(err, unix.ESRCH) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Processes lists those in and below a cgroup that the agent can see.
func (t *Tree) Processes(g Group) (pids []int) {
	text, _ := os.ReadFile(t.dir(cpu, g) + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(text)) {
		// A process of another PID namespace reads as 0, which to kill would mean our own process group.
		if pid, _ := strconv.Atoi(field); pid > 1 {
			pids = append(pids, pid)
		}
	}
	children, _ := t.Children(g)
	for _, child := range children {
		pids = append(pids, t.Processes(child)...)
	}
	return pids
}

func ignoreGone(err error) error {
	if IsGone(err) {
		return nil
	}
	return err
}
