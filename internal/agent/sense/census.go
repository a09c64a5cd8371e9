package agent

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	censusEvery = 10 * time.Second
	// The first census has no rates, so the second follows soon.
	secondCensusAfter = time.Second
)

// census measures each online pod, for the forecast.
type census struct {
	gauges

	tenants *tenants
	demand  *demand

	// complete is true once pods have been measured twice, and so have rates.
	complete  bool
	anyPinned bool

	due        time.Time
	residents  map[types.UID]*resident
	node, pods meter
	systemCPU  int64
	boosts     int
}

// resident is the cgroup of a pod that is not reclaimed.
type resident struct {
	cpu      meter
	use      reclaimed.Resources
	measured bool
	// A mean that takes in any of a boost would put its spike into the history.
	boostedLately, useIsBoosted bool
}

// take returns what to tell the forecast, or nil if there is nothing new.
func (c *census) take(now time.Time, sample *lending.Sample, v *view, changed bool) (*lending.Sample, []lending.OnlinePod) {
	changed, c.boosts = changed || len(sample.Boosts) != c.boosts, len(sample.Boosts)
	if !now.Before(c.due) {
		c.complete, c.due = !c.due.IsZero(), now.Add(censusEvery)
		if !c.complete {
			c.due = now.Add(secondCensusAfter)
		}
		c.measure(sample, v)
	} else if !changed {
		return nil, nil
	}
	if !c.complete {
		return nil, nil
	}
	mean := *sample
	mean.SystemUse.CPU = c.systemCPU
	return &mean, c.list(v)
}

func (c *census) measure(sample *lending.Sample, v *view) {
	node, _, _ := c.millicores(cgroup.Root, &c.node)
	pods, _, _ := c.millicores(c.tree.Pods, &c.pods)
	c.systemCPU = max(node-pods, 0)

	groups, err := c.tree.PodGroups()
	if err != nil {
		klog.ErrorS(err, "Cannot list pods' cgroups, so each counts at its request")
	}
	for _, t := range c.tenants.list {
		delete(groups, t.UID)
	}
	requests := map[types.UID]int64{}
	for _, p := range v.pods {
		requests[p.cgroupUID] = p.Requests.CPU
	}
	previous, guaranteed := c.residents, map[cgroup.Group]int64{}
	c.residents, c.anyPinned = make(map[types.UID]*resident, len(groups)), false
	for uid, group := range groups {
		r := previous[uid]
		if r == nil {
			r = &resident{}
		}
		c.residents[uid] = r
		r.useIsBoosted, r.boostedLately = r.boostedLately, false
		r.use.CPU, r.measured, _ = c.millicores(group, &r.cpu)
		if sample.MemoryError == nil {
			memory, err := c.tree.Memory(group)
			r.use.Memory, r.measured = memory.WorkingSet, r.measured && err == nil
		}
		if c.tree.IsGuaranteed(group) {
			pinned := c.pinned(group, requests[uid], sample.Capacity.CPU)
			guaranteed[group], r.use.CPU, c.anyPinned = pinned, max(r.use.CPU, pinned), c.anyPinned || pinned > 0
		}
	}
	c.demand.watch(guaranteed)
}

// pinned returns the CPU that the kubelet's static policy has given a pod's containers for themselves.
// Such a container runs on no more CPUs than it requests; one in the shared pool runs on all the rest.
func (c *census) pinned(pod cgroup.Group, request, capacity int64) int64 {
	if request < 1000 {
		return 0
	}
	containers, _ := c.tree.Children(pod)
	var pinned int64
	for _, container := range containers {
		if cpus, _ := c.tree.CPUs(container); int64(cpus)*1000 <= request && int64(cpus)*1000 < capacity {
			pinned += int64(cpus) * 1000
		}
	}
	return min(pinned, request)
}

// list joins the API server's pods with the cgroups. Either can have one that the other lacks.
func (c *census) list(v *view) []lending.OnlinePod {
	pods := make([]lending.OnlinePod, 0, len(v.pods))
	listed := make(map[types.UID]bool, len(v.pods))
	for _, p := range v.pods {
		r := c.residents[p.cgroupUID]
		if listed[p.cgroupUID] = true; p.isReclaimed {
			continue
		}
		online := lending.OnlinePod{UID: string(p.UID), Workload: p.workload, Requests: p.Requests, NotRunning: true}
		if b := c.demand.boosted[p.cgroupUID]; b != nil {
			online.Boost = b.whole
		}
		if r != nil {
			online.Use, online.NotRunning = r.use, !r.measured || p.object.Status.Phase == corev1.PodPending
			if online.Boost > 0 {
				r.boostedLately, r.useIsBoosted = true, true
			} else if r.useIsBoosted {
				online.Use.CPU, online.NotRunning = 0, true
			}
		}
		pods = append(pods, online)
	}
	for uid, r := range c.residents {
		// A pod that has just been deleted is among these, and must free its share at once if it has really gone.
		switch {
		case listed[uid]:
		case c.tree.FindPod(uid) == "":
			delete(c.residents, uid)
		default:
			pods = append(pods, lending.OnlinePod{UID: "cgroup/" + string(uid), Use: r.use, NotRunning: !r.measured})
		}
	}
	return pods
}
