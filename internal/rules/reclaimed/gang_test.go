package reclaimed

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

// members makes a pod of each word: its state (Waiting, Bound, Running, Terminating, Succeeded or Failed), then its owner.
func members(words string) (pods []*corev1.Pod) {
	for word := range strings.FieldsSeq(words) {
		pod := &corev1.Pod{}
		pod.Status.Phase = map[byte]corev1.PodPhase{'R': corev1.PodRunning, 'T': corev1.PodRunning, 'S': corev1.PodSucceeded, 'F': corev1.PodFailed}[word[0]]
		if word[0] != 'W' {
			pod.Spec.NodeName = "node"
		}
		if word[0] == 'T' {
			pod.DeletionTimestamp = &metav1.Time{}
		}
		if owner := word[1:]; owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{UID: types.UID(owner), Controller: new(true)}}
		}
		pods = append(pods, pod)
	}
	return pods
}

func TestAGangOfThreeFollowsItsPods(t *testing.T) {
	for name, steps := range map[string][][2]string{
		"a straggler is replaced, and the group is used again": {
			{"W W", "Pending, needs 3"}, {"W W W", "Scheduling, needs 3"}, {"R R R", "Running, needs 3"},
			{"F R R", "Failed, needs 3"}, {"F S S", "Failed, needs 3"}, {"F S S W", "Scheduling, needs 1"},
			{"F S S R", "Running, needs 1"}, {"F S S S", "Finished, needs 3"},
			{"F S S S W", "Pending, needs 3"}, {"S S S R R R", "Running, needs 3"}, {"S S S S S W", "Scheduling, needs 1"},
			{"", "Pending, needs 3"},
		},
		"another Job takes over from one that failed": {
			{"Ra Ra Ra", "Running, needs 3"}, {"Fa Sa Sa", "Failed, needs 3"}, {"Fa Sa Sa Wb", "Pending, needs 3"},
			{"Fa Sa Sa Sb Sb", "Pending, needs 3"}, {"Fa Sa Sa Sb Sb Wb", "Scheduling, needs 1"},
		},
		"members of two owners make one run": {
			{"Wa Wa", "Pending, needs 3"}, {"Ra Ra Rb", "Running, needs 3"}, {"Sa Sa", "Pending, needs 3"}, {"Sa Sa Wb", "Scheduling, needs 1"},
		},
		"a Job begins before the last has ended": {
			{"Sa Sa Ra", "Running, needs 1"}, {"Sa Sa Ra Rb Rb Rb", "Running, needs 1"},
			{"Sa Sa Sa Rb Rb Rb", "Running, needs 3"}, {"Sa Sa Sa Rb Rb", "Pending, needs 3"},
		},
		"a driver outlasts a full set of workers": {{"Ra Ra Ra Rb", "Running, needs 3"}, {"Sa Sa Sa Wb", "Scheduling, needs 0"}},
		"a Job has more completions than members": {{"Sa Sa Sa", "Finished, needs 3"}, {"Sa Sa Sa Wa", "Scheduling, needs 0"}},
		"a fourth member outlasts the rest":       {{"S S S R", "Running, needs 0"}},
		"a full set waits beside old successes":   {{"S S W W W", "Scheduling, needs 3"}},
	} {
		group := &podgroup.PodGroup{Spec: podgroup.PodGroupSpec{MinMember: 3}}
		for _, step := range steps {
			pods := members(step[0])
			group.Status = GangStatus(group, pods)
			_, waiting := LiveMembers(pods)
			if got := fmt.Sprintf("%s, needs %d", group.Status.Phase, Quorum(group, len(waiting))); got != step[1] {
				t.Errorf("%s: with %q it is %s, want %s", name, step[0], got, step[1])
			}
			if again := GangStatus(group, pods); again != group.Status {
				t.Errorf("%s: with %q the status goes on from %+v to %+v", name, step[0], group.Status, again)
			}
		}
	}
}

func TestSpareMembersAreTheSameByStatusAndByPods(t *testing.T) {
	for pods, want := range map[string]int{"R R R": 0, "R R R R": 1, "R R R T": 0, "S R R R": 1, "S S R": 0, "F R R R": 0, "R R R W": 0} {
		group := &podgroup.PodGroup{Spec: podgroup.PodGroupSpec{MinMember: 3}}
		group.Status = GangStatus(group, members(pods))
		bound, _ := LiveMembers(members(pods))
		if byStatus, byPods := Spare(group), len(bound)-Quorum(group, 0); byStatus != want || byPods != want {
			t.Errorf("%q has %d spare by its status and %d by its pods, want %d", pods, byStatus, byPods, want)
		}
	}
}
