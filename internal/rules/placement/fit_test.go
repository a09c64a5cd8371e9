package placement

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestFit(t *testing.T) {
	now := time.Unix(1000, 0)
	lent := func(cpu, memory int64, tolerance reclaimed.Rate) Tenant {
		return Tenant{Lent: reclaimed.Resources{CPU: cpu, Memory: memory}, Tolerance: tolerance}
	}
	online := func(cpu int64) Tenant {
		return Tenant{Online: reclaimed.Resources{CPU: cpu}, Tolerance: reclaimed.AnyRate}
	}
	short := func(refusal Refusal, cpu, memory int64) Verdict {
		return Verdict{Refusal: refusal, Shortfall: reclaimed.Resources{CPU: cpu, Memory: memory}}
	}
	const anyRate, huge = reclaimed.AnyRate, reclaimed.Saturated
	for name, test := range map[string]struct {
		edit      func(*Report)
		residents []Tenant
		pod       Tenant
		want      Verdict
	}{
		"the offer can be filled exactly": {residents: []Tenant{lent(7000, 50, anyRate)}, pod: lent(1000, 50, anyRate)},
		"both shortfalls are given":       {pod: lent(8001, 102, anyRate), want: short(ShortOfCPU, 1, 2)},
		"memory alone can be short":       {pod: lent(1, 101, anyRate), want: short(ShortOfMemory, 0, 1)},
		"a missing report":                {edit: func(r *Report) { *r = Report{} }, pod: lent(1, 1, anyRate), want: short(NoReport, 0, 0)},
		"an old report":                   {edit: func(r *Report) { r.Time = now.Add(-1) }, pod: lent(1, 1, anyRate), want: short(OutdatedReport, 0, 0)},
		"a node that is not lending":      {edit: func(r *Report) { r.Lending = false }, pod: lent(1, 1, anyRate), want: short(NotLending, 0, 0)},

		"online pods that the report knows cost nothing": {residents: []Tenant{online(2000)}, pod: lent(8000, 1, anyRate)},
		"later ones come off the offer":                  {residents: []Tenant{online(5000)}, pod: lent(8000, 1, anyRate), want: short(ShortOfCPU, 3000, 0)},
		"those that have left add nothing":               {pod: lent(8001, 1, anyRate), want: short(ShortOfCPU, 1, 0)},
		"a resource that the pod does not ask for":       {edit: func(r *Report) { r.Offered.Memory = 0 }, pod: lent(1, 0, anyRate)},
		"the last slots are reserved":                    {residents: []Tenant{online(0), online(0), online(0)}, pod: lent(1, 1, anyRate), want: short(ShortOfSlots, 0, 0)},

		"a rate equal to the tolerance": {pod: lent(6000, 1, 1.5)},
		"past the pod's tolerance":      {pod: lent(6001, 1, 1.5), want: short(PastOwnTolerance, 1, 0)},
		"past a resident's":             {residents: []Tenant{lent(4000, 1, 1.25)}, pod: lent(1500, 1, 2), want: short(PastResidentTolerance, 500, 0)},
		"past the node's cap":           {edit: func(r *Report) { r.MaxRate = 1 }, pod: lent(4001, 1, 9), want: short(PastOwnTolerance, 1, 0)},
		"no budget and no tolerance":    {edit: func(r *Report) { r.CPUBudget = 0 }, pod: lent(1, 1, anyRate)},
		"no budget and any stated one":  {edit: func(r *Report) { r.CPUBudget = 0 }, pod: lent(1, 1, 1000), want: short(PastOwnTolerance, 1, 0)},

		"an uncountable request does not fit an uncountable offer": {
			edit: func(r *Report) { r.Offered.Memory = huge }, pod: lent(1, huge, anyRate), want: short(ShortOfMemory, 0, 1),
		},
		"uncountable residents do not wrap around": {
			residents: []Tenant{lent(1, huge, anyRate), lent(1, huge, anyRate)}, pod: lent(1, 2, anyRate), want: short(ShortOfMemory, 0, huge-100),
		},
	} {
		t.Run(name, func(t *testing.T) {
			report := Report{
				Time: now, Lending: true, CPUBudget: 4000, MaxRate: anyRate,
				Offered: reclaimed.Resources{CPU: 8000, Memory: 100}, OnlineRequests: reclaimed.Resources{CPU: 2000},
			}
			if test.edit != nil {
				test.edit(&report)
			}
			node := Vacant(13, 10)
			for _, resident := range test.residents {
				node.Add(resident)
			}
			if got := Fit(&test.pod, &report, &node, now); got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestAdmittedPodsNeverExceedTheOfferOrATolerance(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amount := rapid.OneOf(rapid.Int64Range(1, 10_000), rapid.Int64Range(1, reclaimed.Saturated))
		report := Report{
			Time: time.Unix(1, 0), Lending: true, MaxRate: reclaimed.AnyRate,
			Offered:   reclaimed.Resources{CPU: amount.Draw(t, "offer")},
			CPUBudget: rapid.Int64Range(0, 10_000).Draw(t, "budget"),
		}
		node, left, strictest := Vacant(110, 10), report.Offered.CPU, int64(0)
		for range 20 {
			pod := Tenant{Lent: reclaimed.Resources{CPU: amount.Draw(t, "request")}, Tolerance: reclaimed.AnyRate}
			tolerance := rapid.Int64Range(0, 5).Draw(t, "tolerance")
			if tolerance > 0 {
				pod.Tolerance = reclaimed.Rate(tolerance)
			}
			if Fit(&pod, &report, &node, report.Time).Refusal != Admitted {
				continue
			}
			node.Add(pod)
			if tolerance > 0 && (strictest == 0 || tolerance < strictest) {
				strictest = tolerance
			}
			if left -= pod.Lent.CPU; left < 0 || strictest > 0 && report.Offered.CPU-left > strictest*report.CPUBudget {
				t.Fatalf("%d of the offer is left, with a tolerance of %d", left, strictest)
			}
		}
	})
}

func TestReportOf(t *testing.T) {
	at := func(seconds int64) *metav1.Time { return new(metav1.Unix(seconds, 0)) }
	headroom := &v1alpha1.NodeHeadroom{}
	if ReportOf(nil) != (Report{}) || ReportOf(headroom) != (Report{}) {
		t.Error("a missing or unwritten NodeHeadroom makes a report")
	}
	headroom.ManagedFields = []metav1.ManagedFieldsEntry{
		{Subresource: "status", Time: at(100)}, {Subresource: "status", Time: at(200)}, {Time: at(300)},
	}
	headroom.Status.Offered = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1E")}
	for claimed, want := range map[int64]int64{50: 50, 900: 200} {
		headroom.Status.UpdateTime = *at(claimed)
		wanted := Report{Time: at(want).Time, Offered: reclaimed.Resources{CPU: reclaimed.Saturated}, MaxRate: reclaimed.AnyRate}
		if got := ReportOf(headroom); got != wanted {
			t.Errorf("with an updateTime of %d: got %+v, want %+v", claimed, got, wanted)
		}
	}
}

func TestASmallNodeReservesFewSlots(t *testing.T) {
	for slots, want := range map[int]int{0: 0, 4: 1, 17: 2, 58: 6, 110: 10, 737: 10} {
		if got := ReservedSlots(slots, nil); got != want || ReservedSlots(slots, new(int32(0))) != 0 {
			t.Errorf("of %d slots, %d are reserved, want %d", slots, got, want)
		}
	}
}
