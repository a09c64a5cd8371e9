package cuts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// Fewer reads and writes a second than this are not a use of a disk that could be harmed.
	leastOnlineOps = 5
	// A device is forgotten when reclaimed pods have not used it for so many readings, which is a week.
	forgetDeviceAfter = int(7 * 24 * time.Hour / lending.StallEvery)
)

// diskCuts keeps reclaimed pods from filling a disk that online pods use. Nobody has to know how fast a disk is.
type diskCuts struct {
	devices map[string]*deviceCut
	// calm knows how online pods fare while reclaimed pods leave the disks alone. A new device starts from it.
	calm deviceCut
	// shared counts down the readings for which a device is still taken to be in use by online pods.
	shared map[string]int
	// usualWork is how much online pods ask of the disks while reclaimed pods leave them alone.
	usualWork float64

	limits map[types.UID]lending.Disks // never changed
}

func (c *diskCuts) read(stall float64, r *lending.DiskReading) {
	c.noteUsers(r)
	stall = c.atUsualWork(stall, r)
	anyBusy := false
	for name, d := range c.devices {
		if d.idleFor > forgetDeviceAfter || r.Devices != nil && !exists(r.Devices, name) && !r.ReclaimedOn(name).Busy() {
			delete(c.devices, name)
			continue
		}
		d.read(c.symptomsOf(name, stall, r), r.ReclaimedOn(name), r.Completed(name))
		anyBusy = anyBusy || d.using()
	}
	if !anyBusy {
		c.calm.read(c.symptomsOf("", stall, r), lending.DiskRates{}, nil)
	}
	c.limits = map[types.UID]lending.Disks{}
	for name, d := range c.devices {
		for uid, limit := range d.limits(name, r.Reclaimed) {
			if c.limits[uid] == nil {
				c.limits[uid] = lending.Disks{}
			}
			c.limits[uid][name] = limit
		}
	}
}

// atUsualWork returns what the stall would have been had online pods asked as much as usual. A service that happens to make
// twice the requests in one reading waits twice as long, on a disk that is no slower.
func (c *diskCuts) atUsualWork(stall float64, r *lending.DiskReading) float64 {
	var work float64
	for _, rates := range r.Online {
		work = max(work, rates.Work()) // a volume and the disk beneath it count the same requests
	}
	calm := !slices.ContainsFunc(slices.Collect(maps.Values(c.devices)), (*deviceCut).using)
	if work >= leastOnlineOps && (calm || c.usualWork == 0) {
		c.usualWork = cmp.Or(c.usualWork, work)
		c.usualWork += jitterWeight * (work - c.usualWork)
	}
	if c.usualWork == 0 {
		return stall
	}
	const most = 4
	return stall * min(max(c.usualWork/max(work, 1), 1.0/most), most)
}

func exists[T any](m map[string]T, key string) bool {
	_, found := m[key]
	return found
}

func (c *diskCuts) noteUsers(r *lending.DiskReading) {
	const sharedFor = int(10 * time.Second / lending.StallEvery)
	if c.devices == nil {
		c.devices = map[string]*deviceCut{}
	}
	if c.shared == nil {
		c.shared = map[string]int{}
	}
	for name := range c.shared {
		if c.shared[name]--; c.shared[name] == 0 {
			delete(c.shared, name)
		}
	}
	for name, rates := range r.Online {
		if rates.Load()[lending.InOps] >= leastOnlineOps {
			c.shared[name] = sharedFor
		}
	}
	for _, disks := range r.Reclaimed {
		for name, rates := range disks {
			if c.devices[name] == nil && rates.Busy() {
				c.devices[name] = &deviceCut{byStall: c.calm.byStall, byLatency: c.calm.byLatency}
			}
		}
	}
}

// symptomsOf keeps the signs of harm that reclaimed pods' use of one device could explain.
func (c *diskCuts) symptomsOf(device string, stall float64, r *lending.DiskReading) symptoms {
	s := symptoms{ownLatency: r.Devices[device].Latency(), shared: exists(c.shared, device)}
	// Online pods that wait, and use no device that can be seen, may be waiting for any.
	if device == "" || s.shared || len(c.shared) == 0 {
		s.stall = stall
	}
	// A cloud also caps all of a machine's volumes together, so one can slow another.
	for name := range c.shared {
		if other := c.devices[name]; name == device || other == nil || !other.using() {
			s.latency = max(s.latency, r.Devices[name].Latency())
		}
	}
	return s
}

// kept is whether any device has a limit that has earned its keep.
func (c *diskCuts) kept() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.devices)), (*deviceCut).kept)
}

// failing is whether reclaimed pods harm online ones in spite of a limit.
func (c *diskCuts) failing() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.devices)), (*deviceCut).failing)
}

// describe returns the limits in words, and the pods that are using a limited device.
func (c *diskCuts) describe(pods []lending.ReclaimedPod) (message string, held []types.UID) {
	var limits []string
	users := map[types.UID]bool{}
	for _, name := range slices.Sorted(maps.Keys(c.devices)) {
		if d := c.devices[name]; d.kept() {
			// A trial is over before a report could tell of it.
			limit := cmp.Or(d.standing.Limit, d.byStall.proposal(), d.byLatency.proposal())
			limits = append(limits, fmt.Sprintf("%.1f MiB and %d requests a second on device %s", float64(limit[lending.InBytes])/(1<<20), limit[lending.InOps], name))
			for user := range d.shares.busy {
				users[user.uid] = true
			}
		}
	}
	for i := range pods {
		if pod := &pods[i]; users[pod.UID] || pod.Pooled && users[lending.ThePool] {
			held = append(held, pod.UID)
		}
	}
	return fmt.Sprintf("online pods waited for a disk, so reclaimed pods together are held to %.900s", strings.Join(limits, ", and to ")), held
}

func (c *diskCuts) findings() map[string]DiskFinding {
	found := map[string]DiskFinding{}
	for name, d := range c.devices {
		if d.standing.stands() {
			found[name] = d.standing.DiskFinding
		}
	}
	return found
}

func (c *diskCuts) recall(found map[string]DiskFinding) {
	c.devices = map[string]*deviceCut{}
	for name, f := range found {
		if min(f.Limit[lending.InBytes], f.Limit[lending.InOps], f.Harmful[lending.InBytes], f.Harmful[lending.InOps]) > 0 {
			c.devices[name] = &deviceCut{standing: newStandingLimit(f)}
		}
	}
}
