package headroom

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/reports"
)

func cores(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func lendingReport(updated time.Time) *v1alpha1.NodeHeadroom {
	return &v1alpha1.NodeHeadroom{
		ObjectMeta: metav1.ObjectMeta{Name: "node"},
		Status: v1alpha1.NodeHeadroomStatus{
			UpdateTime: metav1.NewTime(updated), Offered: cores("8"), OnlineRequests: cores("8"),
			CPUBudget: new(resource.MustParse("8")), MaxSuppressionToleranceRate: "5",
			Conditions: []metav1.Condition{{Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue}},
		},
	}
}

func testLedger(pods ...*corev1.Pod) (*ledger, *clocktesting.FakeClock) {
	clock := clocktesting.NewFakeClock(time.Unix(1_000_000, 0))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}
	return newLedger(new(config.DefaultHeadroomArgs()), clock, cache.NewSnapshot(pods, []*corev1.Node{node})), clock
}

func TestReportAge(t *testing.T) {
	const untracked = -1
	for name, test := range map[string]struct {
		initial                bool
		claimed, written, want time.Duration
	}{
		"a change counts from now, though the node is behind": {claimed: time.Hour},
		"or ahead":                                        {claimed: -time.Hour},
		"at start-up an old updateTime counts":            {initial: true, claimed: time.Hour, written: time.Minute, want: time.Hour},
		"and so does an old write":                        {initial: true, claimed: -time.Hour, written: time.Minute, want: time.Minute},
		"if both are ahead of us it is now":               {initial: true, claimed: -time.Hour, written: -time.Minute},
		"an untracked write is believed":                  {initial: true, claimed: time.Minute, written: untracked, want: time.Minute},
		"unless it is ahead: then it is the object's age": {initial: true, claimed: -time.Hour, written: untracked, want: 24 * time.Hour},
	} {
		l, clock := testLedger()
		report := lendingReport(clock.Now().Add(-test.claimed))
		report.CreationTimestamp.Time = clock.Now().Add(-24 * time.Hour)
		if test.written != untracked {
			report.ManagedFields = []metav1.ManagedFieldsEntry{{Subresource: "status", Time: new(metav1.NewTime(clock.Now().Add(-test.written)))}}
		}
		l.record(nil, reports.DigestOf(report), test.initial)
		clock.Step(time.Second)
		relabelled := report.DeepCopy()
		relabelled.Labels = map[string]string{"is": "no heartbeat"}
		l.record(reports.DigestOf(report), reports.DigestOf(relabelled), false)
		if _, age := l.survey(); age != test.want+time.Second {
			t.Errorf("%s: a second later its age is %v, want %v", name, age, test.want+time.Second)
		}
	}
}

func TestOnlyAReportThatMakesRoomWakesPods(t *testing.T) {
	type status = v1alpha1.NodeHeadroomStatus
	for name, test := range map[string]struct {
		after time.Duration
		edit  func(*status)
		want  bool
	}{
		"a heartbeat":             {time.Minute, func(*status) {}, false},
		"a heartbeat after a gap": {time.Hour, func(*status) {}, true},
		"a smaller offer":         {time.Minute, func(s *status) { s.Offered = cores("7") }, false},
		"a larger offer":          {time.Minute, func(s *status) { s.Offered = cores("9") }, true},
		"a larger budget":         {time.Minute, func(s *status) { s.CPUBudget = new(resource.MustParse("9")) }, true},
		"more known online pods":  {time.Minute, func(s *status) { s.OnlineRequests = cores("9") }, true},
		"no more cap":             {time.Minute, func(s *status) { s.MaxSuppressionToleranceRate = "" }, true},
		"more, but not lending":   {time.Minute, func(s *status) { s.Offered, s.Conditions = cores("9"), nil }, false},
	} {
		l, clock := testLedger()
		before := lendingReport(clock.Now())
		l.record(nil, reports.DigestOf(before), false)
		clock.Step(test.after)
		after := lendingReport(clock.Now())
		test.edit(&after.Status)
		if got := l.record(reports.DigestOf(before), reports.DigestOf(after), false); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPreemptionsVariantsOfANodeLeaveItsSummaryAlone(t *testing.T) {
	var pods []*corev1.Pod
	for i := range 3 {
		requests := corev1.ResourceList{v1alpha1.ResourceMilliCPU: resource.MustParse("1000")}
		pods = append(pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))},
			Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
		})
	}
	l, clock := testLedger(pods...)
	l.record(nil, reports.DigestOf(lendingReport(clock.Now())), false)
	node, err := l.snapshot.NodeInfos().Get("node")
	if err != nil {
		t.Fatal(err)
	}
	variant := node.Snapshot()
	if err := variant.RemovePod(klog.Background(), pods[0]); err != nil {
		t.Fatal(err)
	}
	_, whole := l.lookUp(node)
	_, without := l.lookUp(variant)
	if whole.Lent.CPU != 3000 || without.Lent.CPU != 2000 {
		t.Errorf("got %d and %d millicores, want 3000 and 2000", whole.Lent.CPU, without.Lent.CPU)
	}
	if allocations := testing.AllocsPerRun(1, func() { l.lookUp(node) }); allocations > 0 || l.accounts["node"].generation != node.GetGeneration() {
		t.Errorf("the node was summed up again, with %v allocations", allocations)
	}
}
