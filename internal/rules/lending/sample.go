// Package lending has what a node's decisions start from: a Sample of the node, and its Policy. The packages below it
// make the decisions, and decide puts those together. None of them does I/O or reads a clock.
package lending

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Sample is a node at one moment.
type Sample struct {
	Capacity    reclaimed.Resources
	Allocatable reclaimed.Resources
	// Kubelet is where the kubelet begins to evict.
	Kubelet KubeletThreshold

	// SystemUse is what runs outside pods, and OnlinePodsUse what online pods use. Memory is the working set.
	SystemUse     reclaimed.Resources
	OnlinePodsUse reclaimed.Resources
	// PinnedCPU is what online pods do not use of the cores that the kubelet keeps for them alone.
	PinnedCPU int64
	// Boosts are the online pods with a startup boost.
	Boosts []Boost
	// OnlineCache is online pods' inactive page cache, in bytes, and SystemCache the system's.
	OnlineCache, SystemCache int64
	// OnlineActiveCache and SystemActiveCache are the page cache in their working sets.
	OnlineActiveCache, SystemActiveCache int64
	// LeftoverCache is the active page cache of reclaimed pods that have gone.
	LeftoverCache int64
	PageCache     PageCache
	// MemoryStall and IOStall are the shares of recent time, from 0 to 1, in which the worst-off online pods were stalled.
	MemoryStall, IOStall float64
	Stalls               Stalls
	Disks                DiskReading
	// DiskError and CacheError say why the node cannot protect its disks, or its page cache.
	DiskError, CacheError error

	Uplink Uplink

	// AllPooled is whether every reclaimed pod is in the pool, and so has the lowest priority that there is.
	AllPooled    bool
	Reclaimed    []ReclaimedPod
	SpareMembers reclaimed.SpareMembers

	// CPUError and MemoryError say why a resource could not be measured; its figures are then void.
	CPUError, MemoryError error
	// EnforceError says why the last limits are not in force.
	EnforceError error
}

// Boost is one pod's startup boost, in millicores.
type Boost struct {
	Whole int64 // the CPU that it is entitled to
	Use   int64 // the part of OnlinePodsUse that is this pod's
}

// OnlinePod is one online pod, as the forecast sees it.
type OnlinePod struct {
	UID      string
	Workload string
	Requests reclaimed.Resources
	Use      reclaimed.Resources // CPU is the mean since the last observation
	Boost    int64               // the whole boosted CPU while it lasts, else 0
	// NotRunning marks a pod whose use says nothing of its needs. It counts at its request and leaves no history.
	NotRunning bool
}

// ReclaimedPod is one reclaimed pod that has not finished.
type ReclaimedPod struct {
	reclaimed.Pod

	Tolerance reclaimed.Rate
	Use       reclaimed.Resources
	// ActiveCache is the part of Use.Memory that the kernel could reclaim.
	ActiveCache int64
	// MemoryLimit is the most that it may hold, or 0 if it has no limit.
	MemoryLimit int64
	// Unconfined is what it holds in containers that the runtime has put outside its cgroups. That counts as
	// the system's use, no limit covers it, and only an eviction frees it.
	Unconfined int64
	// Throttled is whether the budget holds it back. Its own limit does not count.
	Throttled bool
	// Written is what it requests, if it is lent by what its workload uses.
	Written     reclaimed.Resources
	Terminating bool
	Pooled      bool
	InTransit   bool // it is starting or exiting
	// Traffic is what it has sent and received lately. It is zero for a pod that cannot be shaped.
	Traffic Traffic
	// Grace is the pod's termination grace period, or that of its deletion once it is Terminating.
	Grace time.Duration
}

// Held is the memory that only the pod's end would free.
func (p *ReclaimedPod) Held() int64 {
	return reclaimed.Sum(max(p.Use.Memory-p.ActiveCache, 0), p.Unconfined)
}

// System counts what the kubelet reserves as used.
func System(use, capacity, allocatable reclaimed.Resources) reclaimed.Resources {
	reserved := capacity.Sub(allocatable)
	return reclaimed.Resources{CPU: max(use.CPU, reserved.CPU), Memory: max(use.Memory, reserved.Memory)}
}

// Totals are a sample's sums.
type Totals struct {
	System, Online    reclaimed.Resources
	Boosted           int64 // the part of Online.CPU that is there for boosts
	Requests, Use     reclaimed.Resources
	HeldMemory        int64
	AnyPodIsThrottled bool
	AnyPodIsSized     bool
	UnusedCPU         int64 // of what is lent to the pods that are not
}

