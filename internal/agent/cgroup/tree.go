// Package cgroup is the only code that reads or writes cgroups. It knows the kubelet's layouts
// under cgroup v2 and v1, with the systemd and cgroupfs drivers.
// It handles the files itself, because the usual library is tied to /sys/fs/cgroup and writes all of a cgroup's values together.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Group is a cgroup's path from the root of its hierarchy, such as /kubepods/burstable.
type Group string

// Root holds the whole node.
const Root Group = "/"

// Options say where the node's files are.
type Options struct {
	Root        string // where cgroups are mounted
	KubeletRoot string // the kubelet's cgroupRoot; empty tries the usual ones
	ProcRoot    string
}

// controller names a cgroup v1 hierarchy. Under v2 they are all one.
type controller string

const (
	cpu     controller = "cpu"
	cpuacct controller = "cpuacct"
	cpuset  controller = "cpuset"
	memory  controller = "memory"
	pids    controller = "pids"
)

// Tree is a node's cgroups. It is safe for concurrent use.
type Tree struct {
	Version int32
	// Pods holds all pods.
	Pods Group

	pool           Group
	root, procRoot string
	mounts         map[controller]string
	files          [controlCount]controlFile
	counters       counters
}

// Open finds the kubelet's cgroups. It creates nothing.
func Open(o Options) (*Tree, error) {
	t := &Tree{Version: 2, root: o.Root, procRoot: o.ProcRoot, mounts: map[controller]string{}, counters: counters{open: map[string]int{}}}
	if !exists(filepath.Join(o.Root, "cgroup.controllers")) {
		t.Version = 1
	}
	t.files = controlFiles(t.Version)
	for _, c := range []controller{cpu, cpuacct, cpuset, memory, pids} {
		t.mounts[c] = o.Root
		if t.Version == 1 {
			t.mounts[c] = filepath.Join(o.Root, string(c))
			if joint := filepath.Join(o.Root, "cpu,cpuacct"); (c == cpu || c == cpuacct) && exists(joint) {
				t.mounts[c] = joint
			}
		}
	}

	var tried []string
	var found Group
	mostPods := -1
	for _, candidate := range candidates(o.KubeletRoot) {
		t.Pods, tried = candidate, append(tried, t.dir(cpu, candidate))
		// A change of driver leaves the other's empty tree behind until the next boot.
		if pods, err := t.PodGroups(); err == nil && len(pods) > mostPods {
			found, mostPods = candidate, len(pods)
		}
	}
	if found == "" {
		return nil, fmt.Errorf("no kubepods cgroup under %s (read as cgroup v%d): tried %s", o.Root, t.Version, strings.Join(tried, ", "))
	}
	t.Pods = found
	t.pool = t.child(found, "reclaimed")
	return t, nil
}

func candidates(kubeletRoot string) []Group {
	roots := []string{"/", "/kubelet"} // the second is kind's
	if kubeletRoot != "" {
		roots = []string{kubeletRoot}
	}
	var groups []Group
	for _, root := range roots {
		slice := Root
		for name := range strings.SplitSeq(path.Join(root, "kubepods"), "/") {
			if strings.HasSuffix(name, sliceSuffix) {
				slice = slice.join(name)
			} else if name != "" {
				slice = slice.slice(name)
			}
		}
		groups = append(groups, slice, Root.join(path.Join(root, "kubepods")))
	}
	return groups
}

const sliceSuffix = ".slice"

func (g Group) join(name string) Group { return Group(path.Join(string(g), name)) }

// slice names a child as systemd does: after its parent, with its own dashes escaped.
func (g Group) slice(name string) Group {
	name = strings.ReplaceAll(name, "-", "_") + sliceSuffix
	if g != Root {
		name = strings.TrimSuffix(g.Name(), sliceSuffix) + "-" + name
	}
	return g.join(name)
}

// Name is the last part of the path, and under systemd the unit's name.
func (g Group) Name() string { return path.Base(string(g)) }

// Driver is systemd or cgroupfs.
func (t *Tree) Driver() string {
	if t.systemd() {
		return "systemd"
	}
	return "cgroupfs"
}

