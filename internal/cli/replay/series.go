package replay

// columns is how many intervals a plot cuts the trace into.
const columns = 252

// series is one resource over time, at the resolution of a plot.
type series []column

// column sums the steps of one interval.
type column struct {
	steps                     float64
	requests, forecast, offer float64
	use                       float64 // the highest, not the sum: a mean would hide the bursts
	violated                  bool
}

func (s *series) at(i int) *column {
	if *s == nil {
		*s = make(series, columns)
	}
	return &(*s)[i]
}

func (s *series) add(m *moment) {
	c := s.at(m.column)
	c.steps++
	c.requests += m.requests
	c.forecast += m.guesses[byPolicy].peak
	c.offer += m.guesses[byPolicy].offer
	c.use = max(c.use, m.use)
}

// include adds a node to a cluster's series.
func (s *series) include(node series) {
	for i, n := range node {
		if n.steps > 0 {
			c := s.at(i)
			c.steps = 1
			c.requests += n.requests / n.steps
			c.forecast += n.forecast / n.steps
			c.offer += n.offer / n.steps
			c.use += n.use
		}
	}
}
