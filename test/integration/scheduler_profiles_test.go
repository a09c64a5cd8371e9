package integration

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/test/sandbox"
)

func TestSchedulerProfiles(t *testing.T) {
	t.Parallel()
	c := newCluster(t)

	t.Run("a profile without FairShare still has shares", func(t *testing.T) {
		c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "          - name: FairShare\n", "")})
		s := c.flooded(t, 4)
		other := s.team("1", "")
		other.batches("job", 4, "1")
		other.expectRunning("job", 0, 4)
		s.finish("flood", 2)
		other.expectRunning("job", 2, 2)
		s.finish("flood", 1)
		s.expectRunning("flood", 2, 3)
	})

	t.Run("two profiles in one process fill each offer exactly between them", func(t *testing.T) {
		config := schedulerConfig(t)
		_, profile, _ := bytes.Cut(config, []byte("profiles:\n"))
		second := bytes.Replace(profile, []byte("schedulerName: gleaner"), []byte("schedulerName: second"), 1)
		c.schedulerWith(t, sandbox.SchedulerOptions{Config: slices.Concat(config, second)})
		s := c.scene(t)
		s.lend("4", "2", "0")
		for i := range 15 {
			s.batch(fmt.Sprint("job-first", i), "1")
			s.batch(fmt.Sprint("job-second", i), "1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "second" })
		}
		s.expect("job", map[string]int{"a": 4, "b": 2, "refused": 24})
		// Both profiles see this room at once, and each has more than enough pods for it.
		s.offer("c", "8")
		s.expect("job", map[string]int{"a": 4, "b": 2, "c": 8, "refused": 16})
		s.finish("job", 6)
		s.expect("job", map[string]int{"a": 4, "b": 2, "c": 8, "refused": 10})
		s.offer("a", "14")
		s.expect("job", map[string]int{"a": 14, "b": 2, "c": 8})
	})
}
