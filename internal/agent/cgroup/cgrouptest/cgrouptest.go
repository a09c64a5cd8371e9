// Package cgrouptest lays out a kubelet's cgroups as plain files, for what tests cannot have for real:
// every layout, the memory controller, and no root. It shares no code with package cgroup, so that it can check it.
package cgrouptest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Layout is one way in which a kubelet and a runtime arrange their cgroups.
type Layout struct {
	Version   int
	Kubepods  string
	Container string // the format of a container's cgroup name
	NoMemory  bool
}

// Systemd is the commonest layout.
func Systemd() Layout {
	return Layout{Version: 2, Kubepods: "/kubepods.slice", Container: "cri-containerd-%s.scope"}
}

// Cgroupfs is the layout of the cgroupfs driver under either version.
func Cgroupfs(version int) Layout {
	return Layout{Version: version, Kubepods: "/kubepods", Container: "%s"}
}

// Layouts returns every layout that is known in the field, by name.
func Layouts() map[string]Layout {
	return map[string]Layout{
		"v2 systemd containerd": Systemd(),
		"v2 systemd CRI-O":      {Version: 2, Kubepods: "/kubepods.slice", Container: "crio-%s.scope"},
		"v2 kind":               {Version: 2, Kubepods: "/kubelet.slice/kubelet-kubepods.slice", Container: "cri-containerd-%s.scope"},
		"v2 cgroupfs":           Cgroupfs(2),
		"v1 systemd":            {Version: 1, Kubepods: "/kubepods.slice", Container: "cri-containerd-%s.scope"},
		"v1 cgroupfs":           Cgroupfs(1),
	}
}

// Memory is what a cgroup holds, in bytes. Anonymous includes tmpfs.
type Memory struct{ Anonymous, Active, Inactive int64 }

// Node is a tree of files. A group is a path from the root of a hierarchy.
type Node struct {
	Layout

	Root, Proc string
	// MachineMemory shows in meminfo from the next SetMemory on. Zero is 1 TiB.
	MachineMemory int64
	// Swapped shows there too, as what is only in swap.
	Swapped int64

	t         testing.TB
	cpu       map[string]time.Duration
	memory    map[string]Memory
	throttled map[string]int
}

// New makes a tree with QoS cgroups and no pods.
func New(t testing.TB, layout Layout) *Node {
	t.Helper()
	n := &Node{Layout: layout, Root: t.TempDir(), Proc: t.TempDir(), t: t}
	n.cpu, n.memory, n.throttled = map[string]time.Duration{}, map[string]Memory{}, map[string]int{}
	for _, group := range []string{"/", "/system.slice", n.Kubepods, n.Child(n.Kubepods, "burstable"), n.Child(n.Kubepods, "besteffort")} {
		n.Add(group)
	}
	n.SetMemory("/system.slice", Memory{})
	return n
}

// Child names a cgroup below kubepods as the layout's driver does.
func (n *Node) Child(parent, name string) string {
	if prefix, isSlice := strings.CutSuffix(path.Base(parent), ".slice"); isSlice {
		name = prefix + "-" + strings.ReplaceAll(name, "-", "_") + ".slice"
	}
	return path.Join(parent, name)
}

// AddPod adds a pod's cgroup, with a sandbox and the given containers. qos is "burstable", "besteffort" or "" for Guaranteed.
func (n *Node) AddPod(qos, uid string, containerIDs ...string) string {
	parent := n.Kubepods
	if qos != "" {
		parent = n.Child(parent, qos)
	}
	pod := n.Add(n.Child(parent, "pod"+uid))
	for _, id := range append(containerIDs, "sandbox") {
		n.Add(n.ContainerGroup(pod, id))
	}
	return pod
}

// ContainerGroup names a container's cgroup.
func (n *Node) ContainerGroup(pod, id string) string {
	return path.Join(pod, fmt.Sprintf(n.Container, id))
}

// Add adds a cgroup, with the files that the kernel would give it.
func (n *Node) Add(group string) string {
	files := map[string]string{
		"cgroup.controllers": "cpu memory pids", "cgroup.subtree_control": "", "cgroup.kill": "",
		"cpu.max": "max 100000", "cpu.weight": "1", "cpu.idle": "0", "cpuset.cpus.effective": "0-255",
		"memory.max": "max", "memory.high": "max", "memory.reclaim": "", "pids.max": "max",
	}
	if n.Version == 1 {
		files = map[string]string{
			"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000", "cpu.shares": "2", "cpu.idle": "0", "cpu.stat": "nr_throttled 0",
			"cpuset.cpus": "0-255", "memory.limit_in_bytes": "9223372036854771712", "memory.force_empty": "", "pids.max": "max",
		}
	}
	for file, text := range files {
		n.Write(group, file, text)
	}
	n.writeCPU(group)
	n.writeMemory(group)
	return group
}

// Remove removes a cgroup and all below it.
func (n *Node) Remove(group string) {
	for known := range n.memory {
		if strings.HasPrefix(known+"/", group+"/") {
			n.SetMemory(known, Memory{})
			delete(n.memory, known)
		}
	}
	for _, controller := range []string{"cpu", "cpuacct", "cpuset", "memory", "pids"} {
		n.check(os.RemoveAll(filepath.Dir(n.file(group, controller+".any"))))
	}
}

// Burn charges CPU time to a cgroup and its ancestors.
func (n *Node) Burn(group string, used time.Duration) {
	for ; ; group = path.Dir(group) {
		n.cpu[group] += used
		if n.writeCPU(group); group == "/" {
			return
		}
	}
}

