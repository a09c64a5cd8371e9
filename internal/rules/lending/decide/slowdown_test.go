package decide

import (
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// burstyNode has had two days of a service that uses one core, and six for five minutes of each hour.
func burstyNode(t *testing.T, settings string) *testNode {
	n := newTestNode(t, settings)
	for step := range 2*288 + 6 {
		n.OnlinePodsUse.CPU = map[bool]int64{false: 1000, true: 6000}[step%12 == 0]
		n.online = []lending.OnlinePod{{UID: "web", Requests: reclaimed.Resources{CPU: 8000}, Use: n.OnlinePodsUse}}
		n.step(5 * time.Minute)
	}
	return n
}

func TestCPUIsLentBySlowdown(t *testing.T) {
	for settings, slowdown := range map[string]float64{`{}`: 1.1, `cpuHeadroom: {riskPercent: "1"}`: 1.1, `cpuHeadroom: {acceptedSlowdown: "1"}`: 1, `cpuHeadroom: {acceptedSlowdown: "1.25"}`: 1.25} {
		terms := burstyNode(t, settings).decision.Outlook.CPU
		// Over an hour, pods that request the offer get 8 cores or what they ask for, but 3 during the burst.
		offer := float64(terms.Offer)
		if got := offer / ((11*min(offer, 8000) + 3000) / 12); got > max(slowdown, 1.06) || offer < 6000*slowdown || terms.Firm != terms.Headroom || terms.Firm > 3000 {
			t.Errorf("%s: a slowdown of %.2f from %+v", settings, got, terms)
		}
	}
}

func TestANewPodLowersTheOfferAtOnce(t *testing.T) {
	n := newTestNode(t, `{}`)
	before := n.step(time.Second).Outlook.CPU.Offer
	n.online = []lending.OnlinePod{{UID: "new", Requests: reclaimed.Resources{CPU: 4000}}}
	if after := n.step(time.Second).Outlook.CPU.Offer; before != 9900 || after != 5500 {
		t.Errorf("the offer went from %d to %d", before, after)
	}
}

func TestABoostOfLimitsAloneCannotStarveBatch(t *testing.T) {
	n := newTestNode(t, `{}`)
	for _, uid := range []string{"a", "b", "c"} {
		n.online = append(n.online, lending.OnlinePod{UID: uid, Requests: reclaimed.Resources{CPU: 100}, Boost: 100_000})
		n.Boosts = append(n.Boosts, lending.Boost{Whole: 100_000})
	}
	if d := n.step(time.Second); d.CPUBudget != 4000 || d.Outlook.CPU.Offer < 4000 {
		t.Errorf("beside idle boosts the budget is %d, and the offer %d", d.CPUBudget, d.Outlook.CPU.Offer)
	}
	n.Boosts[0].Use, n.OnlinePodsUse.CPU = 9000, 9000
	n.step(time.Second)
	if d := n.step(time.Second); d.CPUBudget > 100 {
		t.Errorf("beside one that is used the budget is %d", d.CPUBudget)
	}
}

func TestAToleranceCostsItsNodeInProportionToThePod(t *testing.T) {
	n := burstyNode(t, `{}`)
	report := placement.ReportOf(&v1alpha1.NodeHeadroom{Status: *report.NewReporter(1).Next(n.now, &n.decision.Outlook)})
	for _, c := range []struct {
		own, resident reclaimed.Rate
		cpu           int64
		want          placement.Refusal
	}{
		{reclaimed.AnyRate, reclaimed.AnyRate, 5000, placement.Admitted},
		{2, reclaimed.AnyRate, 5000, placement.ShortOfFirmCPU},
		{reclaimed.AnyRate, 2, report.Offered.CPU - 200, placement.Admitted},
		{reclaimed.AnyRate, 2, report.Offered.CPU - 199, placement.ShortOfFirmCPU},
		{2, 2, 500, placement.Admitted},
	} {
		node := placement.Vacant(110, 0)
		node.Add(placement.Tenant{Lent: reclaimed.Resources{CPU: 100}, Tolerance: c.resident})
		if got := placement.Fit(&placement.Tenant{Lent: reclaimed.Resources{CPU: c.cpu}, Tolerance: c.own}, &report, &node, time.Time{}); got.Refusal != c.want {
			t.Errorf("%+v: %+v on %+v", c, got, report)
		}
	}
}
