package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const cgroupMount = "/sys/fs/cgroup"

// Cgroups is a tree of real cgroups, laid out as by a kubelet with the cgroupfs driver, in a folder of its own named
// gleaner-*. It has the CPU controller only. A group is a path within that folder, such as /kubepods/burstable.
type Cgroups struct {
	// Root is the --cgroup-root for an agent, which then takes the folder for the whole machine.
	Root string
	// Version is 1 or 2.
	Version int

	folders []string // one for each hierarchy
}

// NewCgroups makes the tree, with no pods yet. The error says why this process may not.
func NewCgroups() (*Cgroups, error) {
	name := "gleaner-" + strings.ToLower(rand.Text()[:8])
	t := &Cgroups{Version: 1}
	create := t.createV1
	if _, err := os.Stat(filepath.Join(cgroupMount, "cgroup.controllers")); err == nil {
		t.Version, create = 2, t.createV2
	}
	err := create(name)
	if err == nil {
		err = errors.Join(t.Add("/kubepods", 1024), t.Add("/kubepods/burstable", 1024), t.Add("/kubepods/besteffort", 0))
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// createV1 puts the folder beneath this process's cgroup in each hierarchy, and joins them in a directory of links.
func (t *Cgroups) createV1(name string) (err error) {
	if t.Root, err = os.MkdirTemp("", "gleaner-cgroups-"); err != nil {
		return err
	}
	for _, controller := range []string{"cpu", "cpuacct"} {
		own, err := ownCgroup(controller)
		if err != nil {
			return err
		}
		folder := filepath.Join(own, name)
		if !slices.Contains(t.folders, folder) { // the two often share a hierarchy
			if err := os.Mkdir(folder, 0o755); err != nil {
				return err
			}
			t.folders = append(t.folders, folder)
		}
		if err := os.Symlink(folder, filepath.Join(t.Root, controller)); err != nil {
			return err
		}
	}
	return nil
}

// createV2 puts the folder in the nearest cgroup around this process that already gives its children
// the CPU controller. One that holds processes cannot.
func (t *Cgroups) createV2(name string) error {
	own, err := ownCgroup("")
	if err != nil {
		return err
	}
	for dir := own; strings.HasPrefix(dir, cgroupMount); dir = filepath.Dir(dir) {
		if enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control")); slices.Contains(strings.Fields(string(enabled)), "cpu") {
			t.Root = filepath.Join(dir, name)
			if err := os.Mkdir(t.Root, 0o755); err != nil {
				return err
			}
			t.folders = []string{t.Root}
			return nil
		}
	}
	return fmt.Errorf("no cgroup around %s gives its children the cpu controller", own)
}

// ownCgroup returns the directory of this process's cgroup under a v1 controller or, for "", under v2.
func ownCgroup(controller string) (string, error) {
	self, err := procfs.Self()
	if err != nil {
		return "", fmt.Errorf("cgroups need Linux: %w", err)
	}
	memberships, membershipsErr := self.Cgroups()
	mounts, mountsErr := self.MountInfo()
	mountPoint, linkErr := filepath.EvalSymlinks(filepath.Join(cgroupMount, controller))
	if err := errors.Join(membershipsErr, mountsErr, linkErr); err != nil {
		return "", err
	}
	for _, membership := range memberships {
		if strings.Contains(","+strings.Join(membership.Controllers, ",")+",", ","+controller+",") {
			for _, mount := range slices.Backward(mounts) {
				// In a container, what is mounted may be a part of the hierarchy.
				if below, within := strings.CutPrefix(membership.Path, mount.Root); within && mount.MountPoint == mountPoint {
					return filepath.Join(mountPoint, below), nil
				}
			}
		}
	}
	return "", fmt.Errorf("this process's cgroup is not under %s", mountPoint)
}

// Add creates a group with the weight that a kubelet gives to a request of so many millicores.
func (t *Cgroups) Add(group string, millicores int64) error {
	if t.Version == 2 {
		if err := t.Write(path.Dir(group), "cgroup.subtree_control", "+cpu"); err != nil {
			return err
		}
	}
	for _, folder := range t.folders {
		if err := os.Mkdir(filepath.Join(folder, group), 0o755); err != nil {
			return err
		}
	}
	return t.Weigh(group, millicores)
}

// Weigh gives a group the weight of a request of so many millicores.
func (t *Cgroups) Weigh(group string, millicores int64) error {
	shares := min(max(millicores*1024/1000, 2), 262144)
	if t.Version == 1 {
		return t.Write(group, "cpu.shares", strconv.FormatInt(shares, 10))
	}
	return t.Write(group, "cpu.weight", strconv.FormatInt(1+(shares-2)*9999/262142, 10))
}

// PodGroup returns the group of a pod that the API server has given a UID and a QoS class.
func PodGroup(pod *corev1.Pod) string {
	if pod.Status.QOSClass == corev1.PodQOSGuaranteed {
		return "/kubepods/pod" + string(pod.UID)
	}
	return path.Join("/kubepods", strings.ToLower(string(pod.Status.QOSClass)), "pod"+string(pod.UID))
}

// ContainerGroup returns the group of one of a pod's containers.
func ContainerGroup(pod *corev1.Pod, container string) string {
	return path.Join(PodGroup(pod), ContainerID(pod, container))
}

// AddPod creates the groups of a pod and its containers, and moves processes into the first container's.
func (t *Cgroups) AddPod(pod *corev1.Pod, pids ...int) error {
	err := t.Add(PodGroup(pod), reclaimed.OnlineRequests(pod).CPU)
	for _, container := range pod.Spec.Containers {
		err = errors.Join(err, t.Add(ContainerGroup(pod, container.Name), container.Resources.Requests.Cpu().MilliValue()))
	}
	for _, pid := range pids {
		err = errors.Join(err, t.Enter(ContainerGroup(pod, pod.Spec.Containers[0].Name), pid))
	}
	return err
}

// Enter moves a process, with all its threads, into a group.
func (t *Cgroups) Enter(group string, pid int) error {
	for _, folder := range t.folders {
		if err := os.WriteFile(filepath.Join(folder, group, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

func (t *Cgroups) file(group, name string) string {
	if strings.HasPrefix(name, "cpuacct.") {
		return filepath.Join(t.folders[len(t.folders)-1], group, name)
	}
	return filepath.Join(t.folders[0], group, name)
}

// Write sets one of a group's files.
func (t *Cgroups) Write(group, name, value string) error {
	return os.WriteFile(t.file(group, name), []byte(value), 0)
}

// Read returns one of a group's files.
func (t *Cgroups) Read(group, name string) (string, error) {
	content, err := os.ReadFile(t.file(group, name))
	return strings.TrimSpace(string(content)), err
}

// CPUTime returns what a group has used. Like Quota, it shares no code with the agent, so that it can check the agent.
func (t *Cgroups) CPUTime(group string) (time.Duration, error) {
	name, format, unit := "cpu.stat", "usage_usec %d", time.Microsecond
	if t.Version == 1 {
		name, format, unit = "cpuacct.usage", "%d", time.Nanosecond
	}
	text, err := t.Read(group, name)
	if err != nil {
		return 0, err
	}
	var used time.Duration
	_, err = fmt.Sscanf(text, format, &used)
	return used * unit, err
}

// Quota returns a group's CPU quota in cores. It is +Inf if there is none.
func (t *Cgroups) Quota(group string) (float64, error) {
	text, err := t.Read(group, "cpu.max")
	if t.Version == 1 {
		quota, quotaErr := t.Read(group, "cpu.cfs_quota_us")
		period, periodErr := t.Read(group, "cpu.cfs_period_us")
		text, err = quota+" "+period, errors.Join(quotaErr, periodErr)
	}
	if err != nil || strings.HasPrefix(text, "max") || strings.HasPrefix(text, "-1") {
		return math.Inf(1), err
	}
	var quota, period float64
	_, err = fmt.Sscan(text, &quota, &period)
	return quota / period, err
}

// Remove kills the processes in a group and below it, and removes those groups.
func (t *Cgroups) Remove(group string) error {
	var err error
	for _, folder := range t.folders {
		err = errors.Join(err, Poll(context.Background(), func() error { return removeCgroup(filepath.Join(folder, group)) }))
	}
	return err
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // removal fails below if any are left
	for member := range strings.FieldsSeq(string(members)) {
		if pid, _ := strconv.Atoi(member); pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return errors.Join(err, os.Remove(dir))
}

// Close removes the whole tree.
func (t *Cgroups) Close() error {
	err := t.Remove("/")
	if t.Version == 1 {
		err = errors.Join(err, os.RemoveAll(t.Root))
	}
	return err
}
