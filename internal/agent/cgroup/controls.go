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

// knob is one control file, with the unit property that keeps systemd from wiping it.
type knob struct {
	controller controller
	file       string
	property   string
}

type knobs struct{ quota, period, memory, weight, idle, pids knob }

func (t *Tree) knobs() knobs {
	if t.Version == 1 {
		return knobs{
			quota:  knob{cpu, "cpu.cfs_quota_us", quotaProperty},
			period: knob{cpu, "cpu.cfs_period_us", periodProperty},
			memory: knob{memory, "memory.limit_in_bytes", "MemoryLimit"},
			weight: knob{cpu, "cpu.shares", "CPUShares"},
			idle:   knob{cpu, "cpu.idle", ""},
			pids:   knob{pids, "pids.max", "TasksMax"},
		}
	}
	return knobs{
		quota:  knob{cpu, "cpu.max", quotaProperty},
		period: knob{cpu, "cpu.max", periodProperty},
		memory: knob{memory, "memory.max", "MemoryMax"},
		weight: knob{cpu, "cpu.weight", "CPUWeight"},
		idle:   knob{cpu, "cpu.idle", "CPUWeight"},
		pids:   knob{pids, "pids.max", "TasksMax"},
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

// weightFor keeps weights in proportion to CPU requests.
func (t *Tree) weightFor(millicores int64) int64 {
	switch {
	case millicores == 0:
		return 0
	case t.Version == 1:
		return min(max(millicores, 2), 262144)
	default:
		return min(max(millicores/10, 1), 10000)
	}
}

// parse reads a knob's text. A quota comes back in millicores.
func (t *Tree) parse(g Group, k knob, text string) (int64, error) {
	number, _, _ := strings.Cut(text, " ")
	value, err := parseLimit(number)
	if err != nil {
		return 0, fmt.Errorf("%s/%s: %w", t.dir(k.controller, g), k.file, err)
	}
	if k != t.knobs().quota || value == Unlimited {
		return value, nil
	}
	return value * 1000 / t.period(g, text), nil
}

// format returns the text that replaces a knob's present one. A quota keeps its period.
func (t *Tree) format(g Group, k knob, value int64, present string) string {
	switch {
	case k == t.knobs().quota:
		return t.formatQuota(value, t.period(g, present))
	case value != Unlimited:
		return strconv.FormatInt(value, 10)
	case t.Version == 1 && k.controller != pids:
		return "-1"
	default:
		return "max"
	}
}

func (t *Tree) formatQuota(millicores, period int64) string {
	switch {
	case millicores == Unlimited && t.Version == 1:
		return "-1"
	case millicores == Unlimited:
		return fmt.Sprint("max ", period)
	case t.Version == 1:
		return fmt.Sprint(max(millicores*period/1000, 1000))
	default:
		return fmt.Sprint(max(millicores*period/1000, 1000), " ", period)
	}
}

// period is in the quota's own text under v2, and beside it under v1.
func (t *Tree) period(g Group, text string) int64 {
	if t.Version == 1 {
		text, _ = t.read(cpu, g, t.knobs().period.file)
	}
	return periodIn(text)
}

func periodIn(text string) int64 {
	if period, err := strconv.ParseInt(text[strings.LastIndex(text, " ")+1:], 10, 64); err == nil && period > 0 {
		return period
	}
	return QuotaPeriod
}

// propertyValue is a knob's value as systemd takes it.
func (t *Tree) propertyValue(k knob, value int64) uint64 {
	switch knobs := t.knobs(); {
	case value == Unlimited || k == knobs.period && value == QuotaPeriod:
		return math.MaxUint64 // unset
	case k == knobs.quota:
		return uint64(value) * 1000
	case k == knobs.idle:
		return idleWeight
	default:
		return uint64(value)
	}
}
