package trial

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func heldReport(name string, now time.Time) *v1alpha1.NodeHeadroom {
	return &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.NodeHeadroomStatus{
		UpdateTime: metav1.NewTime(now),
		CPU:        &v1alpha1.Terms{ReclaimedUse: resource.MustParse("8"), Budget: resource.MustParse("10")},
		Protections: []v1alpha1.Protection{
			{Resource: v1alpha1.ProtectionCPU, State: v1alpha1.ProtectionLimiting, Reason: v1alpha1.ReasonHeld},
			{Resource: v1alpha1.ProtectionDisk, State: v1alpha1.ProtectionReady},
			{Resource: v1alpha1.ProtectionNetwork, State: v1alpha1.ProtectionReady},
			{Resource: v1alpha1.ProtectionPageCache, State: v1alpha1.ProtectionUnavailable},
		},
	}}
}

func TestOnlyACompleteHoldCanShowThatThereIsNoHarm(t *testing.T) {
	type status = v1alpha1.NodeHeadroomStatus
	now := time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		edit func(*status)
		gap  string
	}{
		"every node is held":       {func(*status) {}, ""},
		"an idle node is not":      {func(s *status) { s.CPU, s.Protections = &v1alpha1.Terms{}, nil }, ""},
		"a busy node is not":       {func(s *status) { s.Protections[0].Reason = "" }, "node b did not report the hold"},
		"an unmeasured one is not": {func(s *status) { s.CPU, s.Protections = nil, nil }, "node b did not report the hold"},
		"a clock is fast":          {func(s *status) { s.Protections[0].Reason, s.UpdateTime = "", metav1.NewTime(now.Add(time.Hour)) }, "1h0m0s ahead"},
		"an agent has stopped":     {func(s *status) { s.UpdateTime = metav1.NewTime(now.Add(-time.Hour)) }, "outdated report"},
		"no disk limits":           {func(s *status) { s.Protections[1].State = v1alpha1.ProtectionUnavailable }, "Disk protection Unavailable"},
		"no network limits":        {func(s *status) { s.Protections[2].State = v1alpha1.ProtectionUnavailable }, "Network protection Unavailable"},
		"network limits are off":   {func(s *status) { s.Protections[2].State = v1alpha1.ProtectionOff }, "Network protection Off"},
	} {
		t.Run(name, func(t *testing.T) {
			batch, second := Batch{Nodes: 2}, heldReport("b", now)
			c.edit(&second.Status)
			batch.add(now, heldReport("a", now), "")
			batch.add(now, second, "")
			r := judgeWith(1, func(_ int, s *Slot) { s.Batch = batch })
			if sound := c.gap == ""; r.Conclusive != sound || (r.High != nil) != sound || strings.Contains(r.Verdict, "No harm") != sound || !strings.Contains(r.Verdict, c.gap) {
				t.Errorf("without harm the verdict is %q, and conclusive is %t", r.Verdict, r.Conclusive)
			}
			if r := judgeWith(3, func(_ int, s *Slot) { s.Batch = batch }); !r.Conclusive || !strings.Contains(r.Verdict, "services noticed") {
				t.Errorf("with harm the verdict is %q", r.Verdict)
			}
		})
	}
}

func TestPairsWithoutAHoldAreLeftOutWhileTheyAreFew(t *testing.T) {
	for spoilt, want := range map[int]string{1: "No harm", 3: "No harm", 4: "cannot tell", 12: "no node reported the hold"} {
		r := judgeWith(1, func(i int, s *Slot) {
			if i < 2*spoilt {
				s.Batch.HeldNodes = 0
			}
		})
		if !strings.Contains(r.Verdict, want) || r.Conclusive != (want == "No harm") || r.Conclusive && r.Pairs != 12-spoilt {
			t.Errorf("with %d of 12 pairs spoilt, %d are compared, and the verdict is %q", spoilt, r.Pairs, r.Verdict)
		}
	}
}

func judgeWith(harm float64, edit func(i int, s *Slot)) *Result {
	slots := simulated(rand.New(rand.NewPCG(2, 2)), 12, harm)
	for i := range slots {
		edit(i, &slots[i])
	}
	return Judge(slots)
}
