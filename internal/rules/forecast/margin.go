package forecast

import "math"

// The weights of the margin's terms at caution 0, which is a risk of 1% before calibration.
// They were fitted together: after a change of method, run `make fit-forecast`.
const (
	// What pods have done before, they will do again.
	midWeight      = 0.83 // pods return to their peaks of the last days, each on its own
	longWeight     = 0.34 // and less often to older ones
	risingWeight   = 1.32 // a pod that is on the move may go all the way
	nodePeakWeight = 0.41 // pods that once peaked together may do so again

	// Daily cycles move together, so pods' usual peaks add up in full, but only as far as the node has seen
	// them coincide: the noise of many small pods does not.
	usualWeight, usualTogetherWeight, usualApartWeight = 0.52, 0.68, 0.575

	// A pod at a new high climbs on as it did in the last hour, by up to a share of its use.
	climbWeight, maxClimb = 1.2, 0.25

	// Pods may also do more. These terms grow with the root of the pods' size, so a small stir in a large pod counts.
	novelUsualWeight  = 0.117
	novelRecentWeight = 0.79
	useWeight         = 0.064 // even use that has never moved may

	// A young pod has not shown its bursts yet: expect some anyway, and those of its neighbours.
	infantWeight, infancy  = 0.28, hour
	neighbourWeight, youth = 2.4, 12 * hour
	burstinessMemory       = 7 * day

	// How fast the known and the novel terms grow with caution.
	knownGrowth, novelGrowth = 0.132, 0.374
)

// totals adds up a node's pods. Fields that hold sums of squares, or of products, treat the pods as independent.
type totals struct {
	use, unproven float64
	// promised is what the scheduler knows of: it lowers an offer as soon as requests grow.
	promised float64
	// Starting pods are in promised and these alone.
	startingUse, startingRequests, startingUnused float64

	trustedUse, climb, size, usual, atNodePeak, peaks float64

	mid2, long2, usual2, rising2, recentBySize float64
	infant2, young2, podLong2, podSize2        float64
}

func (s *totals) addStarting(request, use float64) {
	s.startingUse += use
	s.startingUnused += max(request-use, 0)
	s.startingRequests += request
	s.promised += request
}

func (s *totals) add(p *pod, slot int) {
	// Trust moves a pod from its request to its history, so that it is never charged for both.
	above := func(peak float64) float64 { return p.trust * max(peak-p.use, 0) }
	long, usual, size := above(p.long), above(p.usual(slot)), max(p.request, p.long)

	s.use += p.use
	s.unproven += (1 - p.trust) * p.unknown()
	s.promised += p.request
	if p.trust < 1 {
		s.promised += max(p.use-p.request, 0)
	}
	s.trustedUse += p.trust * p.use
	s.climb += min(max(p.trust*(p.use-p.floor)-long, 0), maxClimb*p.use, p.unknown())
	s.size += p.trust * size
	s.usual += usual
	s.atNodePeak += p.atNodePeak
	s.peaks += p.long

	s.mid2 += square(above(p.mid))
	s.long2 += square(long)
	s.usual2 += square(usual)
	s.rising2 += p.trust * (p.use - p.floor) * long
	s.recentBySize += above(p.recent) * size
	if p.id != SystemID {
		s.infant2 += square(above(p.request) / (1 + p.age/infancy))
		s.young2 += square(p.trust * p.unknown() / (1 + p.age/youth))
		s.podLong2 += square(long)
		s.podSize2 += square(size)
	}
}

// burstiness is between 0 and 1. The pods of a nearly empty node say little of those to come.
func (s *totals) burstiness(capacity float64) float64 {
	return s.podLong2 / max(s.podSize2, 1) * min(2*s.size/max(capacity, 1), 1)
}

// outlook is the forecast at every level of caution.
type outlook struct {
	use, unproven, limit float64
	margin
}

// margin holds the squares of its three parts at caution 0, and the most that doubt can grow to.
type margin struct{ known, novel, doubt, maxDoubt float64 }

func (s *totals) outlook(burstiness, capacity float64) outlook {
	nodePeak := max(s.atNodePeak-s.use, 0)
	usual2 := min(square(usualWeight*s.usual), square(usualTogetherWeight*nodePeak)+square(usualApartWeight)*s.usual2)
	return outlook{
		use:      s.use + s.startingUse,
		unproven: s.unproven + s.startingUnused,
		// A recorded node can be busier than its stated capacity.
		limit: max(capacity, s.peaks, s.use+s.startingUse),
		margin: margin{
			known: square(midWeight)*s.mid2 + square(longWeight)*s.long2 + usual2 +
				square(risingWeight)*s.rising2 + square(nodePeakWeight*nodePeak) + square(climbWeight*s.climb),
			novel: square(novelUsualWeight)*math.Sqrt(s.usual2)*s.size + square(novelRecentWeight)*s.recentBySize +
				square(useWeight*s.trustedUse),
			doubt:    square(infantWeight)*s.infant2 + square(neighbourWeight)*burstiness*s.young2,
			maxDoubt: s.young2,
		},
	}
}

// at rises with caution, which is ln(1% ÷ risk) before calibration.
func (m *margin) at(caution float64) float64 {
	known, novel := math.Exp(2*knownGrowth*caution), math.Exp(2*novelGrowth*caution)
	return math.Sqrt(m.known*known + m.novel*novel + min(m.doubt*novel, m.maxDoubt))
}

func (o *outlook) peak(caution float64) float64 {
	return min(o.use+o.unproven+o.at(caution), o.limit)
}

func square(v float64) float64 { return v * v }
