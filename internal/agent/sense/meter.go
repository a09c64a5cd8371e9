package sense

import (
	"math"
	"time"

	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// reading is a counter of time, at one moment.
type reading struct {
	total time.Duration
	at    time.Time
}

// since returns the thousandths by which the counter has grown, and whether it could have. A most of 0 allows any growth.
func (r reading) since(earlier reading, most int64) (milli int64, possible bool) {
	// The kernel brings a running task's time up to date only now and then.
	const lag = 20 * time.Millisecond
	used, elapsed := 1000*float64(r.total-earlier.total), r.at.Sub(earlier.at)
	return int64(used / float64(elapsed)), used >= 0 && (most == 0 || used <= 1.5*float64(most)*float64(elapsed+lag))
}

// meter turns a counter of time into a rate.
type meter struct {
	reading // the last one

	milli int64 // the last rate
	known bool
	// beforeDoubt is the reading before the last, if the last was impossible.
	beforeDoubt reading
}

// rate returns thousandths since the last call. There is none at first. A reading that goes back, or far above
// the most that is possible, is dropped, and the last rate stands, unless the next is like it.
func (m *meter) rate(now time.Time, total time.Duration, most int64) (milli int64, known bool) {
	last := *m
	*m = meter{reading: reading{total, now}}
	if last.at.IsZero() || !now.After(last.at) {
		return 0, false
	}
	doubted := !last.beforeDoubt.at.IsZero()
	if doubted {
		// The counter may have been misread, and now be where it should. If not, it goes on from where it jumped to.
		if milli, possible := m.since(last.beforeDoubt, most); possible {
			m.milli, m.known = milli, true
			return m.milli, m.known
		}
	}
	milli, possible := m.since(last.reading, most)
	if !possible {
		m.beforeDoubt = last.reading
	}
	switch {
	case !possible && !doubted:
		m.milli, m.known = last.milli, last.known
	case milli >= 0:
		m.milli, m.known = milli, true
	}
	return m.milli, m.known
}

// mean averages rates over time.
type mean struct {
	sum, seconds float64
	value        int64
}

func (m *mean) add(milli int64, over time.Duration) {
	m.sum += float64(milli) * over.Seconds()
	m.seconds += over.Seconds()
}

// take returns the mean since the last call, or the one before that if nothing was added.
func (m *mean) take() int64 {
	if m.seconds > 0 {
		*m = mean{value: max(int64(math.Round(m.sum/m.seconds)), 0)}
	}
	return m.value
}

// gauges reads meters. Each reading has its own time, in case the agent is held up between two.
type gauges struct {
	tree  *cgroup.Tree
	clock clock.PassiveClock

	capacity      reclaimed.Resources
	machineMemory int64
	// The census takes these from the ticks. A jump that is impossible in a tick could pass for use in ten seconds.
	systemCPU, onlineCPU mean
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
