package integration

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// team is another namespace on the scene's nodes.
func (s scene) team(weight, label string) scene {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "team-", Annotations: map[string]string{v1alpha1.AnnotationShareWeight: weight}, Labels: map[string]string{v1alpha1.LabelTeam: label},
	}}
	must(s.t, s.AddNamespace(s.t.Context(), namespace))
	s.ns = namespace.Name
	return s
}

// finish removes so many of the bound pods with this prefix.
func (s scene) finish(prefix string, count int) {
	s.t.Helper()
	for _, pod := range s.pods(s.t, s.ns) {
		if count > 0 && pod.Spec.NodeName != "" && strings.HasPrefix(pod.Name, prefix) {
			s.remove(s.t, &pod)
			count--
		}
	}
}

func (s scene) expectRunning(prefix string, running, waiting int) {
	s.t.Helper()
	want := map[string]int{"a": running, "refused": waiting}
	maps.DeleteFunc(want, func(_ string, count int) bool { return count == 0 })
	s.expect(prefix, want)
}

// flooded has one node of so many cores, all held by a team that has as many pods waiting.
func (c cluster) flooded(t *testing.T, cores int) scene {
	s := c.scene(t)
	s.lend(fmt.Sprint(cores))
	s.batches("flood", 2*cores, "1")
	s.expectRunning("flood", cores, cores)
	return s
}

func TestFairShare(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "profiles:", "profiles:\n  - schedulerName: default-scheduler")})

	t.Run("room goes to the team with the least share, by weight", func(t *testing.T) {
		s := c.flooded(t, 8)
		light, heavy := s.team("1", ""), s.team("2", "")
		light.batches("job", 6, "1")
		heavy.batches("job", 6, "1")
		light.expectRunning("job", 0, 6)
		heavy.expectRunning("job", 0, 6)
		late, reason := s.batch("flood-late", "1"), fmt.Sprintf("waiting for its turn: team %q has about 100%% of the offer and a fair share of 25%%", s.ns)
		s.expectRefusal(late, reason)
		eventually(t, func() error {
			if events := strings.Join(s.waitEvent(t, late, "FailedScheduling"), "\n"); !strings.Contains(events, reason) {
				return fmt.Errorf("its events say %q", events)
			}
			return nil
		})
		s.finish("flood", 2)
		light.expectRunning("job", 1, 5)
		heavy.expectRunning("job", 1, 5)
		s.finish("flood", 4)
		light.expectRunning("job", 2, 4)
		heavy.expectRunning("job", 4, 2)
		s.expectRunning("flood", 2, 9)
	})

	t.Run("namespaces with one label are one team", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		first, second := s.team("1", "joint"), s.team("1", "joint")
		for _, namespace := range []scene{first, second, s} {
			namespace.batches("job", 4, "1")
			namespace.expectRunning("job", 0, 4)
		}
		s.offer("a", "6")
		s.expectRunning("job", 3, 1)
	})

	t.Run("priority comes first, and a pod that fits nowhere holds nobody up", func(t *testing.T) {
		s := c.flooded(t, 2)
		other := s.team("1", "")
		other.batch("huge", "50")
		other.batch("elsewhere", "1", selectsNoNode)
		other.batch("low", "1", s.priority(-2000))
		other.expectRunning("", 0, 3)
		s.finish("flood", 2)
		s.expectRunning("flood", 2, 0)
	})

	t.Run("a new leader shares out the room that it finds", func(t *testing.T) {
		s := c.scene(t)
		s.lend("6")
		scheduler.Kill()
		late := s.team("2", "")
		s.batches("flood", 30, "1")
		late.batches("job", 6, "1")
		must(t, scheduler.Start(t.Context()))
		late.expectRunning("job", 4, 2)
		s.expectRunning("flood", 2, 28)
	})

	t.Run("a malformed weight counts as 1, with an event", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		other := s.team("lots", "")
		eventually(t, func() error {
			var events corev1.EventList
			must(t, c.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": other.ns, "reason": "InvalidShareWeight"}))
			if len(events.Items) == 0 {
				return errors.New("the Namespace has no event")
			}
			return nil
		})
		for _, team := range []scene{other, s} {
			team.batches("job", 4, "1")
			team.expectRunning("job", 0, 4)
		}
		s.offer("a", "4")
		other.expectRunning("job", 2, 2)
	})

	testGangsTurns(t, c)
	expectNothingForbidden(t, scheduler)
}
