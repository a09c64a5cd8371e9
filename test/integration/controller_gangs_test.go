package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

func ownedBy(job string) podEdit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job, UID: types.UID(job), Controller: new(true)}}
	}
}

func TestOnlyAGangsPresentRunCounts(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	c.controller(t, "--gang-release-after=1s")
	// run starts one Job of a CronJob, whose PodGroup needs all of its three pods.
	run := func(s scene, job string) (pods []*corev1.Pod) {
		for i := range 3 {
			pods = append(pods, s.batch(fmt.Sprint(job, "-", i), "1", memberOf("nightly"), ownedBy(job), s.on("a")))
		}
		return pods
	}
	finish := func(t *testing.T, pods ...*corev1.Pod) {
		t.Helper()
		for _, pod := range pods {
			must(t, c.FinishPod(t.Context(), pod))
		}
	}
	lose := func(t *testing.T, pod *corev1.Pod) {
		t.Helper()
		must(t, c.Client.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{}))
		c.remove(t, pod)
	}

	t.Run("the last run's successes do not make a short gang whole", func(t *testing.T) {
		s := c.scene(t)
		s.gang("nightly", 3)
		finish(t, run(s, "monday")...)
		present := run(s, "tuesday")
		lose(t, present[0])
		c.waitEvicted(t, present[1])
	})

	t.Run("nor do those of a run that overlapped it", func(t *testing.T) {
		s := c.scene(t)
		s.gang("nightly", 3)
		last, present := run(s, "monday"), run(s, "tuesday")
		group := &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "nightly"}}
		occupiedBy := func(want string) {
			t.Helper()
			eventually(t, func() error {
				if c.get(t, group); group.Status.OccupiedBy != want {
					return fmt.Errorf("the group is occupied by %q, want %q", group.Status.OccupiedBy, want)
				}
				return nil
			})
		}
		occupiedBy("monday,tuesday")
		finish(t, last...)
		occupiedBy("tuesday")
		lose(t, present[0])
		c.waitEvicted(t, present[1])
	})
}
