package inspect

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestTheAdviceFitsWhatHoldsAPodBack(t *testing.T) {
	pause := func(status *v1alpha1.NodeHeadroomStatus) {
		status.Conditions[0].Status, status.Conditions[0].Reason = metav1.ConditionFalse, v1alpha1.ReasonPaused
	}
	for name, c := range map[string]struct {
		millicores, lent int64
		edit             func(*v1alpha1.NodeHeadroomStatus)
		nodePaused       bool
		want, unwanted   string
	}{
		"a budget that has only just come back": {
			millicores: 500, edit: func(s *v1alpha1.NodeHeadroomStatus) { s.CPUBudget = new(resource.MustParse("30m")) },
			want: "the budget on n1 is back at 2 CPU", unwanted: "wait for online use",
		},
		"no CPU on offer": {
			millicores: 500, edit: func(s *v1alpha1.NodeHeadroomStatus) { delete(s.Offered, corev1.ResourceCPU) },
			want: "it can lend 0 CPU and 1Gi", unwanted: "larger than",
		},
		"residents that the caller may not list": {millicores: 500, lent: 2000, want: "to give back 500m", unwanted: "priority"},
		"a pod larger than the node":             {millicores: 5000, want: "larger than the whole node", unwanted: "raise the offer"},
		"a paused node":                          {millicores: 500, edit: pause, nodePaused: true, want: "kubectl gleaner resume n1", unwanted: "NODE"},
		"a paused cluster":                       {millicores: 500, edit: pause, want: "kubectl gleaner resume", unwanted: "resume n1"},
	} {
		s := &Snapshot{Now: time.Unix(1000, 0), Scheduler: parseScheduler("")}
		node, room := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}, reclaimed.Resources{CPU: 4000, Memory: 8 << 30}.List()
		room[corev1.ResourcePods] = resource.MustParse("110")
		if node.Status.Capacity, node.Status.Allocatable = room, room; c.nodePaused {
			node.Annotations = map[string]string{v1alpha1.AnnotationPaused: "true"}
		}
		status := v1alpha1.NodeHeadroomStatus{
			UpdateTime: metav1.NewTime(s.Now), Offered: reclaimed.Resources{CPU: 2000, Memory: 1 << 30}.List(), MaxSuppressionToleranceRate: "5",
			CPUBudget: new(resource.MustParse("2")), CPU: &v1alpha1.Terms{Budget: resource.MustParse("2")},
			Conditions: []metav1.Condition{{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue}},
		}
		if c.edit != nil {
			c.edit(&status)
		}
		tenant := &placement.Tenant{Lent: reclaimed.Resources{CPU: c.millicores, Memory: 1 << 20}, Tolerance: reclaimed.AnyRate}
		n := s.Add(node, &v1alpha1.NodeHeadroom{Status: status})
		n.Occupancy.Lent.CPU = c.lent
		reason, advice := s.describe(tenant, s.try(tenant, n))
		if got := reason + "\n" + strings.Join(advice, "\n"); !strings.Contains(got, c.want) || strings.Contains(got, c.unwanted) {
			t.Errorf("with %s it says:\n%s", name, got)
		}
	}
}
