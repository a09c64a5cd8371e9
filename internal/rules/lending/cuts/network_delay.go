package cuts

import (
	"math"
	"slices"
	"time"
)

const (
	// Delays well below slightDelay are all the same to a service.
	slightDelay = 100 * time.Microsecond
	// Harm is a delay of at least twice the usual one.
	harmfulRise = math.Ln2
	// A reading counts in full as harm if no more than rareShare of the usual ones are raised.
	// More than commonShare is not believed, so that a raised reading always counts for about an eighth or more.
	rareShare, commonShare = 0.1, 0.75
	// What is usual is taken from so many readings.
	spreadOf = 64
)

// congestion sums up connections' delays as the mean of their logarithms. A full uplink delays them all, and so moves it far.
// A few bad paths across the internet move it little, and connections that never leave the node cannot hide the others.
func congestion(delays []time.Duration) float64 {
	var sum float64
	for _, delay := range delays {
		sum += math.Log1p(float64(delay) / float64(slightDelay))
	}
	return sum / float64(max(len(delays), 1))
}

// spread is the congestion of a run of readings. Its zero value is that of a link with no delay.
//
// Noise, such as a delayed acknowledgement, can be as long as a full queue. But it spares some readings and a queue spares none,
// so harm is judged by the floor and not by the mean.
type spread struct {
	readings   [spreadOf]float64 // the oldest first
	floor, top float64           // which leave out the lowest sixth and the highest twentieth
	noisy      float64           // the share of the readings that are raised
}

// spreadLike repeats a few readings, so that they weigh as much as a full run.
func spreadLike(readings ...float64) (s spread) {
	for i := range s.readings {
		s.readings[i] = readings[i%len(readings)]
	}
	s.measure()
	return s
}

func (s *spread) add(congestion float64) {
	copy(s.readings[:], s.readings[1:])
	s.readings[spreadOf-1] = congestion
	s.measure()
}

func (s *spread) measure() {
	sorted := s.readings
	slices.Sort(sorted[:])
	s.floor, s.top = sorted[spreadOf/6], sorted[spreadOf*19/20]
	calm, _ := slices.BinarySearch(sorted[:], s.floor+harmfulRise)
	s.noisy = 1 - float64(calm)/spreadOf
}

func (s *spread) raised(congestion float64) bool { return congestion > s.floor+harmfulRise }

// weigh adds a reading to the evidence of harm, which counts in readings on a quiet link.
// Where noise often raises readings, it takes as many more of them as make the run equally unlikely.
func (s *spread) weigh(evidence, congestion float64) float64 {
	switch {
	case !s.raised(congestion):
		return max(evidence-1, 0)
	case congestion > s.top+harmfulRise || s.noisy <= rareShare:
		return evidence + 1
	default:
		return evidence + s.weight()
	}
}

// weight is that of a reading which noise could have raised, as a likelihood ratio.
func (s *spread) weight() float64 {
	// Harm is taken to spare a reading so many times less often than noise does.
	const odds = (1 - rareShare) / rareShare
	noisy := min(s.noisy, commonShare)
	return math.Log((1-(1-noisy)/odds)/noisy) / math.Log(odds)
}

// evidenceIn weighs all of another's readings.
func (s *spread) evidenceIn(other *spread) (evidence float64) {
	for _, congestion := range other.readings {
		evidence = s.weigh(evidence, congestion)
	}
	return evidence
}

func (s *spread) steadierThan(other *spread) bool {
	return s.top < other.top-harmfulRise && s.floor < other.floor+harmfulRise/2
}
