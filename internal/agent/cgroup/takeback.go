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
	killed, err := t.signalBelow(g)
	if killed == 0 && err == nil {
		return fmt.Errorf("no process of %s is visible: without cgroup.kill the agent needs hostPID", g)
	}
	return err
}

func (t *Tree) signalBelow(g Group) (killed int, err error) {
	text, err := os.ReadFile(t.dir(cpu, g) + "/cgroup.procs")
	errs := []error{ignoreGone(err)}
	for field := range strings.FieldsSeq(string(text)) {
		// A process of another PID namespace reads as 0, which would mean our own process group.
		if pid, _ := strconv.Atoi(field); pid > 1 {
			if err := unix.Kill(pid, unix.SIGKILL); !errors.Is(err, unix.ESRCH) {
				errs = append(errs, err)
			}
			killed++
		}
	}
	children, _ := t.Children(g)
	for _, child := range children {
		n, err := t.signalBelow(child)
		killed, errs = killed+n, append(errs, err)
	}
	return killed, errors.Join(errs...)
}

func ignoreGone(err error) error {
	if IsGone(err) {
		return nil
	}
	return err
}
