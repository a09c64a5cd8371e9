package simulate

import (
	"slices"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// frontier is those of some offers that no other covers.
type frontier struct {
	offers []reclaimed.Resources
	most   reclaimed.Resources // of each resource
}

func (f *frontier) add(offer reclaimed.Resources) {
	if !f.holds(offer) {
		f.offers = append(slices.DeleteFunc(f.offers, func(other reclaimed.Resources) bool { return other.Within(offer) }), offer)
		f.most = f.most.Most(offer)
	}
}

func (f *frontier) holds(size reclaimed.Resources) bool {
	return size.Within(f.most) && slices.ContainsFunc(f.offers, size.Within)
}

// LargestOffer is the most of each resource that any node has offered.
func (c *Cluster) LargestOffer() reclaimed.Resources { return c.everOffered.most }

// surveyOffers follows a round of reports.
func (c *Cluster) surveyOffers() {
	c.offers = frontier{offers: c.offers.offers[:0]}
	for _, h := range c.hosts {
		c.offers.add(h.offered)
	}
	for _, offer := range c.offers.offers {
		c.everOffered.add(offer)
	}
	c.sortBySize()
}

// whyNoRoom is admission's last question about a pod that a rule would adopt.
func (c *Cluster) whyNoRoom(job *trace.Job, size reclaimed.Resources) trace.Reason {
	switch {
	case !c.offers.holds(size):
		return trace.TooLarge
	case !job.Ownerless:
		return 0
	}
	var offered, free, arriving reclaimed.Resources
	for _, p := range c.waiting {
		if p.since < c.clock-pace {
			return trace.NoAmpleRoom
		}
		arriving = arriving.Add(p.size)
	}
	for _, h := range c.hosts {
		offered, free = offered.Add(h.offered), free.Add(h.free())
	}
	spare := adoption.Spare(offered, free.Sub(arriving))
	if !slices.ContainsFunc(c.hosts, func(h *host) bool { return adoption.Ample(size, spare, h.free()) }) {
		return trace.NoAmpleRoom
	}
	return 0
}
