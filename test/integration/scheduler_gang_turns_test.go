package integration

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func testGangsTurns(t *testing.T, c cluster) {
	t.Run("a gang of large members gathers its room from a stream of small pods", func(t *testing.T) {
		s := c.flooded(t, 6)
		other := s.team("1", "")
		other.batches("job", 2, "2", other.gang("job", 2))
		other.expectRunning("job", 0, 2)
		for left := 5; left > 2; left-- {
			s.finish("flood", 1)
			s.expectRunning("flood", left, 6)
		}
		s.expectRefusal(s.batch("late", "1"), "kept for a team or a gang that is ahead in line")
		s.finish("flood", 1)
		other.expectRunning("job", 2, 0)
		other.finish("job", 2)
		eventually(t, func() error {
			if running := s.placement("")["a"]; running != 6 {
				return fmt.Errorf("%d lone pods run once the gang has ended, want 6", running)
			}
			return nil
		})
	})

	t.Run("it gathers wherever room frees, and gives that up when it is deleted", func(t *testing.T) {
		s := c.scene(t)
		s.lend("3", "3")
		s.batches("on-a", 3, "1", s.on("a"))
		s.batches("on-b", 3, "1", s.on("b"))
		s.sync()
		s.batches("job", 3, "1", s.gang("job", 3))
		s.expectRunning("job", 0, 3)
		s.batches("lone", 2, "1")
		s.expectRunning("lone", 0, 2)
		for _, node := range []string{"on-b", "on-a"} {
			s.finish(node, 1)
			s.expectRunning("lone", 0, 2)
		}
		s.remove(t, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "job0"}})
		s.expect("lone", map[string]int{"a": 1, "b": 1})
	})

	t.Run("a gang that could never fit holds nothing", func(t *testing.T) {
		s := c.flooded(t, 4)
		other := s.team("1", "")
		other.batches("large", 5, "1", other.gang("large", 5))
		other.batches("apart", 2, "1", other.gang("apart", 2), func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		})
		other.expectRunning("", 0, 7)
		s.finish("flood", 1)
		s.expectRunning("flood", 4, 3)
	})

	t.Run("an evicted member's seat waits for its replacement", func(t *testing.T) {
		s := c.scene(t)
		s.lend("3")
		member, other := s.gang("job", 3), s.team("1", "")
		s.batches("job", 3, "1", member)
		s.expectRunning("job", 3, 0)
		other.batch("lone", "1")
		evicted := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "job0"}}
		must(t, c.Client.Delete(t.Context(), evicted))
		other.expectRunning("lone", 0, 1)
		s.remove(t, evicted)
		other.batch("lone-late", "1")
		other.expectRunning("lone", 0, 2)
		s.expectOn(s.batch("job-again", "1", member), "a")
		s.finish("job", 3)
		other.expectRunning("lone", 2, 0)
	})

	t.Run("minResources holds room for the pods to come", func(t *testing.T) {
		s := c.scene(t)
		s.lend("11") // less one core for each driver that the report does not know
		members := map[string]podEdit{}
		for _, name := range []string{"x", "y", "z"} {
			members[name] = s.gang(name, 1, func(group *podgroup.PodGroup) { group.Spec.MinResources = sandbox.Resources("5", "") })
			s.service("driver-"+name, "1", throughGleaner, members[name])
		}
		s.expectRunning("driver", 2, 1)
		s.batch("lone", "2")
		s.expectRunning("lone", 0, 1)
		for _, name := range []string{"x", "y"} {
			s.batches("executor-"+name, 4, "1", members[name])
		}
		s.expectRunning("executor", 8, 0)
		s.finish("executor-x", 4)
		s.finish("driver-x", 1)
		s.expectRunning("driver", 2, 0)
	})
}

func TestNativeGangs(t *testing.T) {
	t.Parallel()
	if os.Getenv("GLEANER_KUBE_APISERVER") != "" {
		t.Skip("older API servers have no such PodGroup")
	}
	const gate = "--feature-gates=GenericWorkload=true"
	c := newClusterWith(t, sandbox.Options{APIServerArgs: []string{gate, "--runtime-config=scheduling.k8s.io/v1beta1=true"}})
	native := func(s scene, name string, edit func(*schedulingv1beta1.PodGroupSpec)) podEdit {
		group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: name}}
		group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: 3}
		edit(&group.Spec)
		s.create(s.t, group)
		return func(pod *corev1.Pod) { pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name} }
	}
	for name, test := range map[string]struct {
		args  []string
		class string
	}{
		"as shipped":                    {},
		"with the scheduler's own gate": {[]string{gate}, v1alpha1.PriorityClassReclaimed},
	} {
		t.Run(name, func(t *testing.T) {
			c.schedulerWith(t, sandbox.SchedulerOptions{Args: test.args})
			s := c.scene(t)
			s.lend("2")
			s.batches("job", 3, "1", native(s, "job", func(spec *schedulingv1beta1.PodGroupSpec) { spec.PriorityClassName = test.class }))
			s.expectRunning("job", 0, 3)
			s.offer("a", "3")
			s.expectRunning("job", 3, 0)
		})
	}

	t.Run("a victim that is a gang on two nodes goes whole", func(t *testing.T) {
		c.installGangCRD(t)
		scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{Args: []string{gate}})
		for _, pods := range []int32{1, 2} {
			t.Run(fmt.Sprint("for a preemptor of ", pods), func(t *testing.T) {
				s := c.scene(t)
				s.lend("1", "1")
				s.batches("victim", 2, "1", native(s, "victim", func(spec *schedulingv1beta1.PodGroupSpec) {
					spec.PriorityClassName = v1alpha1.PriorityClassReclaimed
					spec.SchedulingPolicy.Gang.MinCount = 2
					spec.DisruptionMode = &schedulingv1beta1.DisruptionMode{All: &schedulingv1beta1.AllDisruptionMode{}}
				}))
				s.expect("victim", map[string]int{"a": 1, "b": 1})
				edits := []podEdit{highPriority}
				if pods > 1 {
					edits = append(edits, s.gang("urgent", pods))
				}
				s.batches("urgent", int(pods), "1", edits...)
				eventually(t, func() error {
					if !scheduler.Running() {
						t.Fatal("the scheduler has exited")
					}
					return s.onlyPreempted("victim0", "victim1")
				})
				s.expectVictims("victim0", "victim1")
				eventually(t, func() error { return s.allBound("urgent") })
			})
		}
	})
}
