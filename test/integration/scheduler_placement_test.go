package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	shortOfLentCPU = "Insufficient gleaner.dev/millicpu"
	failedAttempts = `scheduler_schedule_attempts_total\{profile="gleaner",result="unschedulable"`
)

func TestSchedulerAsShipped(t *testing.T) {
	c := newCluster(t)
	scheduler := c.scheduler(t)
	t.Run("placement", func(t *testing.T) { testPlacement(t, c) })
	t.Run("retries", func(t *testing.T) { testRetries(t, c, scheduler) })
	t.Run("preemption", func(t *testing.T) { testPreemption(t, c) })
	t.Run("gangs", func(t *testing.T) { testGangs(t, c, scheduler) })
	expectNothingForbidden(t, scheduler)

	t.Run("a burst fills each offer exactly, across a restart and a fresh report", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8", "4", "4")
		s.batches("job-early", 10, "1")
		scheduler.Kill()
		s.batches("job-late", 20, "1")
		must(t, scheduler.Start(t.Context()))
		s.expect("job", map[string]int{"a": 8, "b": 4, "c": 4, "refused": 14})
		s.offer("a", "8", func(status *v1alpha1.NodeHeadroomStatus) { status.CPUBudget = new(resource.MustParse("9")) })
		s.expect("job", map[string]int{"a": 8, "b": 4, "c": 4, "refused": 14})
	})
}