func (t *Tree) systemd() bool { return strings.HasSuffix(string(t.Pods), sliceSuffix) }

func (t *Tree) child(parent Group, name string) Group {
	if t.systemd() {
		return parent.slice(name)
	}
	return parent.join(name)
}

// Burstable holds the Burstable pods.
func (t *Tree) Burstable() Group { return t.child(t.Pods, "burstable") }

// BestEffort holds the BestEffort pods.
func (t *Tree) BestEffort() Group { return t.child(t.Pods, "besteffort") }

// System lists the cgroups that hold all the node's processes but pods': those beside Pods, and beside each of its ancestors.
// The kubelet and the runtime may be in any, such as system.slice, kube.slice or podruntime.
func (t *Tree) System() (groups []Group) {
	for g := t.Pods; g != Root; g = Group(path.Dir(string(g))) {
		siblings, _ := t.Children(Group(path.Dir(string(g))))
		for _, sibling := range siblings {
			if events, _ := t.read(cpu, sibling, "cgroup.events"); sibling != g && !strings.Contains(events, "populated 0") {
				groups = append(groups, sibling)
			}
		}
	}
	return groups
}

// podParents are where the kubelet puts BestEffort, Burstable and Guaranteed pods.
func (t *Tree) podParents() []Group {
	return []Group{t.BestEffort(), t.Burstable(), t.Pods}
}

// IsGuaranteed reports whether a pod's cgroup is a Guaranteed pod's.
func (t *Tree) IsGuaranteed(pod Group) bool { return Group(path.Dir(string(pod))) == t.Pods }

// FindPod returns the cgroup that the kubelet made for a pod, whatever its QoS class, or "".
func (t *Tree) FindPod(uid types.UID) Group {
	for _, parent := range t.podParents() {
		if group := t.child(parent, podPrefix+string(uid)); t.Exists(group) {
			return group
		}
	}
	return ""
}

const podPrefix = "pod"

// PodGroups lists the cgroups that the kubelet made for pods.
func (t *Tree) PodGroups() (map[types.UID]Group, error) {
	groups := map[types.UID]Group{}
	for _, parent := range t.podParents() {
		if err := t.listPods(parent, podPrefix, groups); err != nil && (parent == t.Pods || !IsGone(err)) {
			return nil, err
		}
	}
	return groups, nil
}

func (t *Tree) listPods(parent Group, prefix string, groups map[types.UID]Group) error {
	children, err := t.Children(parent)
	prefix = strings.TrimSuffix(t.child(parent, prefix).Name(), sliceSuffix)
	for _, child := range children {
		if uid, isPod := strings.CutPrefix(strings.TrimSuffix(child.Name(), sliceSuffix), prefix); isPod {
			groups[types.UID(strings.ReplaceAll(uid, "_", "-"))] = child
		}
	}
	return err
}

// Children lists the cgroups directly below one. A pod's are its containers and its sandbox.
func (t *Tree) Children(g Group) ([]Group, error) {
	entries, err := os.ReadDir(t.dir(cpu, g))
	var children []Group
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() }) {
		children = append(children, g.join(entry.Name()))
	}
	return children, err
}

// Search looks through the whole tree for containers' cgroups. It does not enter pods' cgroups that the kubelet made.
func (t *Tree) Search(containerIDs []string) (found []Group) {
	pods, _ := t.PodGroups()
	skipped := sets.New(slices.Collect(maps.Values(pods))...)
	for queue := []Group{Root}; len(queue) > 0; queue = queue[1:] {
		if g := queue[0]; slices.ContainsFunc(containerIDs, func(id string) bool { return strings.Contains(g.Name(), id) }) {
			found = append(found, g)
		} else if !skipped.Has(g) && g != t.Pool() {
			children, _ := t.Children(g)
			queue = append(queue, children...)
		}
	}
	return found
}

// Exists reports whether the cgroup is there.
func (t *Tree) Exists(g Group) bool { return exists(t.dir(cpu, g)) }

func (t *Tree) dir(c controller, g Group) string { return t.mounts[c] + string(g) }

func exists(name string) bool {
	_, err := os.Stat(name)
	return !errors.Is(err, fs.ErrNotExist)
}
