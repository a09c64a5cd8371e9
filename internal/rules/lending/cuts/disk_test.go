package cuts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	mebibyte = 1 << 20
	sda, sdb = "8:0", "8:16"
)

// diskJob would use a device one way, with requests of one size, as fast as it may.
type diskJob struct {
	uid    types.UID
	device string
	way    int
	size   int64
	most   float64 // bytes a second, or 0 for no end
}

// diskPlant is a node whose volumes each carry 100 MiB or 3,000 requests a second, with a service on the first.
type diskPlant struct {
	jobs func(seconds float64) []diskJob
	// These are optional. speed multiplies the volumes' caps, and ownStall is the service's when nothing is in its way.
	speed, ownStall func(seconds float64) float64

	arrivals float64 // how much the number of its requests varies between readings

	async     bool // the service shows no stall
	blind     bool // the kernel's figures for devices and for online pods are missing
	sharedCap bool // the caps are on both volumes together
	deepQueue bool // batch's requests are slow, however few they are, and delay nobody else
}

type diskOutcome struct{ harvest, harmed float64 }

type diskRun struct {
	diskPlant

	cuts   diskCuts
	random *rand.Rand
	at     int
}

func (p diskPlant) start(seed uint64) *diskRun {
	r := &diskRun{diskPlant: p, random: rand.New(rand.NewPCG(seed, 0))}
	for range 25 {
		r.step(nil, 0)
	}
	return r
}

func (r *diskRun) run(during time.Duration) (o diskOutcome) {
	var got, possible float64
	readings := int(during / lending.StallEvery)
	for range readings {
		seconds := float64(r.at) * lending.StallEvery.Seconds()
		r.at++
		jobs := r.jobs(seconds)
		_, unlimited, _ := r.serve(jobs, seconds, nil)
		limited, harmed := r.step(jobs, seconds)
		if got, possible = got+limited, possible+unlimited; harmed {
			o.harmed += 1 / float64(readings)
		}
	}
	o.harvest = got / max(possible, 1)
	return o
}

// serve returns what each job gets, the bytes of all, and which devices were asked for more than they carry.
func (r *diskRun) serve(jobs []diskJob, seconds float64, limits map[types.UID]lending.Disks) (use map[types.UID]lending.Disks, total float64, full map[string]bool) {
	speed, bottleneck := 1.0, func(device string) string { return device }
	if r.speed != nil {
		speed = r.speed(seconds)
	}
	if r.sharedCap {
		bottleneck = func(string) string { return sda }
	}
	wants, bytes, ops := make([]float64, len(jobs)), map[string]float64{}, map[string]float64{}
	for i, job := range jobs {
		limit := limits[job.uid][job.device].Way(job.way)
		wants[i] = min(cmp.Or(job.most, 1e10), cmp.Or(float64(limit[lending.InBytes]), 1e10), cmp.Or(float64(limit[lending.InOps]*job.size), 1e10))
		bytes[bottleneck(job.device)] += wants[i] / (100 * mebibyte * speed)
		ops[bottleneck(job.device)] += wants[i] / float64(job.size) / (3000 * speed)
	}
	use, full = map[types.UID]lending.Disks{lending.ThePool: {}}, map[string]bool{}
	for i, job := range jobs {
		asked := max(bytes[bottleneck(job.device)], ops[bottleneck(job.device)])
		full[bottleneck(job.device)], full[job.device] = asked > 1, asked > 1
		got := wants[i] / max(asked, 1)
		var rates lending.DiskRates
		rates.SetWay(job.way, lending.DiskLoad{int64(got), int64(got) / job.size})
		if use[job.uid] == nil {
			use[job.uid] = lending.Disks{}
		}
		use[job.uid][job.device] = use[job.uid][job.device].Plus(rates)
		total += got
	}
	return use, total, full
}

func (r *diskRun) step(jobs []diskJob, seconds float64) (bytes float64, harmed bool) {
	noise := func() float64 { return math.Exp(0.2 * r.random.NormFloat64()) }
	use, bytes, full := r.serve(jobs, seconds, r.cuts.limits)
	reading := lending.DiskReading{Reclaimed: use}
	stall := 0.1
	if r.ownStall != nil {
		stall = r.ownStall(seconds)
	}
	// The service's requests come at random, and it waits for each.
	busier := math.Exp(r.arrivals * r.random.NormFloat64())
	if stall *= busier; full[sda] {
		stall = 1
	}
	if r.async {
		stall = 0
	}
	if !r.blind {
		requests := int64(100 * busier)
		reading.Online, reading.Devices = lending.Disks{sda: {requests << 12, 0, requests, 0}}, map[string]lending.DeviceUse{}
		for _, name := range []string{sda, sdb} {
			batch := reading.ReclaimedOn(name)
			device := lending.DeviceUse{Rates: batch.Plus(reading.Online[name])}
			device.InFlight = 0.001 * float64(device.Rates.Load()[lending.InOps]) * noise()
			if full[name] {
				device.InFlight *= 40
			} else if r.deepQueue {
				device.InFlight += 0.02 * float64(batch.Load()[lending.InOps])
			}
			reading.Devices[name] = device
		}
	}
	r.cuts.read(min(stall*noise(), 1), &reading)
	return bytes, full[sda]
}