func testPlacement(t *testing.T, c cluster) {
	t.Run("thirty pods bind 8, 4 and 4", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8", "4", "4")
		s.batches("job", 30, "1")
		s.expect("job", map[string]int{"a": 8, "b": 4, "c": 4, "refused": 14})
	})

	t.Run("an online pod lowers what is admitted until a report knows it", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.service("web", "3", s.on("a"))
		s.batches("job", 8, "1")
		s.expect("job", map[string]int{"a": 5, "refused": 3})
		s.offer("a", "7", func(status *v1alpha1.NodeHeadroomStatus) { status.OnlineRequests = sandbox.Resources("3", "0") })
		s.expect("job", map[string]int{"a": 7, "refused": 1})
	})

	t.Run("tolerances hold for the newcomer, for residents, and up to the node's cap", func(t *testing.T) {
		s := c.scene(t)
		s.node("a")
		budget := func(cpu string, limit v1alpha1.Decimal) {
			s.offer("a", "20", func(status *v1alpha1.NodeHeadroomStatus) {
				status.CPUBudget, status.MaxSuppressionToleranceRate = new(resource.MustParse(cpu)), limit
			})
			s.sync()
		}
		budget("2", "")
		resident := s.batch("resident", "2", tolerating("1.5"))
		s.expectOn(resident, "a")
		strict := s.batch("strict", "1", tolerating("1.25"))
		s.expectRefusal(strict, "would exceed the pod's suppression tolerance")
		s.remove(t, strict)
		s.expectOn(s.batch("at-the-limit", "1"), "a")
		pushy := s.batch("pushy", "1")
		s.expectRefusal(pushy, "would exceed a running pod's suppression tolerance")
		s.remove(t, resident)
		s.expectOn(pushy, "a")

		budget("2", "2")
		capped := s.batch("capped", "3")
		s.expectRefusal(capped, "would exceed the pod's suppression tolerance")
		budget("2500m", "2")
		s.expectOn(capped, "a")
	})

	t.Run("a node admits nothing that it does not report", func(t *testing.T) {
		s := c.scene(t)
		s.node("a")
		s.sync()
		s.expectRefusal(s.batch("unreported", "1"), "had no headroom report")
		s.offer("a", "8", func(status *v1alpha1.NodeHeadroomStatus) { status.Conditions[0].Status = metav1.ConditionFalse })
		s.sync()
		s.expectRefusal(s.batch("unlent", "1"), "were not lending")
		s.offer("a", "8", func(status *v1alpha1.NodeHeadroomStatus) { delete(status.Offered, corev1.ResourceMemory) })
		s.sync()
		s.expectRefusal(s.batch("unoffered", "1"), "Insufficient gleaner.dev/memory")
		s.expectOn(s.service("web", "1", throughGleaner), "a")
		s.offer("a", "8")
		s.expect("un", map[string]int{"a": 3})
	})

	t.Run("init containers, sidecars and overhead count in a pod that requests by name", func(t *testing.T) {
		s := c.scene(t)
		s.lend("4449m")
		sandboxed := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: s.ns}, Handler: "runsc", Overhead: &nodev1.Overhead{PodFixed: sandbox.Resources("250m", "")}}
		s.create(t, sandboxed)
		pod := s.batch("job", "100m", func(pod *corev1.Pod) {
			sandbox.ByName(pod)
			sidecar, setUp := requesting("200m", ""), requesting("4", "")
			sidecar.Name, sidecar.RestartPolicy, setUp.Name = "sidecar", new(corev1.ContainerRestartPolicyAlways), "set-up"
			pod.Spec.InitContainers, pod.Spec.RuntimeClassName = []corev1.Container{sidecar, setUp}, &sandboxed.Name
		})
		s.expectRefusal(pod, shortOfLentCPU)
		s.offer("a", "4450m")
		s.expectOn(pod, "a")
	})

	t.Run("requests too large to add up fit nowhere and corrupt nothing", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		huge := func(pod *corev1.Pod) {
			pod.Spec.Containers = nil
			for i := range 4 { // 4 × 4Ei wraps to zero
				container := requesting("1", "4Ei")
				container.Name = fmt.Sprint("c", i)
				pod.Spec.Containers = append(pod.Spec.Containers, container)
			}
		}
		s.expectRefusal(s.batch("huge", "1", huge), "Insufficient gleaner.dev/memory")
		forced := s.batch("forced", "1", huge, s.on("a"))
		small := s.batch("small", "1")
		s.expectRefusal(small, "Insufficient gleaner.dev/memory")
		s.remove(t, forced)
		s.expectOn(small, "a")
		s.batches("job", 8, "1")
		s.expect("job", map[string]int{"a": 7, "refused": 1})
	})

	t.Run("reserved pod slots are left to online pods", func(t *testing.T) {
		s := c.scene(t)
		s.node("a", podLimit(3))
		s.offer("a", "8")
		s.batches("job", 4, "1")
		s.expect("job", map[string]int{"a": 2, "refused": 2})
		s.expectOn(s.service("web", "1", throughGleaner), "a")
	})

	t.Run("pods go where most of the offer is left, and online ones by their requests", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8", "8")
		s.batch("resident", "4", s.on("a"))
		s.sync()
		s.expectOn(s.batch("job", "1"), "b")
		s.service("resident-web", "32", s.on("b"))
		s.expectOn(s.service("web", "1", throughGleaner), "a")
	})
}

func podLimit(pods int64) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(pods, resource.DecimalSI)
	}
}

func reserve(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
}

