package sense

import (
	"time"

	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
)

// meter turns a counter of time into a rate.
type meter struct {
	total time.Duration
	at    time.Time
}

// rate returns thousandths since the last call. There is none at first, or after the counter was reset.
func (m *meter) rate(now time.Time, total time.Duration) (milli int64, known bool) {
	last := *m
	m.total, m.at = total, now
	if last.at.IsZero() || total < last.total || !now.After(last.at) {
		return 0, false
	}
	return int64(1000 * float64(total-last.total) / float64(now.Sub(last.at))), true
}

// gauges reads meters. Each reading has its own time, in case the agent is held up between two.
type gauges struct {
	tree  *cgroup.Tree
	clock clock.PassiveClock
}

func (g *gauges) millicores(group cgroup.Group, m *meter) (use int64, known bool, err error) {
	total, err := g.tree.CPUTime(group)
	if err != nil {
		*m = meter{}
		return 0, false, err
	}
	use, known = m.rate(g.clock.Now(), total)
	return use, known, nil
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