func steadily(jobs ...diskJob) func(float64) []diskJob {
	return func(float64) []diskJob { return jobs }
}

// byTurns has each job run alone for a period.
func byTurns(period float64, jobs ...diskJob) func(float64) []diskJob {
	return func(seconds float64) []diskJob { return jobs[int(seconds/period)%len(jobs):][:1] }
}

func TestADisksLimitProtectsAndCostsLittle(t *testing.T) {
	reads, writes := diskJob{lending.ThePool, sda, lending.Reading, 256 << 10, 0}, diskJob{lending.ThePool, sda, lending.Writing, 256 << 10, 0}
	smallReads, elsewhere := diskJob{lending.ThePool, sda, lending.Reading, 4 << 10, 0}, diskJob{lending.ThePool, sdb, lending.Reading, 256 << 10, 0}
	modest := diskJob{lending.ThePool, sda, lending.Reading, 16 << 10, 30 * mebibyte}
	// A pod outside the pool is known a moment before it begins its work.
	newPods := func(seconds float64) []diskJob {
		turn := int(seconds / 8)
		return []diskJob{{types.UID(fmt.Sprint(turn)), sda, turn % 2, 256 << 10, 0}, {types.UID(fmt.Sprint(turn + 1)), sda, lending.Reading, 4096, 1}}
	}
	for name, c := range map[string]struct {
		diskPlant
		want diskOutcome // the least harvest, and the most time in which the service is harmed
	}{
		"reads": {diskPlant{jobs: steadily(reads)}, diskOutcome{0.78, 0.005}},
		"reads, beside a service with few requests": {diskPlant{jobs: steadily(reads), arrivals: 0.45}, diskOutcome{0.78, 0.005}},
		"writes":                               {diskPlant{jobs: steadily(writes)}, diskOutcome{0.78, 0.005}},
		"both at once":                         {diskPlant{jobs: steadily(reads, writes)}, diskOutcome{0.75, 0.005}},
		"by turns":                             {diskPlant{jobs: byTurns(8, reads, writes)}, diskOutcome{0.7, 0.005}},
		"by turns, in pods that last 8 s":      {diskPlant{jobs: newPods}, diskOutcome{0.7, 0.005}},
		"the same, with stalls alone to go by": {diskPlant{jobs: newPods, blind: true}, diskOutcome{0.7, 0.008}},
		"large and small requests by turns":    {diskPlant{jobs: byTurns(300, smallReads, reads)}, diskOutcome{0.7, 0.008}},
		"beside asynchronous I/O":              {diskPlant{jobs: steadily(reads), async: true}, diskOutcome{0.78, 0.005}},
		"on another disk":                      {diskPlant{jobs: steadily(elsewhere), ownStall: sometimes(20, 5, 0.9, 0.2)}, diskOutcome{0.98, 0}},
		"on another disk under the same cap":   {diskPlant{jobs: steadily(elsewhere), sharedCap: true}, diskOutcome{0.78, 0.005}},
		"on a disk that slows and recovers":    {diskPlant{jobs: steadily(reads), speed: sometimes(1200, 600, 1, 0.33)}, diskOutcome{0.7, 0.008}},
		"modestly, beside a stalled service":   {diskPlant{jobs: steadily(modest), ownStall: always(0.5)}, diskOutcome{0.95, 0}},
		"modestly, beside short stalls":        {diskPlant{jobs: steadily(modest), ownStall: sometimes(20, 1, 0.9, 0)}, diskOutcome{0.95, 0}},
		"modestly, with a deep queue":          {diskPlant{jobs: steadily(modest), deepQueue: true}, diskOutcome{0.95, 0}},
	} {
		worst := diskOutcome{harvest: 1}
		for seed := range uint64(3) {
			got := c.start(seed).run(30 * time.Minute)
			worst = diskOutcome{min(worst.harvest, got.harvest), max(worst.harmed, got.harmed)}
		}
		t.Logf("%s: %+v", name, worst)
		if worst.harvest < c.want.harvest || worst.harmed > c.want.harmed {
			t.Errorf("%s: want %+v", name, c.want)
		}
	}
}

func TestADisksLimitStandsThroughIdlenessAndARestart(t *testing.T) {
	r := diskPlant{jobs: steadily(diskJob{lending.ThePool, sda, lending.Reading, 256 << 10, 0})}.start(1)
	r.run(20 * time.Second)
	r.jobs = steadily()
	r.run(2 * time.Hour)

	var stored map[string]DiskFinding
	if text, err := json.Marshal(r.cuts.findings()); err != nil || json.Unmarshal(text, &stored) != nil {
		t.Fatal(err)
	}
	if got, want := stored[sda].Limit, (lending.DiskLoad{80 * mebibyte, 320}); got != want {
		t.Fatalf("the limit is %v, want %v", got, want)
	}
	r.cuts = diskCuts{}
	r.cuts.recall(stored)
	r.run(10 * time.Second)
	r.jobs = steadily(diskJob{lending.ThePool, sda, lending.Writing, 256 << 10, 0})
	if got := r.run(30 * time.Second); got.harmed > 0 || got.harvest < 0.75 {
		t.Errorf("a pod that writes, after a restart: %+v", got)
	}
}

