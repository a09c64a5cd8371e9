package sizing

import (
	"math"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Meter sums up what one pod uses.
type Meter struct {
	free, suppressed span
	peak             int64
}

type span struct{ seconds, work float64 }

// Add counts some seconds of CPU use, in millicores.
func (m *Meter) Add(seconds float64, cpu int64, suppressed bool) {
	s := &m.free
	if suppressed {
		s = &m.suppressed
	}
	s.seconds, s.work = s.seconds+seconds, s.work+seconds*float64(cpu)
}

// Hold notes the memory that the pod holds.
func (m *Meter) Hold(bytes int64) { m.peak = max(m.peak, bytes) }

func (m *Meter) seconds() float64 { return m.free.seconds + m.suppressed.seconds }

// Run sums the pod up. What it used while it was held back says only that it needs no less, so that time counts
// at its use in the rest of the run or, if there was none, at what it was lent.
func (m *Meter) Run(requested, lent reclaimed.Resources, ending v1alpha1.RunEnding) v1alpha1.Run {
	usual := float64(lent.CPU)
	if m.free.seconds >= m.seconds()/4 && m.free.seconds > 0 {
		usual = m.free.work / m.free.seconds
	}
	cpu := (m.free.work + max(m.suppressed.work, usual*m.suppressed.seconds)) / max(m.seconds(), 1e-9)
	thousandths := func(use float64, of int64) int32 {
		return int32(min(math.Ceil(1000*use/float64(max(of, 1))-1e-6), math.MaxInt32))
	}
	return v1alpha1.Run{CPU: thousandths(cpu, requested.CPU), Memory: thousandths(float64(m.peak), requested.Memory), Ending: ending}
}

// Outgrew reports whether the pod has held more than it is lent.
func (m *Meter) Outgrew(lent reclaimed.Resources) bool { return m.peak > lent.Memory }
