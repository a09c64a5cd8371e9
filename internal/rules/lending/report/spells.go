package report

import (
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// A pod is told of a spell once it has lasted longSpell, and again at intervals that are longer than those over which events merge.
	longSpell, tellAgainAfter = 5 * time.Minute, 15 * time.Minute
	// relief is how long a pod must run freely for its spell to end.
	relief = 30 * time.Second
)

// Spells follows the reclaimed pods that get less than three quarters of the CPU that they are lent, and want more. The zero one knows none.
type Spells struct {
	pods     map[types.UID]*spell
	observed time.Time
}

type spell struct {
	since, last, tellAt time.Time
	use, readings       int64
}

// LongSpell is what to tell a pod.
type LongSpell struct {
	Pod     reclaimed.Pod
	Message string
}

// Next takes a sample's pods, and returns those that are to be told now.
func (s *Spells) Next(now time.Time, pods []lending.ReclaimedPod) (long []LongSpell) {
	if now.Sub(s.observed) < time.Second {
		return nil
	}
	if s.pods == nil {
		s.pods = map[types.UID]*spell{}
	}
	s.observed = now
	maps.DeleteFunc(s.pods, func(_ types.UID, spell *spell) bool { return now.Sub(spell.last) > relief })
	for i := range pods {
		pod := &pods[i]
		enough, current := pod.Requests.CPU/4*3, s.pods[pod.UID]
		short := pod.Throttled && !pod.InTransit && pod.Use.CPU < enough
		if current == nil && !short {
			continue
		} else if current == nil {
			current = &spell{since: now, tellAt: now.Add(longSpell)}
			s.pods[pod.UID] = current
		}
		if short {
			current.last = now
		}
		// The moments between count too, or the figure would be that of the worst ones.
		current.use, current.readings = current.use+pod.Use.CPU, current.readings+1
		if short && !now.Before(current.tellAt) && current.use/current.readings < enough {
			current.tellAt = now.Add(tellAgainAfter)
			long = append(long, LongSpell{pod.Pod, fmt.Sprintf("for %.0f minutes the node's reclaimed pods have been at their CPU budget, and this one has had %dm of the %dm that it is lent",
				now.Sub(current.since).Minutes(), current.use/current.readings, pod.Requests.CPU)})
		}
	}
	return long
}
