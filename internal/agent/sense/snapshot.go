// Package sense measures a node. Each reading is a snapshot that nobody changes.
package sense

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Snapshot is a node at one tick.
type Snapshot struct {
	Now    time.Time
	Sample lending.Sample
	// Census is nil unless there is something new for the forecast. Settling is true until the first one.
	Census   *Census
	Settling bool

	// Pooling is whether new containers go into the pool.
	Pooling   bool
	Pool      Pool
	Tenants   []*Tenant
	AnyPinned bool // the kubelet pins cores on this node
}

// Pool is the cgroup that pooled tenants share.
type Pool struct {
	Exists bool
	Use    Usage
	Memory cgroup.Memory
}

// Tenant is a reclaimed pod on this node. It outlives the API's pod for as long as its cgroups do.
type Tenant struct {
	*kube.Pod

	Gone          bool
	MaxLimitRatio float64
	Limits        reclaimed.Resources
	// MemoryLimit is the one in Limits, or an earlier and larger one until the pod fits in that.
	MemoryLimit int64

	// Visited is when its cgroups were last looked at. Levers read their limits back in the same tick.
	Visited time.Time
	// Own is the kubelet's cgroup for the pod, and Pooled its cgroup in the pool. Either is "" while absent.
	Own, Pooled cgroup.Group
	// OwnChildren are its sandbox and any containers outside the pool. Started are those that the runtime has finished setting up.
	OwnChildren, Started, PooledChildren []cgroup.Group
	// InPlace is whether it needs limits of its own, outside the pool.
	InPlace bool

	OwnUse, PooledUse       Usage
	OwnMemory, PooledMemory cgroup.Memory
	// Network is its namespace, once that has been needed. Queued is whether that had a queue of ours when it was last read.
	Network network.Namespace
	Queued  bool
	Traffic lending.Traffic
	// unconfined is the memory of containers that run outside its cgroups, and is above zero if there are any.
	unconfined int64

	// atOwnLimit is whether its quota was its own CPU limit when it was last found throttled.
	atOwnLimit bool

	terminating, inTransit bool
	grace                  time.Duration
}

// Find returns a tenant, or nil.
func (s *Snapshot) Find(uid types.UID) *Tenant {
	if i := slices.IndexFunc(s.Tenants, func(t *Tenant) bool { return t.UID == uid }); i >= 0 {
		return s.Tenants[i]
	}
	return nil
}

// Memory is all of the tenant's.
func (t *Tenant) Memory() cgroup.Memory { return t.OwnMemory.Add(t.PooledMemory) }

// Unconfined reports whether the runtime has put a container of it outside its cgroups.
func (t *Tenant) Unconfined() bool { return t.unconfined > 0 }

// InPool reports whether it has a container in the pool.
func (t *Tenant) InPool() bool { return len(t.PooledChildren) > 0 }

// RunsInOwn reports whether the kubelet's cgroup for it may hold more than a sandbox.
func (t *Tenant) RunsInOwn() bool { return t.Own != "" && (t.InPlace || !t.InPool()) }

// MayJoinPool goes by the label, since that is all that the runtime can see.
func (t *Tenant) MayJoinPool() bool {
	return !t.Gone && t.Object.Labels[v1alpha1.LabelReclaimed] == "true"
}

// InTransit reports whether it is starting or exiting.
func (t *Tenant) InTransit() bool { return t.inTransit }

// noteObject keeps what every tick asks of the pod's object, which is large and so seldom in the processor's cache.
func (t *Tenant) noteObject() {
	grace := cmp.Or(t.Object.DeletionGracePeriodSeconds, t.Object.Spec.TerminationGracePeriodSeconds)
	t.grace = time.Duration(min(ptr.Deref(grace, corev1.DefaultTerminationGracePeriodSeconds), 1<<30)) * time.Second
	t.terminating = t.Gone || t.Object.DeletionTimestamp != nil
	t.inTransit = t.terminating || t.Object.Status.Phase == corev1.PodPending ||
		slices.ContainsFunc(t.Object.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil })
}

func (t *Tenant) sample(pool *Pool) lending.ReclaimedPod {
	p := lending.ReclaimedPod{
		Pod: t.Pod.Pod, Tolerance: t.Tolerance, Terminating: t.terminating, Written: t.Written,
		Throttled:   t.OwnUse.Throttled && !t.atOwnLimit || t.InPool() && pool.Use.Throttled,
		Use:         reclaimed.Resources{CPU: t.OwnUse.Millicores + t.PooledUse.Millicores, Memory: t.Memory().WorkingSet},
		ActiveCache: t.Memory().ActiveCache, MemoryLimit: t.MemoryLimit, Unconfined: t.unconfined,
		Pooled: t.InPool(), InTransit: t.inTransit, Traffic: t.Traffic, Grace: t.grace,
	}
	if t.Gone {
		p.Requests = reclaimed.Resources{}
	}
	return p
}
