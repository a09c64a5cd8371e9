package cgroup

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	cpusets "k8s.io/utils/cpuset"
	"k8s.io/utils/ptr"
)

// CPUTime returns the CPU time that a cgroup has used.
func (t *Tree) CPUTime(g Group) (time.Duration, error) {
	if t.Version == 1 {
		nanoseconds, err := t.readInt(cpuacct, g, v1UsageFile)
		return time.Duration(nanoseconds), err
	}
	values, err := t.readKeys(cpu, g, cpuStatFile, "usage_usec")
	if err != nil {
		return 0, err
	}
	return time.Duration(values[0]) * time.Microsecond, nil
}

// ThrottledPeriods counts the periods in which a cgroup has run out of quota.
func (t *Tree) ThrottledPeriods(g Group) (int64, error) {
	values, err := t.readKeys(cpu, g, cpuStatFile, "nr_throttled")
	if err != nil {
		return 0, err
	}
	return values[0], nil
}

// Memory is a cgroup's memory, in bytes.
type Memory struct {
	// WorkingSet is all that is charged but inactive cache, as the kubelet counts it.
	WorkingSet int64
	// ActiveCache is the page cache in the working set. Neither kind of cache includes tmpfs.
	ActiveCache   int64
	InactiveCache int64
	// Refaults counts the pages that it has ever lost from its cache and had to read again.
	Refaults int64
}

// Held is what the kernel cannot reclaim.
func (m Memory) Held() int64 { return m.WorkingSet - m.ActiveCache }

// Charged is all that counts towards a limit.
func (m Memory) Charged() int64 { return m.WorkingSet + m.InactiveCache }

// Cache is all its page cache.
func (m Memory) Cache() int64 { return m.ActiveCache + m.InactiveCache }

// Add returns the sum.
func (m Memory) Add(other Memory) Memory {
	return Memory{m.WorkingSet + other.WorkingSet, m.ActiveCache + other.ActiveCache, m.InactiveCache + other.InactiveCache, m.Refaults + other.Refaults}
}

// Memory returns what is charged to a cgroup.
func (t *Tree) Memory(g Group) (Memory, error) {
	file, prefix := "memory.current", ""
	if t.Version == 1 {
		file, prefix = "memory.usage_in_bytes", "total_"
	}
	charged, err := t.readInt(memory, g, file)
	if err != nil {
		return Memory{}, err
	}
	cache, err := t.readKeys(memory, g, "memory.stat", prefix+"inactive_file", prefix+"active_file", prefix+refaults, prefix+oldRefaults)
	if err != nil {
		return Memory{}, err
	}
	return Memory{WorkingSet: max(charged-cache[0], 0), InactiveCache: cache[0], ActiveCache: cache[1], Refaults: cache[2] + cache[3]}, nil
}

// Linux before 5.9 has the second name.
const refaults, oldRefaults = "workingset_refault_file", "workingset_refault"

// Refaults counts the pages that a cgroup has lost from its cache and had to read again.
func (t *Tree) Refaults(g Group) (int64, error) {
	values, err := t.readKeys(memory, g, "memory.stat", "inactive_file", refaults, oldRefaults)
	if err != nil {
		return 0, err
	}
	return values[1] + values[2], nil
}

// BoundHits counts how often a cgroup, or any below it, has run into its MemoryHigh.
func (t *Tree) BoundHits(g Group) int64 {
	values, err := t.readKeys(memory, g, "memory.events", "high")
	if err != nil {
		return 0
	}
	return values[0]
}

// Machine is the node's memory, in bytes.
type Machine struct {
	Memory // that is in use

	Total, Free int64
}

// NodeMemory reads meminfo, since the root cgroup's files leave out the kernel's own memory.
func (t *Tree) NodeMemory() (Machine, error) {
	proc, err := procfs.NewFS(t.procRoot)
	if err != nil {
		return Machine{}, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return Machine{}, err
	}
	if info.MemTotalBytes == nil || info.MemFreeBytes == nil {
		return Machine{}, fmt.Errorf("%s/meminfo lacks MemTotal or MemFree", t.procRoot)
	}
	bytes := func(field *uint64) int64 { return int64(ptr.Deref(field, 0)) }
	m := Machine{Total: bytes(info.MemTotalBytes), Free: bytes(info.MemFreeBytes)}
	m.ActiveCache, m.InactiveCache = bytes(info.ActiveFileBytes), bytes(info.InactiveFileBytes)
	m.WorkingSet = max(m.Total-m.Free-m.InactiveCache-bytes(info.SReclaimableBytes), 0)
	// What is swapped out is not idle: lending its room would keep it out, and push out more.
	m.WorkingSet += max(bytes(info.SwapTotalBytes)-bytes(info.SwapFreeBytes)-bytes(info.SwapCachedBytes), 0)
	return m, nil
}

// Watermark returns the free memory, in bytes, up to which the kernel reclaims. It is 0 if that cannot be read.
func (t *Tree) Watermark() (bytes int64) {
	proc, err := procfs.NewFS(t.procRoot)
	if err != nil {
		return 0
	}
	zones, _ := proc.Zoneinfo()
	for _, zone := range zones {
		// A low zone also keeps pages back from those who could use a higher one.
		var kept int64
		for _, pages := range zone.Protection {
			kept = max(kept, ptr.Deref(pages, 0))
		}
		bytes += min(ptr.Deref(zone.High, 0)+kept, ptr.Deref(zone.Managed, 0)) * int64(os.Getpagesize())
	}
	return bytes
}

// Pressure names a file of pressure stall information.
type Pressure string

// The kinds of pressure.
const (
	CPUPressure    Pressure = "cpu.pressure"
	MemoryPressure Pressure = "memory.pressure"
	IOPressure     Pressure = "io.pressure"
)

// Stall says how long some of a cgroup's tasks have waited.
type Stall struct {
	Known  bool
	Recent float64 // the share of the last ten seconds, from 0 to 1
	Total  time.Duration
}

// Stall returns a cgroup's pressure. It is zero where the kernel keeps none: under v1, or with PSI off.
func (t *Tree) Stall(g Group, kind Pressure) Stall {
	if t.Version == 1 {
		return Stall{}
	}
	text, _ := t.read(cpu, g, string(kind))
	some, _, _ := strings.Cut(text, "\n")
	stall := Stall{Known: some != ""}
	for field := range strings.FieldsSeq(some) {
		key, text, _ := strings.Cut(field, "=")
		switch value, _ := strconv.ParseFloat(text, 64); key {
		case "avg10":
			stall.Recent = value / 100
		case "total":
			stall.Total = time.Duration(value) * time.Microsecond
		}
	}
	return stall
}

// CPUs returns how many CPUs a cgroup may run on.
func (t *Tree) CPUs(g Group) (int, error) {
	file := "cpuset.cpus.effective"
	if t.Version == 1 {
		file = "cpuset.cpus"
	}
	text, err := t.read(cpuset, g, file)
	if err != nil {
		return 0, err
	}
	set, err := cpusets.Parse(text)
	return set.Size(), err
}
