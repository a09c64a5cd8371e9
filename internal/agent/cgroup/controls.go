package cgroup

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
)

// Unlimited is the value of a limit that does not bind.
const Unlimited = math.MaxInt64

const (
	// QuotaPeriod is the kubelet's and the kernel's default, in microseconds.
	QuotaPeriod = 100_000
	// The kernel refuses less than 1 ms a period, and systemd keeps whole percents of a core.
	quotaStep = 10
	maxQuota  = 1 << 30
	// A container does not start in less.
	minMemory = 16 << 20
)

// Control is a value of a cgroup that Gleaner sets.
type Control int

// The controls, in the order in which they are restored.
const (
	CPUPeriod  Control = iota // microseconds over which the kernel enforces CPUQuota
	CPUQuota                  // millicores
	MemoryMax                 // bytes
	MemoryHigh                // bytes
	PidsMax
	CPUIdle  // 1 gives the cgroup only the CPU that its siblings leave
	CPUShare // a CPU request to weigh the cgroup by, in millicores
	controlCount
)

// controlFile is how one version of cgroups spells a control.
type controlFile struct {
	controller controller
	name       string
	unlimited  string // the text for no limit
	property   string // the unit property that keeps systemd from wiping it
	// storable returns the nearest value that the file can hold. Nil takes any.
	storable func(int64) int64
}

func controlFiles(version int32) [controlCount]controlFile {
	if version == 1 {
		return [...]controlFile{
			CPUPeriod:  {cpu, "cpu.cfs_period_us", "", periodProperty, nil},
			CPUQuota:   {cpu, "cpu.cfs_quota_us", "-1", quotaProperty, RoundQuota},
			MemoryMax:  {memory, "memory.limit_in_bytes", "-1", "MemoryLimit", RoundMemory},
			MemoryHigh: {memory, "memory.high", "max", "", RoundMemory}, // v1 has none
			PidsMax:    {pids, "pids.max", "max", "TasksMax", nil},
			CPUIdle:    {cpu, "cpu.idle", "", "", nil},
			CPUShare:   {cpu, "cpu.shares", "", "CPUShares", func(millicores int64) int64 { return min(max(millicores, 2), 262144) }},
		}
	}
	return [...]controlFile{
		CPUPeriod:  {cpu, "cpu.max", "", periodProperty, nil},
		CPUQuota:   {cpu, "cpu.max", "max", quotaProperty, RoundQuota},
		MemoryMax:  {memory, "memory.max", "max", "MemoryMax", RoundMemory},
		MemoryHigh: {memory, "memory.high", "max", "", RoundMemory},
		PidsMax:    {pids, "pids.max", "max", "TasksMax", nil},
		CPUIdle:    {cpu, "cpu.idle", "", "CPUWeight", nil},
		CPUShare:   {cpu, "cpu.weight", "", "CPUWeight", func(millicores int64) int64 { return min(max(millicores/10, 1), 10000) }},
	}
}

// RoundQuota returns the nearest quota at or below millicores that the kernel and systemd both keep.
// Zero stays zero, meaning that none is set.
func RoundQuota(millicores int64) int64 {
	return round(millicores, quotaStep, quotaStep, maxQuota)
}

// RoundMemory is RoundQuota for a memory limit.
func RoundMemory(bytes int64) int64 {
	return round(bytes, int64(os.Getpagesize()), minMemory, 1<<62)
}

func round(value, step, least, most int64) int64 {
	switch {
	case value == 0:
		return 0
	case value >= most:
		return Unlimited
	default:
		return max(value-value%step, least)
	}
}

// Value reads a control, but for CPUPeriod and CPUShare.
func (t *Tree) Value(g Group, c Control) (int64, error) {
	text, err := t.text(g, c)
	if err != nil {
		return 0, err
	}
	return t.parse(g, c, text)
}

func (t *Tree) text(g Group, c Control) (string, error) {
	return t.read(t.files[c].controller, g, t.files[c].name)
}

func (t *Tree) setText(g Group, c Control, text string) error {
	return t.write(t.files[c].controller, g, t.files[c].name, text)
}

func (t *Tree) parse(g Group, c Control, text string) (int64, error) {
	number, _, _ := strings.Cut(text, " ")
	value, err := parseLimit(number)
	if err != nil {
		return 0, fmt.Errorf("%s/%s: %w", t.dir(t.files[c].controller, g), t.files[c].name, err)
	}
	if c != CPUQuota || value == Unlimited {
		return value, nil
	}
	return value * 1000 / t.period(g, text), nil
}

// format returns the text that replaces a control's present one. A quota keeps its period.
func (t *Tree) format(g Group, c Control, value int64, present string) string {
	switch {
	case c == CPUQuota:
		return t.formatQuota(value, t.period(g, present))
	case value == Unlimited:
		return t.files[c].unlimited
	default:
		return strconv.FormatInt(value, 10)
	}
}

// unset returns a control's value and text on a cgroup that asks for nothing.
func (t *Tree) unset(c Control) (int64, string) {
	switch c {
	case CPUIdle:
		return 0, "0"
	case CPUShare:
		least := t.files[c].storable(1)
		return least, strconv.FormatInt(least, 10)
	case CPUQuota:
		return Unlimited, t.formatQuota(Unlimited, QuotaPeriod)
	default:
		return Unlimited, t.files[c].unlimited
	}
}

func (t *Tree) formatQuota(millicores, period int64) string {
	text := t.files[CPUQuota].unlimited
	if millicores != Unlimited {
		text = fmt.Sprint(max(millicores*period/1000, 1000))
	}
	if t.Version == 1 {
		return text
	}
	return fmt.Sprint(text, " ", period)
}

// period is in the quota's own text under v2, and beside it under v1.
func (t *Tree) period(g Group, text string) int64 {
	if t.Version == 1 {
		text, _ = t.text(g, CPUPeriod)
	}
	return periodIn(text)
}

func periodIn(text string) int64 {
	if period, err := strconv.ParseInt(text[strings.LastIndex(text, " ")+1:], 10, 64); err == nil && period > 0 {
		return period
	}
	return QuotaPeriod
}

// propertyValue is a control's value as systemd takes it.
func propertyValue(c Control, value int64) uint64 {
	switch {
	case value == Unlimited || c == CPUPeriod && value == QuotaPeriod:
		return math.MaxUint64 // unset
	case c == CPUQuota:
		return uint64(value) * 1000
	case c == CPUIdle:
		return idleWeight
	default:
		return uint64(value)
	}
}
