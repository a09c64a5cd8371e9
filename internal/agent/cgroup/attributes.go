package cgroup

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// originalsAttribute is the extended attribute in which a cgroup carries its own originals. It takes no room on a disk,
// and lasts exactly as long as the limits that it undoes. Cgroups take such attributes from Linux 5.7.
const originalsAttribute = "user.gleaner.originals"

func (t *Tree) keepsAttributes() bool {
	_, err := unix.Getxattr(t.dir(cpu, t.Pods), originalsAttribute, nil)
	return !errors.Is(err, unix.EOPNOTSUPP)
}

// readOriginals returns the text of each file, or nothing if the cgroup has no sound attribute.
func (t *Tree) readOriginals(g Group) (originals map[string]string) {
	var buffer [4096]byte
	size, err := unix.Getxattr(t.dir(cpu, g), originalsAttribute, buffer[:])
	if err != nil || json.Unmarshal(buffer[:size], &originals) != nil {
		return nil
	}
	return originals
}

// writeOriginals drops errors, since the undo file has the other copy.
func (t *Tree) writeOriginals(g Group, originals map[string]string) {
	if len(originals) == 0 {
		_ = unix.Removexattr(t.dir(cpu, g), originalsAttribute)
	} else if encoded, err := json.Marshal(originals); err == nil {
		_ = unix.Setxattr(t.dir(cpu, g), originalsAttribute, encoded, 0)
	}
}

// belowPods lists every cgroup that Gleaner could have written to: the pool, each pod's, and each container's.
func (t *Tree) belowPods() []Group {
	own, _ := t.PodGroups()
	pooled, _ := t.PooledPods()
	groups := []Group{t.Pool()}
	for _, pod := range slices.AppendSeq(slices.Collect(maps.Values(own)), maps.Values(pooled)) {
		containers, _ := t.Children(pod)
		groups = append(append(groups, pod), containers...)
	}
	return groups
}
