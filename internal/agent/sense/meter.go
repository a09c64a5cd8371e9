package sense

import (
	"time"

	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// meter turns a counter of time into a rate.
type meter struct {
	total   time.Duration
	at      time.Time
	milli   int64 // the last rate
	known   bool
	doubted bool // the last reading was impossible
}

// rate returns thousandths since the last call. There is none at first, or after the counter was reset.
// A reading far above the most that is possible is dropped, and the last rate stands, unless the next is like it.
func (m *meter) rate(now time.Time, total time.Duration, most int64) (milli int64, known bool) {
	// The kernel brings a running task's time up to date only now and then.
	const lag = 20 * time.Millisecond
	last := *m
	*m = meter{total: total, at: now}
	if last.at.IsZero() || total < last.total || !now.After(last.at) {
		return 0, false
	}
	used, elapsed := 1000*float64(total-last.total), now.Sub(last.at)
	m.milli, m.known = int64(used/float64(elapsed)), true
	if m.doubted = most > 0 && used > 1.5*float64(most)*float64(elapsed+lag); m.doubted && !last.doubted {
		m.milli, m.known = last.milli, last.known
	}
	return m.milli, m.known
}

// gauges reads meters. Each reading has its own time, in case the agent is held up between two.
type gauges struct {
	tree  *cgroup.Tree
	clock clock.PassiveClock

	capacity      reclaimed.Resources
	machineMemory int64
}

func (g *gauges) millicores(group cgroup.Group, m *meter) (use int64, known bool, err error) {
	total, err := g.tree.CPUTime(group)
	if err != nil {
		*m = meter{}
		return 0, false, err
	}
	use, known = m.rate(g.clock.Now(), total, g.capacity.CPU)
	return use, known, nil
}

// memory brings last up to date, and returns it. A reading of more than the machine has is dropped.
func (g *gauges) memory(group cgroup.Group, last *cgroup.Memory) (now cgroup.Memory, err error) {
	if group != "" {
		now, err = g.tree.Memory(group)
	}
	if g.machineMemory == 0 || now.WorkingSet <= g.machineMemory {
		*last = now
	}
	return *last, err
}

// usageWindow spans enough quota periods to tell a hungry cgroup from a bursty one.
const usageWindow = time.Second

// Usage is a cgroup's CPU use over the last usageWindow or more.
type Usage struct {
	Known, Throttled bool
	Millicores       int64
	ThrottledPeriods int64 // ever
}

type usageMeter struct {
	Usage

	cpu meter
}

func (g *gauges) usage(group cgroup.Group, u *usageMeter) Usage {
	if group == "" {
		*u = usageMeter{}
	} else if g.clock.Since(u.cpu.at) >= usageWindow {
		// A cgroup that cannot be read uses nothing here, so its use counts as online.
		u.Millicores, u.Known, _ = g.millicores(group, &u.cpu)
		periods, _ := g.tree.ThrottledPeriods(group)
		u.Throttled, u.ThrottledPeriods = u.Known && periods > u.ThrottledPeriods, periods
	}
	return u.Usage
}
