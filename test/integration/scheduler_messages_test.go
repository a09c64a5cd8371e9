package integration

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/test/sandbox"
)

const (
	gpu           = corev1.ResourceName("example.com/gpu")
	wrongSelector = "didn't match Pod's node affinity/selector"
)

func wantsGPU(pod *corev1.Pod) {
	resources := &pod.Spec.Containers[0].Resources
	resources.Requests[gpu] = resource.MustParse("1")
	resources.Limits[gpu] = resource.MustParse("1")
}

func testMessages(t *testing.T, c cluster) {
	t.Run("a pod with an impossible selector is told so, though others are ahead of it", func(t *testing.T) {
		s := c.flooded(t, 2)
		other := s.team("1", "")
		other.batches("job", 2, "1")
		other.expectRunning("job", 0, 2)
		lost := s.batch("lost", "1", selectsNoNode)
		s.expectRefusal(lost, wrongSelector)
		if told := sandbox.Scheduled(lost); told.Reason != sandbox.ReasonWaiting || strings.Contains(told.Message, "its turn") {
			t.Errorf("it was told %s: %s", told.Reason, told.Message)
		}
	})

	t.Run("an online pod is Unschedulable, so that an autoscaler acts", func(t *testing.T) {
		s := c.scene(t)
		s.lend("2")
		web := s.service("web", "100", throughGleaner)
		s.expectRefusal(web, "Insufficient cpu")
		if reason := sandbox.Scheduled(web).Reason; reason != corev1.PodReasonUnschedulable {
			t.Errorf("its reason is %s", reason)
		}
	})

	t.Run("a seat that frees rewrites no pod that waits for a GPU", func(t *testing.T) {
		s := c.scene(t)
		s.node("a", func(node *corev1.Node) { node.Status.Allocatable[gpu] = resource.MustParse("1") })
		s.offer("a", "2")
		s.batch("holder", "1", s.on("a"), wantsGPU)
		resident := s.batch("resident", "1", s.on("a"))
		s.sync()
		s.batches("job", 50, "1", wantsGPU)
		behind := s.batch("behind", "1", s.priority(-2000))
		s.expectRunning("job", 0, 50)
		s.expectNoRewrites("job", func() {
			s.remove(t, resident)
			s.expectOn(behind, "a")
		})
	})

	t.Run("a node that joins rewrites no waiting pod", func(t *testing.T) {
		s := c.scene(t)
		s.node("reserved", reserve)
		s.offer("reserved", "8")
		s.sync()
		s.batches("job", 20, "1")
		s.expect("job", map[string]int{"refused": 20})
		s.expectNoRewrites("job", func() {
			s.node("new")
			s.sync()
		})
	})
}

// expectNoRewrites fails the test if the change has the scheduler write to a pod with this prefix, or repeat its event.
func (s scene) expectNoRewrites(prefix string, change func()) {
	s.t.Helper()
	versions := func() map[string]string {
		// Pods are told in order, so this one comes after any write that is due.
		last := s.batch("", "50", func(pod *corev1.Pod) { pod.GenerateName = "last-" })
		s.waitEvent(s.t, last, "FailedScheduling")
		s.remove(s.t, last)
		all := map[string]string{}
		for _, pod := range s.pods(s.t, s.ns) {
			if strings.HasPrefix(pod.Name, prefix) {
				all[pod.Name] = pod.ResourceVersion
			}
		}
		return all
	}
	before := versions()
	change()
	rewritten := versions()
	maps.DeleteFunc(rewritten, func(name, version string) bool { return before[name] == version })
	if len(rewritten) > 0 {
		s.t.Errorf("%d of %d waiting pods were rewritten", len(rewritten), len(before))
	}
	events, err := s.Clientset.EventsV1().Events(s.ns).List(s.t.Context(), metav1.ListOptions{})
	must(s.t, err)
	for _, event := range events.Items {
		if event.Series != nil && strings.HasPrefix(event.Regarding.Name, prefix) {
			s.t.Errorf("%s had the same event again: %s", event.Regarding.Name, event.Note)
		}
	}
}
