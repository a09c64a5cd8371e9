package cuts

import "gleaner.dev/gleaner/internal/rules/lending"

// UplinkFindings is what has been found out about the uplink.
type UplinkFindings struct {
	// Bandwidth is 0 in a direction where the link has not turned out slower than what is given.
	Bandwidth lending.Traffic `json:"bitsPerSecond"`
}

// follow passes over changes of less than a twentieth, since each change is written to disk.
func (f *UplinkFindings) follow(l *learner) {
	for way, stored := range f.Bandwidth {
		if found := l.found[way].bandwidth; max(found-stored, stored-found) > stored/20 {
			f.Bandwidth[way] = found
		}
	}
}

func (sh *shaper) findings() UplinkFindings { return sh.stored }

// recall takes a stored bandwidth as a start, since the node may have been resized or the file damaged. A rise tests it as
// soon as it holds a pod back, and harm lowers it like any other.
func (sh *shaper) recall(f UplinkFindings) {
	for way, bandwidth := range f.Bandwidth {
		if bandwidth >= leastBlamed && bandwidth <= fastestLink {
			sh.learner.found[way] = finding{bandwidth: bandwidth, tested: true}
			sh.stored.Bandwidth[way] = bandwidth
		}
	}
}
