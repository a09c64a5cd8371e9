package waitline

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"

	"gleaner.dev/gleaner/internal/rules/placement"
)

// examine returns the pods to wake for the room on one node.
func (w *Waker) examine(logger klog.Logger, name string) map[string]*corev1.Pod {
	node, err := w.nodes.Get(name)
	if err != nil {
		w.NodeRemoved(name)
		return nil
	}
	report, residents := w.ledger.Read(name)
	freshSince := w.ledger.FreshSince()
	if report.Closed(freshSince) != placement.Admitted {
		return nil
	}
	nominated := sets.New[types.UID]()
	for _, info := range w.handle.NominatedPodsForNode(name) {
		nominated.Insert(info.GetPod().UID)
		residents = append(residents, placement.TenantOf(info.GetPod()))
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	// Read under the lock, so that a pod cannot slip between its hold and its binding.
	for _, pod := range w.byNode.Get(name) {
		residents = append(residents, placement.TenantOf(pod))
	}
	here, woken := w.room(name), map[string]*corev1.Pod{}
	here.contested = len(here.holders) > 0
	for uid := range nominated {
		if entry := w.byUID[uid]; entry != nil && entry.triedAt < here.grewAt {
			woken[string(uid)] = entry.pod
		}
	}
	for _, holder := range here.holders {
		residents = append(residents, holder.Tenant)
	}
	view := outlook{vacant: w.ledger.Vacant(int(node.Status.Allocatable.Pods().Value())), residents: residents, byFloor: map[int32]*placement.Occupancy{}}
	fits := func(pod Shape) bool {
		occupancy := *view.seenBy(pod)
		here.addClaims(&occupancy, pod)
		return placement.Fit(&pod.Tenant, &report, &occupancy, freshSince).Refusal == placement.Admitted
	}
	eligible := func(entry *waiter) bool {
		return entry.holds == "" && entry.hasNews(here) && !nominated.Has(entry.pod.UID) && Welcome(logger, entry.pod, node)
	}
	for entry := range w.line.fitting(fits, eligible, w.turn) {
		woken[string(entry.pod.UID)], here.contested = entry.pod, true
		w.move(entry, name)
		view.add(entry.Tenant)
	}
	return woken
}

// hasNews reports whether anything of use to the pod has happened on the node since its last attempt.
func (e *waiter) hasNews(node *room) bool {
	return e.triedAt < node.changedAt || e.triedAt < node.grewAt && e.unsuitable.Bit(node.bit) == 0
}

// Welcome applies the pod's tolerations and node affinity. It saves a backlog that is bound to other nodes from being
// tried here, one pod after another.
func Welcome(logger klog.Logger, pod *corev1.Pod, node *corev1.Node) bool {
	const comparisonOperators = true // the API server admits them only if they are on
	if _, repelled := corehelpers.FindMatchingUntoleratedTaint(logger, node.Spec.Taints, pod.Spec.Tolerations,
		helper.DoNotScheduleTaintsFilterFunc(), comparisonOperators); repelled {
		return false
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // a malformed term matches nothing
	return matches
}

// outlook is a node's occupancy without the pods that a waiter could preempt.
type outlook struct {
	vacant    placement.Occupancy
	residents []placement.Tenant
	byFloor   map[int32]*placement.Occupancy // without the reclaimed pods below each priority
}

func (o *outlook) seenBy(pod Shape) *placement.Occupancy {
	floor := int32(math.MinInt32)
	if pod.MayPreempt {
		floor = pod.Tenant.Priority
	}
	if o.byFloor[floor] == nil {
		occupancy := o.vacant
		for _, resident := range o.residents {
			if !resident.Reclaimed() || resident.Priority >= floor {
				occupancy.Add(resident)
			}
		}
		o.byFloor[floor] = &occupancy
	}
	return o.byFloor[floor]
}

func (o *outlook) add(tenant placement.Tenant) {
	o.residents = append(o.residents, tenant)
	clear(o.byFloor)
}
