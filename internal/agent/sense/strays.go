package sense

import (
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup"
)

// The kubelet reports a container's exit a little after its cgroup has gone.
const missingFor = 2 * time.Second

// strays are a tenant's running containers that are not in its cgroups, as when the runtime and the kubelet
// use different drivers. They are only ever read: a pod's status could name anybody's container.
type strays struct {
	ids      []string
	since    time.Time
	searched bool
	found    []cgroup.Group
}

// unconfined returns what a tenant's strays hold, or its request if that cannot be read. It is 0 if there are none.
func (s *Sensor) unconfined(t *tracked, now time.Time) int64 {
	ids := slices.DeleteFunc(t.ContainerIDs(), func(id string) bool { return holds(t.OwnChildren, id) || holds(t.PooledChildren, id) })
	if !slices.Equal(ids, t.strays.ids) {
		t.strays = strays{ids: ids, since: now}
	}
	if len(ids) == 0 || t.Gone || now.Sub(t.strays.since) < missingFor {
		return 0
	}
	if !t.strays.searched {
		t.strays.searched, t.strays.found = true, s.tree.Search(ids)
	}
	// A sandboxed runtime's containers have no cgroups of their own, but then the pod's is in use.
	if t.strays.found = slices.DeleteFunc(t.strays.found, func(g cgroup.Group) bool { return !s.tree.Exists(g) }); len(t.strays.found) == 0 {
		if t.Own == "" || len(t.OwnChildren) > 0 || t.InPool() {
			return 0
		}
		if used, _ := s.tree.CPUTime(t.Own); used > 0 {
			return 0
		}
	}
	var held int64
	for _, group := range t.strays.found {
		memory, _ := s.memory(group, &cgroup.Memory{})
		held += memory.Held()
	}
	if held == 0 {
		return max(t.Requests.Memory, 1)
	}
	return held
}