// A pod that misses its event waits five minutes, which is longer than these tests do.
func testRetries(t *testing.T, c cluster, scheduler *sandbox.Process) {
	t.Run("only as many pods are retried as the new room holds", func(t *testing.T) {
		s := c.scene(t)
		s.lend("1")
		resident := s.batch("resident", "1", s.on("a"), s.priority(-500))
		s.sync()
		s.batches("job", 40, "1")
		urgent := s.batch("urgent", "1", s.priority(-500))
		s.expect("job", map[string]int{"refused": 40})
		s.waitUnschedulable(t, urgent)
		before := schedulerMetric(t, scheduler, failedAttempts)

		for range 3 {
			s.offer("a", "1", func(status *v1alpha1.NodeHeadroomStatus) { status.UpdateTime.Time = time.Now().Add(time.Minute) })
			s.offer("a", "1500m")
		}
		s.remove(t, resident)
		s.expectOn(urgent, "a")
		s.offer("a", "4")
		s.expect("job", map[string]int{"a": 3, "refused": 37})
		// sync's own pod may come up before its node does.
		if wasted := schedulerMetric(t, scheduler, failedAttempts) - before; wasted > 6 {
			t.Errorf("%v attempts failed while four of 41 pods were placed", wasted)
		}
	})

	t.Run("a node that joins retries only the pods that it has room for", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		s.node("reserved", reserve)
		s.offer("reserved", "8")
		s.sync()
		s.batches("job", 20, "1")
		s.expect("job", map[string]int{"refused": 20})
		before := schedulerMetric(t, scheduler, failedAttempts)
		joining := s.node("new", reserve) // as a node is until it is Ready
		s.offer("new", "2")
		s.sync()
		s.update(t, joining, func() { joining.Spec.Taints = nil })
		s.expect("job", map[string]int{"new": 2, "refused": 18})
		// sync's own pods may come up before their nodes do.
		if wasted := schedulerMetric(t, scheduler, failedAttempts) - before; wasted >= 10 {
			t.Errorf("%v attempts failed while two of 20 pods were placed", wasted)
		}
	})

	t.Run("room that a woken pod cannot use goes to the next", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		s.sync()
		s.batches("gpu", 3, "1", s.priority(-500), wantsGPU)
		plain := s.batch("plain", "1")
		s.waitUnschedulable(t, plain)
		s.offer("a", "1")
		s.expectOn(plain, "a")

		s.offer("a", "2")
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.nodeName("a")}}
		s.sync()
		s.get(t, node)
		node.Status.Allocatable[gpu] = resource.MustParse("1")
		s.remove(t, plain)
		must(t, c.Client.Status().Update(t.Context(), node))
		s.expect("gpu", map[string]int{"a": 1, "refused": 2})
	})

	t.Run("a new node, a lifted taint and a finished pod each wake a pod", func(t *testing.T) {
		s := c.scene(t)
		s.lend("0")
		s.sync()
		first := s.batch("first", "1")
		s.waitUnschedulable(t, first)
		node := s.node("b", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: "example.com/closed", Effect: corev1.TaintEffectNoSchedule}}
		})
		s.offer("b", "1")
		s.expect("first", map[string]int{"refused": 1})
		s.update(t, node, func() { node.Spec.Taints = nil })
		s.expectOn(first, "b")

		second := s.batch("second", "1")
		s.expectRefusal(second, shortOfLentCPU)
		must(t, c.FinishPod(t.Context(), first))
		s.expectOn(second, "b")
	})

	t.Run("a binding wakes the pod whose affinity waited for it", func(t *testing.T) {
		s := c.scene(t)
		s.lend("4", "4")
		s.sync()
		follower := s.batch("follower", "1", func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: sameHostAs("role", "leader")}}
		})
		s.expectRefusal(follower, "affinity")
		s.batch("leader", "1", s.on("b"), func(pod *corev1.Pod) { pod.Labels["role"] = "leader" })
		s.expectOn(follower, "b")
	})

	t.Run("pods that are alike share one search", func(t *testing.T) {
		s := c.scene(t)
		s.lend("20", "20", "20")
		s.sync()
		const hints = `scheduler_batch_attempts_total\{profile="gleaner",result="hint_used"`
		before := schedulerMetric(t, scheduler, hints)
		s.batches("job", 30, "1")
		s.expect("job", map[string]int{"a": 10, "b": 10, "c": 10})
		if schedulerMetric(t, scheduler, hints) == before {
			t.Error("upstream's batching placed none of thirty identical pods")
		}
	})
}

func sameHostAs(key, value string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}}}
}

// requesting returns a container that requests lent resources by name.
func requesting(cpu, memory string) corev1.Container {
	return sandbox.ByName(sandbox.ReclaimedPod("", "", cpu, memory)).Spec.Containers[0]
}
