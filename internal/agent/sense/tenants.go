package sense

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// A tick reads totals, and visits only this many pods. That keeps its cost flat however full the node is.
	visitsPerTick = 4
	// Until that bound is reached, each pod is visited once in this many ticks.
	ticksPerLap = 20
	// A sandbox that only holds the pod's namespaces takes under 1 MiB, and gVisor's about 30.
	largestPlainSandbox = 8 << 20
)

// tracked is a tenant as it is now, with what it takes to measure it.
type tracked struct {
	Tenant

	published  *Tenant // the copy that snapshots share; nil after a change
	due        bool    // for a visit
	passedOver bool

	ownCPU            meter // over one tick
	ownUse, pooledUse usageMeter
	firstSeen         map[cgroup.Group]time.Time // when each of OwnChildren appeared
	flow              flow
	strays            strays
}

// idle reports whether it runs outside the pool, and used next to no CPU when that was last read.
func (t *tracked) idle() bool { return t.ownCPU.known && t.ownCPU.milli < 5 }

func (t *tracked) publish() *Tenant {
	if t.published == nil {
		t.published = new(t.Tenant)
	}
	return t.published
}

// Revisit has the next reading look at a tenant whose cgroups are about to change.
func (s *Sensor) Revisit(uid types.UID) {
	for _, t := range s.tenants {
		t.due = t.due || t.UID == uid
	}
}

// follow takes the API server's pods and the policy.
func (s *Sensor) follow(v *kube.View) {
	ratio := v.Policy.Settings.MemoryHeadroom.MaxLimitRatio.Float()
	known := make(map[types.UID]*tracked, len(s.tenants))
	for _, t := range s.tenants {
		known[t.UID], t.Gone, t.published = t, v.Pods[t.UID] == nil, nil
	}
	for uid, p := range v.Pods {
		if !p.Reclaimed {
			continue
		}
		t := known[uid]
		if t == nil {
			t = &tracked{Tenant: Tenant{MemoryLimit: v.Checkpoint.Tenants[uid].MemoryLimit}}
			s.tenants = append(s.tenants, t)
		}
		if t.Pod != p || t.MaxLimitRatio != ratio {
			t.Pod, t.MaxLimitRatio, t.Limits, t.due = p, ratio, p.Original.PodLimits(p.Object, ratio), true
		}
	}
	for _, t := range s.tenants {
		t.noteObject()
	}
}

// visit looks at a few tenants in turn, and at once at those that have changed or are starting.
func (s *Sensor) visit(snapshot *Snapshot) {
	visits := len(s.tenants)
	if visits > visitsPerTick {
		visits, s.owed = min((s.owed+visits)/ticksPerLap, visitsPerTick), (s.owed+visits)%ticksPerLap
	}
	for range visits {
		s.next = (s.next + 1) % len(s.tenants)
		// On a crowded node, one that is idle, or under the pool's limits, misses every second lap.
		t := s.tenants[s.next]
		t.passedOver = !t.passedOver && len(s.tenants) > visitsPerTick*ticksPerLap && (t.InPool() && !t.InPlace || t.idle())
		t.due = t.due || !t.passedOver
	}
	for _, t := range s.tenants {
		// Until its limits are on, a pod outside the pool has none.
		if !t.due && (t.Own != "" || s.tree.FindPod(t.UID) == "") {
			continue
		}
		t.Visited, t.published = snapshot.Now, nil
		t.locate(s.tree, snapshot.Pool.Exists)
		s.readTenantMemory(t)
		t.InPlace, t.Started = t.Own != "" && t.outsidePool(snapshot.Pooling), nil
		if t.InPlace {
			t.Started = t.startedChildren(snapshot.Now)
		}
		t.OwnUse, t.PooledUse = Usage{}, s.usage(t.Pooled, &t.pooledUse)
		if t.RunsInOwn() { // a sandbox alone is not worth a read
			t.OwnUse = s.usage(t.Own, &t.ownUse)
		}
		if t.OwnUse.Throttled {
			quota, err := s.tree.Value(t.Own, cgroup.CPUQuota)
			t.atOwnLimit = err == nil && t.Limits.CPU != reclaimed.Saturated && quota >= cgroup.RoundQuota(t.Limits.CPU)
		}
		t.unconfined = s.unconfined(t, snapshot.Now)
		// A lower maxLimitRatio reaches a pod only once it fits.
		if t.MemoryLimit == 0 || t.Memory().Held() < t.Limits.Memory {
			t.MemoryLimit = t.Limits.Memory
		}
		// Its first container waits for its place in the pool.
		t.due = snapshot.Pooling && t.MayJoinPool() && t.Pooled == ""
	}
	s.tenants = slices.DeleteFunc(s.tenants, func(t *tracked) bool { return t.Gone && t.Own == "" && !t.InPool() })
}

