package sense

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	censusEvery = 10 * time.Second
	// The first census has no rates, so the second follows soon.
	secondCensusAfter = time.Second
)

// Census is the complete set of online pods, for the forecast.
type Census struct {
	Sample lending.Sample // with the system's mean use
	Pods   []lending.OnlinePod
	// Stalls is nil if only the set of pods has changed.
	Stalls ServiceStalls
}

// census measures each online pod, for the forecast.
type census struct {
	*gauges

	demand *demand

	// complete is true once pods have been measured twice, and so have rates.
	complete  bool
	anyPinned bool

	due       time.Time
	residents map[types.UID]*resident
	systemUse int64 // millicores
	boosts    int
}

// resident is the cgroup of a pod that is not reclaimed.
type resident struct {
	cpu        meter
	stalls     stallMeters
	memory     cgroup.Memory
	use        reclaimed.Resources
	measured   bool
	earlierCPU int64 // its use in the census before
	// A mean that takes in any of a boost would put its spike into the history.
	boostedLately, useIsBoosted bool
}

// take returns what to tell the forecast, or nil if there is nothing new.
func (c *census) take(snapshot *Snapshot, v *kube.View, changed bool) *Census {
	now, sample := snapshot.Now, &snapshot.Sample
	changed, c.boosts = changed || len(sample.Boosts) != c.boosts, len(sample.Boosts)
	var stalls ServiceStalls
	if !now.Before(c.due) {
		c.complete, c.due = !c.due.IsZero(), now.Add(censusEvery)
		if !c.complete {
			c.due = now.Add(secondCensusAfter)
		}
		c.measure(snapshot, v)
		stalls = c.serviceStalls(v)
	} else if !changed {
		return nil
	}
	// From a checkpoint alone the online pods are not known, and their history must not suffer for it.
	if !c.complete || !v.Synced {
		return nil
	}
	averaged := *sample
	averaged.SystemUse.CPU = c.systemUse
	return &Census{Sample: averaged, Pods: c.list(v), Stalls: stalls}
}

func (c *census) measure(snapshot *Snapshot, v *kube.View) {
	sample := &snapshot.Sample
	c.systemUse = c.systemCPU.take()

	groups, err := c.tree.PodGroups()
	if err != nil {
		klog.ErrorS(err, "Cannot list pods' cgroups, so each counts at its request")
	}
	for _, t := range snapshot.Tenants {
		delete(groups, t.UID)
	}
	requests := map[types.UID]int64{}
	for _, p := range v.Pods {
		requests[p.CgroupUID] = p.Requests.CPU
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
		r.earlierCPU = r.cpu.milli
		r.use.CPU, r.measured, _ = c.millicores(group, &r.cpu)
		c.readPressures(group, &r.stalls)
		if sample.MemoryError == nil {
			memory, err := c.memory(group, &r.memory)
			r.use.Memory, r.measured = memory.WorkingSet, r.measured && err == nil
		}
	}
	c.dropJump(c.onlineCPU.take())
	for uid, group := range groups {
		if r := c.residents[uid]; c.tree.IsGuaranteed(group) {
			pinned := c.pinned(group, requests[uid], sample.Capacity.CPU)
			guaranteed[group], r.use.CPU, c.anyPinned = pinned, max(r.use.CPU, pinned), c.anyPinned || pinned > 0
		}
	}
	c.demand.guaranteed.set(guaranteed)
}

// dropJump finds a pod whose counter has jumped: the pods then add up to more than they used together.
func (c *census) dropJump(together int64) {
	// The pods' counters are not read at the same moment as the total.
	const slack = 250
	var sum int64
	var steepest *resident
	for _, r := range c.residents {
		sum += r.use.CPU
		if steepest == nil || r.use.CPU-r.earlierCPU > steepest.use.CPU-steepest.earlierCPU {
			steepest = r
		}
	}
	if excess := sum - together; excess > slack+together/10 && steepest.use.CPU > steepest.earlierCPU {
		steepest.use.CPU = max(steepest.use.CPU-excess, steepest.earlierCPU)
		steepest.cpu.milli = steepest.use.CPU
	}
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
func (c *census) list(v *kube.View) []lending.OnlinePod {
	pods := make([]lending.OnlinePod, 0, len(v.Pods))
	listed := make(map[types.UID]bool, len(v.Pods))
	for _, p := range v.Pods {
		r := c.residents[p.CgroupUID]
		if listed[p.CgroupUID] = true; p.Reclaimed {
			continue
		}
		online := lending.OnlinePod{UID: string(p.UID), Workload: p.Workload, Requests: p.Requests, NotRunning: true}
		if b := c.demand.boosted[p.CgroupUID]; b != nil {
			online.Boost = b.whole
		}
		if r != nil {
			online.Use, online.NotRunning = r.use, !r.measured || p.Object.Status.Phase == corev1.PodPending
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
