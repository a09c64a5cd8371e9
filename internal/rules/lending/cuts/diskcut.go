package cuts

import (
	"cmp"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// Less than this is no harm.
const (
	harmlessIOStall = 0.02
	harmlessLatency = 0.0005 // seconds
)

// usingFor bridges the pauses of writeback, which comes in bursts. It is in readings.
const usingFor = int(2 * time.Second / lending.StallEvery)

// symptoms are the signs, in one reading, that a device is too full.
type symptoms struct {
	// stall is online pods' own. A service that uses asynchronous I/O has none, so latency is that of the devices they use.
	stall, latency float64
	// ownLatency is this device's, whoever uses it, and shared whether online pods are among them.
	ownLatency float64
	shared     bool
}

// deviceCut is what is known of one device. Each of two symptoms can start a trial, and what a trial finds stands.
type deviceCut struct {
	byStall, byLatency inquiry
	standing           standingLimit
	shares             diskShares

	wasShared bool
	idleFor   int
	asked     [usingFor]lending.DiskLoad // by reclaimed pods lately, the newest first
	load      lending.DiskLoad           // what the device did for them in the last reading
	writes    diskWrites
}

// inquiry is a cut, with the load that its share is a part of.
type inquiry struct {
	cut

	base lending.DiskLoad
}

// read takes what reclaimed pods asked of the device, and what it completed for others than online pods, if that is known.
func (d *deviceCut) read(s symptoms, asked lending.DiskRates, completed *lending.DiskRates) {
	d.measure(asked, completed)
	d.keepBaselines()
	if found, ok := d.byStall.read(s.stall/harmlessIOStall, d); ok {
		d.standing.lowerTo(found)
	}
	full := d.byLatency.before
	if found, ok := d.byLatency.read(s.latency/harmlessLatency, d); ok {
		// A full device is quick again just below the load that filled it. One that is slow at half of that is only slow
		// for reclaimed pods' own deep queues, and no limit would end that.
		if found.Limit.PartOf(found.Harmful) >= 0.55 {
			d.standing.lowerTo(found)
		} else {
			d.byLatency.cut = cut{own: full, ownFor: longestWait, wait: longestWait}
		}
	}
	// A rise stops where the device is full even while services are idle, unless it is one that they never use.
	if d.wasShared = d.wasShared || s.shared; !d.wasShared {
		s.ownLatency = 0
	}
	if d.standing.stands() && d.byStall.proposal() == (lending.DiskLoad{}) && d.byLatency.proposal() == (lending.DiskLoad{}) {
		before := d.standing.current()
		d.standing.read(d.load, s.ownLatency, d.byStall.alarmed() || d.byLatency.alarmed())
		if before.PartOf(d.standing.current()) > 1 {
			// Harm that ends now has not ended by itself.
			d.byStall.age, d.byLatency.age = 0, 0
		}
	}
}

// keepBaselines spares reclaimed pods the trial by which a cut checks, each minute, that a steady symptom is not their doing.
func (d *deviceCut) keepBaselines() {
	// Every device has some latency, which is no sign of harm.
	if !d.using() {
		d.byLatency.ownFor = longestWait
	}
	// The rises of a standing limit are that check.
	if d.standing.stands() {
		d.byStall.ownFor, d.byLatency.ownFor = max(d.byStall.ownFor, firstWait), max(d.byLatency.ownFor, firstWait)
	}
}

// measure goes by what the device completed, since a cgroup's counters move when a request is made.
func (d *deviceCut) measure(asked lending.DiskRates, completed *lending.DiskRates) {
	d.writes.read(asked.Way(lending.Writing), cmp.Or(completed, &lending.DiskRates{}).Way(lending.Writing)[lending.InBytes])
	asked = d.writes.smoothed(asked)
	if d.idleFor++; asked.Busy() {
		d.idleFor = 0
	}
	copy(d.asked[1:], d.asked[:])
	d.asked[0], d.load = asked.Load(), asked.Load()
	if completed != nil {
		// The device also works for the system, so it gives only an upper bound.
		most := d.mostAsked()
		d.load = lending.DiskLoad{min(completed.Load()[lending.InBytes], most[lending.InBytes]), min(completed.Load()[lending.InOps], most[lending.InOps])}
	}
}

func (d *deviceCut) mostAsked() (most lending.DiskLoad) {
	for _, load := range d.asked {
		most = lending.DiskLoad{max(most[lending.InBytes], load[lending.InBytes]), max(most[lending.InOps], load[lending.InOps])}
	}
	return most
}

func (d *deviceCut) using() bool { return d.mostAsked().Busy() }

// read returns a finding in the reading in which the cut comes to rest. From then on the cut only watches for new harm.
func (q *inquiry) read(symptom float64, d *deviceCut) (DiskFinding, bool) {
	wasResting := q.stage == resting
	q.cut = q.next(symptom, d.using())
	if q.began() {
		if q.base = d.load; !q.base.Busy() {
			q.base = d.mostAsked()
		}
	}
	if q.stage != resting || wasResting {
		return DiskFinding{}, false
	}
	q.rest = math.MaxInt
	return DiskFinding{Limit: q.base.Scaled(q.share), Harmful: q.base.Scaled(1)}, true
}

// proposal is the limit that it is trying out, if any.
func (q *inquiry) proposal() lending.DiskLoad {
	if q.stage == onTrial || q.stage == climbing {
		return q.base.Scaled(q.share)
	}
	return lending.DiskLoad{}
}

// alarmed is whether the symptom has been up for longer than the services' own stalls last. One reading is enough
// if they have none, and it is too far up to be noise.
func (q *inquiry) alarmed() bool {
	return q.harmedFor > max(q.blip, 1) || q.harmedFor > q.blip && q.last > 3*q.own+2
}

// limit is for all reclaimed pods together, reading and writing. The zero one is none.
func (d *deviceCut) limit() lending.DiskLoad {
	return d.standing.current().Within(d.byStall.proposal()).Within(d.byLatency.proposal())
}

// limits divides that among the cgroups.
func (d *deviceCut) limits(device string, all map[types.UID]lending.Disks) map[types.UID]lending.DiskRates {
	limit := d.limit()
	if limit == (lending.DiskLoad{}) {
		d.shares = diskShares{}
		return nil
	}
	use := make(map[types.UID]lending.DiskRates, len(all))
	for uid, disks := range all {
		use[uid] = d.writes.smoothed(disks[device])
	}
	d.writes.follow(float64(d.load[lending.InBytes]) / float64(limit[lending.InBytes]))
	return d.shares.divide(limit, &d.writes, use)
}

func (d *deviceCut) kept() bool {
	return d.standing.stands() || d.byStall.stage == climbing || d.byLatency.stage == climbing
}

// failing is true while the harm goes on under a limit, or pods' floors add up to more than it.
func (d *deviceCut) failing() bool {
	return d.kept() && d.using() && (d.byStall.harmedFor > 0 || d.load.PartOf(d.limit()) > 1.25)
}
