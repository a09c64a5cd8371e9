package sense

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/lending"
)

// demand measures what online pods want beyond what they use: a starved service shows less use, not more.
type demand struct {
	*gauges

	// The totals include reclaimed pods, so pressure is read lower down: for the system, for Burstable pods
	// together, and for Guaranteed pods one by one.
	system, burstable watched
	guaranteed        []*watched
	next              int

	boosted      map[types.UID]*boosted
	boostsListed time.Time
}

type watched struct {
	group  cgroup.Group
	pinned int64 // millicores that the kubelet keeps for it alone

	cpu, waiting         meter
	unmet                int64
	memoryStall, ioStall float64
	stallsRead           time.Time
}

type boosted struct {
	whole int64
	group cgroup.Group
	cpu   meter
}

// watch sets the Guaranteed pods, by cgroup, with their pinned CPU.
func (d *demand) watch(pinned map[cgroup.Group]int64) {
	d.guaranteed = slices.DeleteFunc(d.guaranteed, func(w *watched) bool {
		cpu, still := pinned[w.group]
		w.pinned = cpu
		delete(pinned, w.group)
		return !still
	})
	for group, cpu := range pinned {
		d.guaranteed = append(d.guaranteed, &watched{group: group, pinned: cpu, unmet: cpu})
	}
}

func (d *demand) read(sample *lending.Sample, v *kube.View, changed bool) {
	d.system.group, d.burstable.group = cgroup.System, d.tree.Burstable()
	d.measure(&d.system)
	d.measure(&d.burstable)
	for range min(len(d.guaranteed), visitsPerTick) {
		d.next = (d.next + 1) % len(d.guaranteed)
		d.measure(d.guaranteed[d.next])
	}
	// The system's waits for I/O are mostly image pulls, and say nothing of the services.
	sample.UnmetCPU, sample.MemoryStall, sample.IOStall = d.system.unmet+d.burstable.unmet, d.burstable.memoryStall, d.burstable.ioStall
	for _, w := range d.guaranteed {
		sample.UnmetCPU += w.unmet
		sample.MemoryStall, sample.IOStall = max(sample.MemoryStall, w.memoryStall), max(sample.IOStall, w.ioStall)
	}
	d.readBoosts(sample, v, changed)
}

func (d *demand) measure(w *watched) {
	use, _, _ := d.millicores(w.group, &w.cpu)
	waiting, _ := w.waiting.rate(d.clock.Now(), d.tree.Stall(w.group, cgroup.CPUPressure).Total, 1000)
	w.unmet = lending.UnmetCPU(use, w.pinned, float64(waiting)/1000)
	if d.clock.Since(w.stallsRead) >= time.Second {
		w.stallsRead = d.clock.Now()
		w.memoryStall, w.ioStall = d.tree.Stall(w.group, cgroup.MemoryPressure).Recent, d.tree.Stall(w.group, cgroup.IOPressure).Recent
	}
}

func (d *demand) readBoosts(sample *lending.Sample, v *kube.View, changed bool) {
	// A boost can also end by the clock alone.
	if now := d.clock.Now(); changed || len(d.boosted) > 0 && now.Sub(d.boostsListed) >= time.Second {
		previous := d.boosted
		d.boosted, d.boostsListed = map[types.UID]*boosted{}, now
		for _, p := range v.Pods {
			if whole, starting := boost.Starting(p.Object, now); starting && !p.Reclaimed {
				d.boosted[p.CgroupUID] = cmp.Or(previous[p.CgroupUID], &boosted{})
				d.boosted[p.CgroupUID].whole = whole
			}
		}
	}
	for uid, b := range d.boosted {
		if b.group == "" {
			b.group = d.tree.FindPod(uid)
		}
		var use int64
		if b.group != "" {
			use, _, _ = d.millicores(b.group, &b.cpu)
		}
		sample.Boosts = append(sample.Boosts, lending.Boost{Whole: b.whole, Use: use})
	}
}
