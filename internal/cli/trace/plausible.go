package trace

import (
	"fmt"
	"slices"
)

// Sieve drops the readings that no pod can have had, such as follow a jump in a counter.
type Sieve struct {
	Nodes []Node

	previous map[int][]Pod // by node
	dropped  int
	example  string
}

// Clean replaces each use that is well above its node's size with the pod's last reading, or else its request.
func (s *Sieve) Clean(step Step) {
	if s.previous == nil {
		s.previous = map[int][]Pod{}
	}
	for node, pods := range step.Pods {
		for i := range pods {
			for _, r := range resources {
				// Two counters are never read at quite the same time, so a full node can seem a little more.
				if use, size := r.of(&pods[i].Use), *r.of(&s.Nodes[node].Capacity); *use > size+size/10 {
					last := Pod{Use: pods[i].Request}
					if at := slices.IndexFunc(s.previous[node], func(p Pod) bool { return p.Name == pods[i].Name }); at >= 0 {
						last = s.previous[node][at]
					}
					if s.dropped++; s.dropped == 1 {
						s.example = fmt.Sprintf("pod %q at time %d, whose %s_usage is %d %s on a node of %d",
							pods[i].Name, step.Time.Unix(), r.name, *use/r.scale, r.unit, size/r.scale)
					}
					*use = min(*r.of(&last.Use), size)
				}
			}
		}
		if len(pods) > 0 {
			s.previous[node] = append(s.previous[node][:0], pods...)
		}
	}
}

// Notes say what has been dropped, if anything.
func (s *Sieve) Notes() []string {
	if s.dropped == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Readings above their node's size are impossible, and were dropped: %d in all, the first of %s. If there are many, check the units.", s.dropped, s.example)}
}

// resources describe the columns of each.
var resources = [...]struct {
	name, unit, mistaken string
	scale, leastNode     int64
	of                   func(*Resources) *int64
}{
	{"cpu", "millicores", "cores", 1, 500, func(r *Resources) *int64 { return &r.CPU }},
	{"memory", "MiB", "GiB", MiB, 800 * MiB, func(r *Resources) *int64 { return &r.Memory }},
}

// unitNotes compares each node with its pods' largest request and use, which are nil if it has none.
// A wrong unit is off by a factor of 1,000 or more.
func unitNotes(nodes []Node, largest []*Pod) (notes []string) {
	const tiny = 500
	for _, r := range resources {
		for _, doubt := range []struct {
			holds func(size, request, use int64) bool
			text  string
		}{
			{func(size, _, _ int64) bool { return size < r.leastNode }, "%[1]s in nodes.csv is too little for a node: it must be in %[2]s, not %[3]s"},
			{func(size, request, _ int64) bool { return size >= r.leastNode && request > 2*size }, "one pod's %[1]s_request is over twice the node's %[1]s: both must be in %[2]s"},
			{func(size, request, _ int64) bool { return request > 0 && request < size/tiny }, "every %[1]s_request is tiny beside the node's %[1]s: both must be in %[2]s, not %[3]s"},
			{func(size, _, use int64) bool { return use < size/tiny }, "every %[1]s_usage is tiny beside the node's %[1]s: both must be in %[2]s, not %[3]s"},
		} {
			var names []string
			for i := range nodes {
				if pod := largest[i]; pod != nil && doubt.holds(*r.of(&nodes[i].Capacity), *r.of(&pod.Request), *r.of(&pod.Use)) {
					names = append(names, nodes[i].Name)
				}
			}
			if len(names) > 0 {
				notes = append(notes, fmt.Sprintf("On %d of %d nodes, such as %q, %s.", len(names), len(nodes), names[0], fmt.Sprintf(doubt.text, r.name, r.unit, r.mistaken)))
			}
		}
	}
	return notes
}