func TestADisksLimitGoesWhenItIsDisprovedOrTheDeviceGoes(t *testing.T) {
	learn := func() *diskRun {
		r := diskPlant{jobs: steadily(diskJob{lending.ThePool, sda, lending.Reading, 256 << 10, 150 * mebibyte})}.start(1)
		if r.run(20 * time.Second); !r.cuts.kept() {
			t.Fatal("there is no limit")
		}
		return r
	}
	r := learn()
	r.speed = always(2)
	if r.run(3 * time.Minute); r.cuts.kept() || len(r.cuts.limits) > 0 {
		t.Errorf("on a disk that has become faster the limits are %v", r.cuts.limits)
	}
	r = learn()
	if r.cuts.read(0, &lending.DiskReading{Reclaimed: map[types.UID]lending.Disks{lending.ThePool: nil}, Devices: map[string]lending.DeviceUse{sdb: {}}}); r.cuts.kept() {
		t.Errorf("after the volume is detached the limits are %v", r.cuts.limits)
	}
}

func TestAStoredFindingThatMakesNoSenseIsIgnored(t *testing.T) {
	var c diskCuts
	if c.recall(map[string]DiskFinding{sda: {Limit: lending.DiskLoad{-1, 5}, Harmful: lending.DiskLoad{1, 1}}, sdb: {}}); c.kept() {
		t.Errorf("got %v", c.findings())
	}
}

func TestWritebacksLumpsAreHeldByTheirNumber(t *testing.T) {
	for name, c := range map[string]struct {
		load   lending.DiskLoad
		way    int
		writes diskWrites
		user   appetite
		want   lending.DiskLoad
	}{
		"lumps":                            {lending.DiskLoad{40 * mebibyte, 5000}, lending.Writing, diskWrites{size: 128 << 10, lumps: true}, content, lending.DiskLoad{640 * mebibyte, 320}},
		"fewer than the least number":      {lending.DiskLoad{4 * mebibyte, 5000}, lending.Writing, diskWrites{size: mebibyte, lumps: true}, content, lending.DiskLoad{4 * mebibyte, 10}},
		"the same, for a pod that is idle": {lending.DiskLoad{4 * mebibyte, 5000}, lending.Writing, diskWrites{size: mebibyte, lumps: true}, unused, lending.DiskLoad{64 * mebibyte, 10}},
		"large writes that come whole":     {lending.DiskLoad{42 * mebibyte, 5000}, lending.Writing, diskWrites{size: mebibyte}, content, lending.DiskLoad{42 * mebibyte, 50}},
		"small writes":                     {lending.DiskLoad{40 * mebibyte, 5000}, lending.Writing, diskWrites{size: 4 << 10, lumps: true}, content, lending.DiskLoad{40 * mebibyte, 5000}},
		"reads":                            {lending.DiskLoad{40 * mebibyte, 5000}, lending.Reading, diskWrites{size: mebibyte, lumps: true}, content, lending.DiskLoad{40 * mebibyte, 5000}},
		"below the floor":                  {lending.DiskLoad{1, 1}, lending.Reading, diskWrites{}, content, lending.DiskLoad{2 * mebibyte, 50}},
	} {
		if got := enforceable(c.load, c.way, &c.writes, c.user); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// This kernel sends pieces of up to 1.25 MiB, and its journal commits now and then.
func TestWritebacksLumpsComeNearTheLimitOnAverage(t *testing.T) {
	const piece, readings = 1280 << 10, 100
	var c diskCuts
	c.recall(map[string]DiskFinding{sda: {lending.DiskLoad{40 * mebibyte, 50}, lending.DiskLoad{50 * mebibyte, 60}}})
	pieces, total := int64(30), int64(0)
	for i := range readings {
		bytes := pieces * piece
		if i%8 > 5 {
			bytes = bytes * 6 / 10
		}
		asked, completed := lending.DiskRates{0, 0, 0, pieces}, lending.DiskRates{0, bytes, 0, pieces}
		if i%10 == 0 {
			asked[1] = 200 * piece
		}
		if i%12 == 5 {
			completed[3] += 80
		}
		c.read(0, &lending.DiskReading{Reclaimed: map[types.UID]lending.Disks{lending.ThePool: {sda: asked}}, Devices: map[string]lending.DeviceUse{sda: {Rates: completed}}})
		pieces, total = c.limits[lending.ThePool][sda][3], total+bytes
		if pieces*piece > 50*mebibyte {
			t.Fatalf("in reading %d the limit is %d pieces a second, which is more than the disk carries", i, pieces)
		}
	}
	if mean := total / readings / mebibyte; mean < 35 || mean > 40 {
		t.Errorf("the mean is %d MiB/s", mean)
	}
}
