package reclaimed

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

func TestOnlyThePresentRunCounts(t *testing.T) {
	// The stored status is still that of Job a.
	group := &podgroup.PodGroup{
		Spec:   podgroup.PodGroupSpec{MinMember: 3},
		Status: podgroup.PodGroupStatus{Phase: podgroup.PodGroupRunning, OccupiedBy: "a", Running: 1, Succeeded: 2},
	}
	for pods, want := range map[string]struct {
		missing int
		short   bool
	}{
		"Sa Sa Ra":          {0, false},
		"Sa Sa Wa":          {1, true},
		"Sa Sa Ra Wa Wa Wa": {2, false},
		"Sa Sa Sa Wb":       {3, true},
		"Sa Sa Sa Rb Rb":    {1, true},
		"Sa Sa Sa Sb Rb Rb": {0, false},
	} {
		if run := PresentRun(group, members(pods)); run.Missing() != want.missing || run.Short() != want.short {
			t.Errorf("%q misses %d, and short is %t, want %+v", pods, run.Missing(), run.Short(), want)
		}
	}
	pods := members("Fa Fb Rb")
	if run := PresentRun(group, pods); run.Has(pods[0]) || !run.Has(pods[1]) || run.Group.Status.Failed != 1 {
		t.Errorf("the failures of two runs are not told apart: %+v", run.Group.Status)
	}
}

func TestAnImpliedGroupCountsEachSuccessOnce(t *testing.T) {
	pods := members("Sa Ra Ra Wa")
	if PresentRun(nil, pods) != nil {
		t.Fatal("a gang without a size has a run")
	}
	for i, quorum := range []string{"4", "4", "4", "3"} {
		pods[i].Annotations = map[string]string{AnnotationQuorum: quorum}
	}
	for _, pods := range [][]*corev1.Pod{pods, pods[:3]} {
		if run := PresentRun(nil, pods); !run.Short() {
			t.Errorf("with %d pods it is not short: %+v", len(pods), run.Group)
		}
	}
	if run := PresentRun(nil, pods); run.Missing() != 1 {
		t.Errorf("it misses %d, want 1", run.Missing())
	}
}
