package offer

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Terms are v1alpha1.Terms as numbers: millicores or bytes.
type Terms struct {
	Capacity, Ceiling               int64
	OnlineUse, SystemUse            int64
	OnlineForecast                  int64
	NewPods, Boosted, KeptCache     int64
	Budget, Headroom                int64
	Oversold, Firm, Offer           int64 // Firm is the offer that the forecast peak leaves
	ReclaimedRequests, ReclaimedUse int64
	// OnlineExpected and Stretched are set if BySlowdown, which is for CPU.
	BySlowdown                bool
	OnlineExpected, Stretched int64
}

// complete derives the remaining terms from use and the forecast.
func (t *Terms) complete(rule Rule, oversellRate float64) *Terms {
	t.Ceiling = rule.Ceiling
	t.Budget = rule.Room(t.OnlineUse)
	t.Headroom = rule.Room(t.OnlineForecast)
	t.Oversold = reclaimed.Scale(t.Headroom, oversellRate)
	t.Firm = rule.Offer(t.Oversold)
	t.Offer = t.Firm
	return t
}

// stretch raises a complete offer to what the expected use leaves. A miss only slows reclaimed pods, so CPU need not be lent against a peak.
func (t *Terms) stretch(rule Rule, expected int64, slowdown, oversellRate float64) {
	t.BySlowdown, t.OnlineExpected = true, expected
	t.Stretched = reclaimed.Scale(rule.Stretch(expected, slowdown), oversellRate)
	t.Offer = rule.Offer(t.Stretched)
}

// API returns the terms as a report has them. Those that were not measured are nil.
func (t *Terms) API(quantity func(int64) resource.Quantity) *v1alpha1.Terms {
	if t == nil {
		return nil
	}
	terms := &v1alpha1.Terms{
		Capacity: quantity(t.Capacity), Ceiling: quantity(t.Ceiling),
		OnlineUse: quantity(t.OnlineUse), SystemUse: quantity(t.SystemUse), OnlineForecast: quantity(t.OnlineForecast),
		NewPods: quantity(t.NewPods), Boosted: quantity(t.Boosted), KeptCache: quantity(t.KeptCache),
		Budget: quantity(t.Budget), Headroom: quantity(t.Headroom), Oversold: quantity(t.Oversold), Offer: quantity(t.Offer),
		ReclaimedRequests: quantity(t.ReclaimedRequests), ReclaimedUse: quantity(t.ReclaimedUse),
	}
	if t.BySlowdown {
		terms.OnlineExpected, terms.Stretched = new(quantity(t.OnlineExpected)), new(quantity(t.Stretched))
	}
	return terms
}
