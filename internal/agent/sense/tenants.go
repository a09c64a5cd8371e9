package agent

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// tenant is a reclaimed pod on this node. It outlives the API's pod for as long as its cgroups do.
type tenant struct {
	*pod

	gone          bool
	tolerance     reclaimed.Rate
	original      reclaimed.Original
	maxLimitRatio float64
	limits        reclaimed.Resources
	complained    bool

	// own is the kubelet's cgroup for the pod, and pooled its cgroup in the pool. Either is "" while absent.
	own, pooled cgroup.Group
	// ownChildren are its sandbox and any containers outside the pool.
	ownChildren, pooledChildren []cgroup.Group
	// due asks for its limits to be read back in this tick.
	due     bool
	visited time.Time
	err     error // of the last time that they were

	inPlace   bool  // it has limits of its own, outside the pool
	quota     int64 // its share of the budget then
	period    time.Duration
	ownCPU    meter // over one tick
	ownUse    usage
	pooledUse usage
	// memory is all of it, and pooledMemory the part in the pool.
	memory, pooledMemory cgroup.Memory
	memoryLimit          int64
	// firstSeen holds when each of ownChildren appeared.
	firstSeen map[cgroup.Group]time.Time
}

// tenants holds the node's reclaimed pods, and the pool that they share.
type tenants struct {
	list []*tenant

	poolExists bool
	poolUse    usage
}

func (ts *tenants) find(uid types.UID) *tenant {
	if i := slices.IndexFunc(ts.list, func(t *tenant) bool { return t.UID == uid }); i >= 0 {
		return ts.list[i]
	}
	return nil
}

// sync follows the API server's pods and the policy.
func (ts *tenants) sync(v *view, out *outbox) {
	ratio := v.policy.Settings.MemoryHeadroom.MaxLimitRatio.Float()
	known := make(map[types.UID]*tenant, len(ts.list))
	for _, t := range ts.list {
		known[t.UID], t.gone = t, v.pods[t.UID] == nil
	}
	for uid, p := range v.pods {
		if !p.isReclaimed {
			continue
		}
		t := known[uid]
		if t == nil {
			t = &tenant{}
			ts.list = append(ts.list, t)
		}
		if t.pod == p && t.maxLimitRatio == ratio {
			continue
		}
		if err := t.read(p, ratio); err != nil && !t.complained {
			t.complained = true
			out.event(p.Pod, v1alpha1.EventInvalidAnnotation, err.Error()+"; the agent applies the policy's caps alone")
		}
	}
}

func (t *tenant) read(p *pod, maxLimitRatio float64) error {
	var toleranceErr, originalErr error
	t.pod, t.maxLimitRatio, t.visited = p, maxLimitRatio, time.Time{}
	t.tolerance, toleranceErr = reclaimed.Tolerance(p.object)
	t.original, originalErr = reclaimed.OriginalResources(p.object)
	t.limits = t.original.PodLimits(p.object, maxLimitRatio)
	return errors.Join(toleranceErr, originalErr)
}

// locate finds the tenant's cgroups as they are now.
func (t *tenant) locate(tree *cgroup.Tree, poolExists bool) {
	var err error
	if t.own == "" {
		t.own = tree.FindPod(t.UID)
	}
	if t.own != "" {
		if t.ownChildren, err = tree.Children(t.own); cgroup.IsGone(err) {
			t.own = ""
		}
	}
	t.pooled, t.pooledChildren = "", nil
	if poolExists {
		if t.pooledChildren, err = tree.Children(tree.PooledPod(t.UID)); err == nil {
			t.pooled = tree.PooledPod(t.UID)
		}
	}
}

// mayJoinPool goes by the label, since that is all that the runtime can see.
func (t *tenant) mayJoinPool() bool {
	return !t.gone && t.object.Labels[v1alpha1.LabelReclaimed] == "true"
}

// outsidePool reports whether the pod has, or may soon have, a container in the kubelet's cgroup.
func (t *tenant) outsidePool(pooling bool) bool {
	ids := t.containerIDs()
	if slices.ContainsFunc(ids, func(id string) bool { return holds(t.ownChildren, id) }) {
		return true
	}
	// The kubelet reports a container a little after it starts. CRI-O's monitors stay beside the sandbox.
	if others := slices.DeleteFunc(slices.Clone(t.ownChildren), func(g cgroup.Group) bool { return strings.Contains(g.Name(), "conmon") }); len(others) > 1 {
		return true
	}
	// A sandboxed runtime's containers have no cgroups of their own.
	return len(t.pooledChildren) == 0 && (!pooling || !t.mayJoinPool() || len(ids) > 0 && t.object.Spec.RuntimeClassName != nil)
}

func holds(groups []cgroup.Group, containerID string) bool {
	return slices.ContainsFunc(groups, func(g cgroup.Group) bool { return strings.Contains(g.Name(), containerID) })
}

func (t *tenant) terminating() bool { return t.gone || t.object.DeletionTimestamp != nil }

func (t *tenant) inTransit() bool {
	return t.terminating() || t.object.Status.Phase == corev1.PodPending ||
		slices.ContainsFunc(t.object.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil })
}

// startedChildren leaves out the cgroups that the runtime may still be setting up. It makes a cgroup first
// and writes its weight later, and fails the container if the cgroup has turned idle in between.
func (t *tenant) startedChildren(now time.Time) []cgroup.Group {
	// The kubelet's word does not come while the API server is away.
	const surelyStarted = 5 * time.Second
	ids, previous := t.containerIDs(), t.firstSeen
	t.firstSeen = make(map[cgroup.Group]time.Time, len(t.ownChildren))
	return slices.DeleteFunc(slices.Clone(t.ownChildren), func(g cgroup.Group) bool {
		t.firstSeen[g] = cmp.Or(previous[g], now)
		running := slices.ContainsFunc(ids, func(id string) bool { return holds([]cgroup.Group{g}, id) })
		return !running && (t.inTransit() || now.Sub(t.firstSeen[g]) < surelyStarted)
	})
}

// nextMemoryLimit never cuts into what the pod holds, as after a pause or a lower maxLimitRatio:
// the kernel would kill it on the spot.
func (t *tenant) nextMemoryLimit() int64 {
	if held := t.memory.WorkingSet - t.memory.ActiveCache; held < t.limits.Memory {
		t.memoryLimit = t.limits.Memory
	} else if t.memoryLimit == 0 {
		t.memoryLimit = held + held/10
	}
	return t.memoryLimit
}

func (t *tenant) throttled(pool *usage) bool {
	return t.ownUse.throttled || len(t.pooledChildren) > 0 && pool.throttled
}

func (t *tenant) sample(pool *usage) lending.ReclaimedPod {
	grace := cmp.Or(t.object.DeletionGracePeriodSeconds, t.object.Spec.TerminationGracePeriodSeconds)
	p := lending.ReclaimedPod{
		Pod: t.Pod, Tolerance: t.tolerance, Terminating: t.terminating(), Throttled: t.throttled(pool),
		Use:         reclaimed.Resources{CPU: t.ownUse.millicores + t.pooledUse.millicores, Memory: t.memory.WorkingSet},
		ActiveCache: t.memory.ActiveCache,
		Grace:       time.Duration(min(ptr.Deref(grace, corev1.DefaultTerminationGracePeriodSeconds), 1<<30)) * time.Second,
	}
	if t.gone {
		p.Requests = reclaimed.Resources{}
	}
	return p
}
