package simulate

import (
	"maps"
	"math"
	"slices"
)

// Outcome is what became of the jobs. Its JSON form is replay's.
type Outcome struct {
	Submitted int `json:"submitted"`
	Started   int `json:"started"`
	Finished  int `json:"finished"`
	Evictions int `json:"evictions"`
	// EvictedTwice counts the evictions that were not their job's first.
	EvictedTwice int `json:"evictedTwice"`
	// Goodput is the CPU time of the work that was not thrown away, as a share of all that services left idle.
	Goodput float64 `json:"goodput"`
	// Lost is the share of batch CPU time that was thrown away.
	Lost float64 `json:"lost"`
	// WaitSeconds is the time to a started job's first start.
	WaitSeconds Spread `json:"waitSeconds"`
	// Slowdown is a finished job's last run, divided by its duration.
	Slowdown Spread `json:"slowdown"`
	// CoreHours and GiBHours are what the work that was kept would have reserved on other nodes.
	CoreHours float64 `json:"coreHours"`
	GiBHours  float64 `json:"gibHours"`
}

// Spread is a median and a 90th percentile.
type Spread struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
}

// tally counts CPU time in millicore-seconds, and memory in byte-seconds.
type tally struct {
	submitted, starts, ends, evictions, twice int
	idle, kept, lost                          float64
	reservedCPU, reservedMemory               float64 // what the work that is kept requests or, if that is more, uses
	waits, slowdowns                          Distribution
}

func (t *tally) started(wait float64) {
	t.starts++
	t.waits.Add(wait, 1)
}

func (t *tally) worked(r *run, work float64, scored bool) {
	if scored {
		r.scored += work
		t.keep(r, work)
	}
}

func (t *tally) keep(r *run, work float64) {
	t.kept += work
	seconds, reserved := work/float64(r.Demand.CPU), r.job.requests.Most(r.Demand)
	t.reservedCPU += seconds * float64(reserved.CPU)
	t.reservedMemory += seconds * float64(reserved.Memory)
}

func (t *tally) finished(r *run) {
	t.ends++
	t.slowdowns.Add(r.seconds/r.job.Duration.Seconds(), 1)
}

func (t *tally) evicted(r *run) {
	if t.evictions++; r.again {
		t.twice++
	}
	t.lost += r.scored
	t.keep(r, -r.scored)
}

// Outcome counts the jobs that are still running as work that is kept.
func (c *Cluster) Outcome() *Outcome {
	t := &c.tally
	kept := max(t.kept, 0)
	return &Outcome{
		Submitted: t.submitted, Started: t.starts, Finished: t.ends, Evictions: t.evictions, EvictedTwice: t.twice,
		Goodput: kept / max(t.idle, 1), Lost: t.lost / max(kept+t.lost, 1),
		WaitSeconds: Spread{t.waits.Quantile(0.5), t.waits.Quantile(0.9)},
		Slowdown:    Spread{t.slowdowns.Quantile(0.5), t.slowdowns.Quantile(0.9)},
		CoreHours:   max(t.reservedCPU, 0) / 1000 / 3600, GiBHours: max(t.reservedMemory, 0) / (1 << 30) / 3600,
	}
}

// Distribution keeps values to four digits, so that its size does not grow with their number.
type Distribution struct {
	weights map[float64]float64
	total   float64
}

// Add counts a value that is not negative.
func (d *Distribution) Add(value, weight float64) {
	if d.weights == nil {
		d.weights = map[float64]float64{}
	}
	if value > 0 {
		scale := math.Pow10(3 - int(math.Floor(math.Log10(value))))
		value = math.Round(value*scale) / scale
	}
	d.weights[value] += weight
	d.total += weight
}

// Quantile is the least value that has a share of the weight at or below it, or 0 if there is none.
func (d *Distribution) Quantile(share float64) (value float64) {
	below := 0.0
	for _, value = range slices.Sorted(maps.Keys(d.weights)) {
		if below += d.weights[value]; below >= share*d.total {
			break
		}
	}
	return value
}
