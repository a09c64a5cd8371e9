package sense

import (
	"cmp"
	"strings"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/kube"
)

// ServiceStalls are the shares of the time since the last census in which services waited, by resource and then by workload.
// A workload's is that of its worst-off pod. A resource is absent if the kernel does not measure it.
type ServiceStalls map[string]map[string]float64

var pressures = [...]struct {
	resource string
	file     cgroup.Pressure
}{{"cpu", cgroup.CPUPressure}, {"memory", cgroup.MemoryPressure}, {"io", cgroup.IOPressure}}

type stallMeters [len(pressures)]meter

func (g *gauges) readPressures(group cgroup.Group, meters *stallMeters) {
	for i, pressure := range pressures {
		if stall := g.tree.Stall(group, pressure.file); stall.Known {
			meters[i].rate(g.clock.Now(), stall.Total, 1000)
		}
	}
}

func (c *census) serviceStalls(v *kube.View) ServiceStalls {
	stalls := ServiceStalls{}
	for _, pressure := range pressures {
		if c.tree.Stall(c.tree.Pods, pressure.file).Known {
			stalls[pressure.resource] = map[string]float64{}
		}
	}
	for _, p := range v.Pods {
		r := c.residents[p.CgroupUID]
		if r == nil || p.Reclaimed {
			continue
		}
		workload := cmp.Or(p.Workload, strings.Replace(p.Name, "/", "/Pod/", 1))
		for i, pressure := range pressures {
			if byWorkload := stalls[pressure.resource]; byWorkload != nil {
				byWorkload[workload] = max(byWorkload[workload], min(float64(r.stalls[i].milli)/1000, 1))
			}
		}
	}
	return stalls
}