// Totals sums up the sample.
func (s *Sample) Totals() Totals {
	t := Totals{System: System(s.SystemUse, s.Capacity, s.Allocatable)}
	t.Online = t.System.Add(s.OnlinePodsUse).Add(reclaimed.Resources{CPU: s.PinnedCPU})
	var unused int64
	for _, boost := range s.Boosts {
		unused, t.Boosted = reclaimed.Sum(unused, max(boost.Whole-boost.Use, 0)), reclaimed.Sum(t.Boosted, boost.Use)
	}
	// Any pod can ask for any boost, so what they do not use takes at most half of the idle CPU. What they do use counts in full.
	unused = min(unused, max(s.Capacity.CPU-t.Online.CPU, 0)/2)
	t.Online.CPU, t.Boosted = reclaimed.Sum(t.Online.CPU, unused), reclaimed.Sum(t.Boosted, unused)
	for i := range s.Reclaimed {
		pod := &s.Reclaimed[i]
		t.Requests, t.Use = t.Requests.Add(pod.Requests), t.Use.Add(pod.Use)
		t.HeldMemory = reclaimed.Sum(t.HeldMemory, pod.Held()-pod.Unconfined)
		t.AnyPodIsThrottled = t.AnyPodIsThrottled || pod.Throttled
		if pod.Requests.CPU < pod.Written.CPU {
			t.AnyPodIsSized = true
		} else {
			t.UnusedCPU = reclaimed.Sum(t.UnusedCPU, max(pod.Requests.CPU-pod.Use.CPU, 0))
		}
	}
	return t
}

// UnmetCPU is what a cgroup lays claim to and does not use: its pinned cores, or else what it lost in the share of
// the time in which some of its tasks waited.
func UnmetCPU(use, pinned int64, waiting float64) int64 {
	const ordinaryWaiting = 0.1
	if pinned > 0 || waiting <= ordinaryWaiting {
		return max(pinned-use, 0)
	}
	// Tasks also wait for each other, so the claim is never more than the use again.
	return reclaimed.Scale(use, min(waiting, 0.5)/(1-min(waiting, 0.5)))
}

// Within returns a Node's capacity and allocatable of one resource, given what the machine really has, or 0 if that
// is not known. An overcommit webhook multiplies either figure or both, and nobody can lend what it adds.
func Within(machine, capacity, allocatable int64) (int64, int64) {
	if machine > 0 && machine < capacity {
		if allocatable > machine {
			allocatable = reclaimed.Scale(allocatable, float64(machine)/float64(capacity))
		}
		capacity = machine
	}
	return capacity, min(allocatable, capacity)
}

// StallEvery is how often online pods' stalls are to be read.
const StallEvery = 400 * time.Millisecond

// Stalls are what online pods suffered over the last StallEvery.
type Stalls struct {
	At time.Time
	// CPU is the millicores that they wanted and had to wait for, and ReclaimedCPU what reclaimed pods used meanwhile.
	CPU, ReclaimedCPU int64
	// IO adds up the shares of the time in which each waited for a disk.
	IO float64
	// Refaults is the pages a second that they lost from their cache and had to read again.
	Refaults float64
}

// PageCache is what the bound on reclaimed pods' page cache follows from, in bytes. It is never changed.
type PageCache struct {
	// Free is the memory that holds nothing, and Watermark how much of it the kernel keeps so by reclaiming.
	Free, Watermark int64
	// Reclaimed is all the cache of reclaimed pods, including those that have gone.
	Reclaimed int64
	// Holders are the pool and the pods outside it, but only those that have just been measured.
	Holders []Holder
}

// Holder is the memory of one cgroup.
type Holder struct {
	UID types.UID
	// Fixed is what the kernel cannot take back, and Cache the rest.
	Fixed, Cache int64
	// Reread is all that it has ever lost from its cache and read again.
	Reread int64
	// Pods and Requests are those of the pods in it.
	Pods     int
	Requests int64
}

// KubeletThreshold is where the kubelet begins to evict for memory, in bytes. Zero says nothing.
type KubeletThreshold struct {
	// Available is the least memory that it lets the node have available.
	Available int64
	// PodsUse is the most that it lets all pods use together.
	PodsUse int64
}