// Throttle counts a period in which a cgroup ran out of quota.
func (n *Node) Throttle(group string) {
	n.throttled[group]++
	n.Write(group, "cpu.stat", fmt.Sprint("nr_throttled ", n.throttled[group]))
	n.writeCPU(group)
}

func (n *Node) writeCPU(group string) {
	name, text := "cpu.stat", fmt.Sprintf("usage_usec %d\nnr_periods 0\nnr_throttled %d", n.cpu[group].Microseconds(), n.throttled[group])
	if n.Version == 1 {
		name, text = "cpuacct.usage", fmt.Sprint(n.cpu[group].Nanoseconds())
	}
	// A counter only grows, so it can be written over. Replacing a file makes some file systems flush it.
	file, err := os.OpenFile(n.file(group, name), os.O_WRONLY, 0)
	if err != nil {
		n.Write(group, name, text)
		return
	}
	_, err = file.WriteString(text + "\n")
	n.check(errors.Join(err, file.Close()))
}

// SetMemory sets what a cgroup holds itself, and charges its ancestors and the node.
func (n *Node) SetMemory(group string, memory Memory) {
	n.memory[group] = memory
	for ; group != "/"; group = path.Dir(group) {
		n.writeMemory(group)
	}
	total := cmp.Or(n.MachineMemory, 1<<40)
	all := n.below("")
	meminfo := fmt.Sprintf("MemTotal: %d kB\nMemFree: %d kB\nInactive(file): %d kB\n", total>>10, (total-all.Anonymous-all.Active-all.Inactive)>>10, all.Inactive>>10)
	meminfo += fmt.Sprintf("Active(file): %d kB\nSwapCached: 1024 kB\nSwapTotal: %d kB\nSwapFree: 4096 kB\n", all.Active>>10, n.Swapped>>10+1024+4096)
	n.replace(filepath.Join(n.Proc, "meminfo"), meminfo)
}

func (n *Node) below(group string) (sum Memory) {
	for known, m := range n.memory {
		if strings.HasPrefix(known+"/", group+"/") {
			sum = Memory{sum.Anonymous + m.Anonymous, sum.Active + m.Active, sum.Inactive + m.Inactive}
		}
	}
	return sum
}

func (n *Node) writeMemory(group string) {
	m, file, stat := n.below(group), "memory.current", "anon %d\ninactive_file %d\nactive_file %d"
	if n.Version == 1 {
		file, stat = "memory.usage_in_bytes", "inactive_file 0\nactive_file 0\ntotal_rss %d\ntotal_inactive_file %d\ntotal_active_file %d"
	}
	n.Write(group, file, fmt.Sprint(m.Anonymous+m.Active+m.Inactive))
	n.Write(group, "memory.stat", fmt.Sprintf(stat, m.Anonymous, m.Inactive, m.Active))
}

// SetPressure writes one of a cgroup's pressure files.
func (n *Node) SetPressure(group, file string, percent float64, total time.Duration) {
	n.Write(group, file, fmt.Sprintf("some avg10=%.2f avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0", percent, total.Microseconds()))
}

func (n *Node) file(group, name string) string {
	if controller, _, _ := strings.Cut(name, "."); n.Version == 1 {
		return filepath.Join(n.Root, controller, group, name)
	}
	return filepath.Join(n.Root, group, name)
}

// Write sets one of a cgroup's files.
func (n *Node) Write(group, name, text string) {
	if !n.NoMemory || !strings.HasPrefix(name, "memory.") {
		n.replace(n.file(group, name), text+"\n")
	}
}

// replace never shows a running agent half a file.
func (n *Node) replace(name, text string) {
	n.check(os.MkdirAll(filepath.Dir(name), 0o755))
	n.check(os.WriteFile(name+"~", []byte(text), 0o600))
	n.check(os.Rename(name+"~", name))
}

// Read returns one of a cgroup's files, or "" if there is none.
func (n *Node) Read(group, name string) string {
	data, _ := os.ReadFile(n.file(group, name))
	return strings.TrimSpace(string(data))
}

// Quota returns a cgroup's CPU quota in millicores, or -1 if it has none.
func (n *Node) Quota(group string) int64 {
	var quota, period int64
	if _, err := fmt.Sscan(n.Bandwidth(group), &quota, &period); err != nil || quota < 0 {
		return -1
	}
	return quota * 1000 / period
}

// Bandwidth returns a cgroup's CPU quota and its period, as v2 has them in one file.
func (n *Node) Bandwidth(group string) string {
	return strings.TrimSpace(n.Read(group, "cpu.max") + n.Read(group, "cpu.cfs_quota_us") + " " + n.Read(group, "cpu.cfs_period_us"))
}

// MemoryLimit returns the text of a cgroup's memory limit.
func (n *Node) MemoryLimit(group string) string {
	return n.Read(group, "memory.max") + n.Read(group, "memory.limit_in_bytes")
}

// Controls returns every directory, and the text of every file that is not a counter.
func (n *Node) Controls() map[string]string {
	controls := map[string]string{}
	n.check(filepath.WalkDir(n.Root, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch filepath.Ext(name) {
		case ".stat", ".usage", ".current", ".usage_in_bytes", ".pressure":
		default:
			data, _ := os.ReadFile(name) // a directory reads as empty
			controls[strings.TrimPrefix(name, n.Root)] = string(data)
		}
		return nil
	}))
	return controls
}

func (n *Node) check(err error) {
	if err != nil {
		n.t.Fatal(err)
	}
}
