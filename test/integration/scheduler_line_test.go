package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// TestSchedulerLine holds the cases in which a pod could starve, or room stay idle beside it.
func TestSchedulerLine(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	scheduler := c.scheduler(t)
	t.Run("shares", func(t *testing.T) { testShares(t, c) })
	t.Run("gathering", func(t *testing.T) { testGathering(t, c) })
	t.Run("failed attempts", func(t *testing.T) { testFailedAttempts(t, c) })
	t.Run("preemptors", func(t *testing.T) { testPreemptorsGoOn(t, c) })
	t.Run("shared claims", func(t *testing.T) { testSharedClaims(t, c) })
	t.Run("messages", func(t *testing.T) { testMessages(t, c) })
	expectNothingForbidden(t, scheduler)
}

func highPriority(pod *corev1.Pod) { pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh }

func selectsNoNode(pod *corev1.Pod) { pod.Spec.NodeSelector["absent"] = "label" }

func testShares(t *testing.T, c cluster) {
	t.Run("a team of larger pods gets its share from a flood of small ones, and no more", func(t *testing.T) {
		s := c.flooded(t, 8)
		other := s.team("1", "")
		other.batches("job", 4, "2")
		other.expectRunning("job", 0, 4)
		for ended := 1; ended <= 4; ended++ {
			s.finish("flood", 1)
			other.expectRunning("job", ended/2, 4-ended/2)
			s.expectRunning("flood", 8-ended, 8)
		}
		s.finish("flood", 1)
		s.expectRunning("flood", 4, 7)
	})

	t.Run("it does so when the flood's pods end on several nodes in turn", func(t *testing.T) {
		s := c.scene(t)
		s.lend("4", "4")
		s.batches("flood", 10, "1")
		s.expect("flood", map[string]int{"a": 4, "b": 4, "refused": 2})
		other := s.team("1", "")
		other.batches("job", 2, "2")
		other.expectRunning("job", 0, 2)
		s.turnOver("flood", 16, []string{"a", "b"}, func() error { return other.allBound("job") })
	})

	t.Run("a high priority on every pod wins a team its fair share of new room", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		other := s.team("1", "")
		s.batches("job", 8, "1", highPriority)
		other.batches("job", 8, "1")
		s.expectRunning("job", 0, 8)
		other.expectRunning("job", 0, 8)
		s.offer("a", "8")
		other.expectRunning("job", 4, 4)
		s.expectRunning("job", 4, 4)
		must(t, other.onlyPreempted())
	})

	t.Run("and it preempts another team only up to that share", func(t *testing.T) {
		s := c.flooded(t, 8)
		pushy := s.team("1", "")
		pushy.batches("job", 8, "1", highPriority)
		s.loses(4)
		pushy.expectRunning("job", 4, 4)
		s.expectRunning("flood", 4, 8)
		must(t, s.onlyPreempted())
	})

	t.Run("room that is kept for minResources counts towards the team's share", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		member := s.gang("hoard", 1, func(group *podgroup.PodGroup) { group.Spec.MinResources = sandbox.Resources("8", "") })
		s.expectOn(s.batch("hoard", "1", member), "a")
		other := s.team("1", "")
		other.batches("job", 8, "1")
		other.expectRunning("job", 4, 4)
		s.batches("hoard-late", 4, "1", member)
		s.expectRunning("hoard", 4, 1)
	})
}

func testGathering(t *testing.T, c cluster) {
	t.Run("a gang gathers where pods end, and leaves the room beside a long pod to others", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8", "8")
		s.batch("long", "5", s.on("a"))
		s.batches("short", 8, "1", s.on("b"))
		s.sync()
		other := s.team("1", "")
		other.batches("job", 2, "4", other.gang("job", 2))
		other.expectRunning("job", 0, 2)
		s.batches("flood", 6, "1")
		for range 8 {
			s.expect("flood", map[string]int{"a": 3, "refused": 3})
			s.finish("short", 1)
		}
		other.expect("job", map[string]int{"b": 2})
	})

	t.Run("a pod gives up a node on which nothing more ends", func(t *testing.T) {
		s := c.scene(t)
		s.lend("4", "4")
		s.batch("long", "1", s.on("a"))
		s.batch("short", "3", s.on("a"))
		s.batches("flood", 6, "1")
		s.expect("flood", map[string]int{"b": 4, "refused": 2})
		other := s.team("1", "")
		other.batch("job", "4")
		other.expectRunning("job", 0, 1)
		s.finish("short", 1)
		s.expect("flood", map[string]int{"b": 4, "refused": 2})
		s.turnOver("flood", 24, []string{"b"}, func() error { return other.allBound("job") })
		other.expect("job", map[string]int{"b": 1})
	})
}

// turnOver ends the oldest pod with this prefix on each of the nodes in turn, and submits another of one core, until
// done returns nil. It waits for that once so many pods have ended, so a slow scheduler only sees more of them end.
func (s scene) turnOver(prefix string, limit int, nodes []string, done func() error) {
	s.t.Helper()
	for round := 0; round < limit && done() != nil; round++ {
		node := s.nodeName(nodes[round%len(nodes)])
		pods := s.pods(s.t, s.ns) // in the order of their names, which puts the replacements last
		oldest := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && strings.HasPrefix(pod.Name, prefix) })
		if oldest >= 0 {
			s.remove(s.t, &pods[oldest])
			s.batch(fmt.Sprintf("%sx%02d", prefix, round), "1")
		}
		s.sync()
	}
	eventually(s.t, done)
}