// readTenantMemory drops errors: what cannot be read counts as online.
func (s *Sensor) readTenantMemory(t *tracked) {
	t.published = nil
	_, _ = s.memory(t.Own, &t.OwnMemory)
	_, _ = s.memory(t.Pooled, &t.PooledMemory)
}

// locate finds the tenant's cgroups as they are now.
func (t *tracked) locate(tree *cgroup.Tree, poolExists bool) {
	var err error
	if t.Own == "" {
		t.Own = tree.FindPod(t.UID)
	}
	if t.Own != "" {
		if t.OwnChildren, err = tree.Children(t.Own); cgroup.IsGone(err) {
			t.Own = ""
		}
	}
	t.Pooled, t.PooledChildren = "", nil
	if poolExists {
		pooled := tree.PooledPod(t.UID)
		if t.PooledChildren, err = tree.Children(pooled); err == nil {
			t.Pooled = pooled
		}
	}
}

// outsidePool reports whether the pod has, or may soon have, a container in the kubelet's cgroup.
func (t *tracked) outsidePool(pooling bool) bool {
	ids := t.ContainerIDs()
	if slices.ContainsFunc(ids, func(id string) bool { return holds(t.OwnChildren, id) }) {
		return true
	}
	// The kubelet reports a container a little after it starts. CRI-O's monitors stay beside the sandbox.
	if others := slices.DeleteFunc(slices.Clone(t.OwnChildren), func(g cgroup.Group) bool { return strings.Contains(g.Name(), "conmon") }); len(others) > 1 {
		return true
	}
	// A sandboxed runtime runs the containers inside the sandbox. If it is the node's default, only the sandbox's size shows that.
	if len(ids) > 0 && t.OwnMemory.Held() > largestPlainSandbox {
		return true
	}
	return !t.InPool() && (!pooling || !t.MayJoinPool() || len(ids) > 0 && t.Object.Spec.RuntimeClassName != nil)
}

func holds(groups []cgroup.Group, containerID string) bool {
	return slices.ContainsFunc(groups, func(g cgroup.Group) bool { return strings.Contains(g.Name(), containerID) })
}

// startedChildren leaves out the cgroups that the runtime may still be setting up. It makes a cgroup first
// and writes its weight later, and fails the container if the cgroup has turned idle in between.
func (t *tracked) startedChildren(now time.Time) []cgroup.Group {
	// The kubelet's word does not come while the API server is away.
	const surelyStarted = 5 * time.Second
	ids, previous := t.ContainerIDs(), t.firstSeen
	t.firstSeen = make(map[cgroup.Group]time.Time, len(t.OwnChildren))
	return slices.DeleteFunc(slices.Clone(t.OwnChildren), func(g cgroup.Group) bool {
		t.firstSeen[g] = cmp.Or(previous[g], now)
		running := slices.ContainsFunc(ids, func(id string) bool { return holds([]cgroup.Group{g}, id) })
		return !running && (t.InTransit() || now.Sub(t.firstSeen[g]) < surelyStarted)
	})
}
