package integration

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestStartupBoostTakesOnlyRoomThatIsFree(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t)
	c.scheduler(t)
	service := func(namespace, name, cpu string) *corev1.Pod {
		pod := sandbox.Pod(namespace, name, cpu, "1Gi")
		pod.Spec.SchedulerName, pod.Labels = v1alpha1.SchedulerName, map[string]string{v1alpha1.LabelClass: v1alpha1.ClassOnline}
		return pod
	}
	tripled := func(namespace, name, cpu, limit string) *corev1.Pod {
		pod := service(namespace, name, cpu)
		pod.Annotations = map[string]string{v1alpha1.AnnotationStartupBoost: "3x"}
		pod.Spec.Containers[0].Resources.Limits = sandbox.Resources(limit, "1Gi")
		return pod
	}
	start := func(t *testing.T, pod *corev1.Pod, ready corev1.ConditionStatus) {
		t.Helper()
		c.waitBound(t, pod)
		must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			c.get(t, pod)
			now := metav1.Now()
			pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: now}}
			return c.Client.Status().Update(t.Context(), pod)
		}))
	}
	becomes := func(t *testing.T, pod *corev1.Pod, cpu string) {
		t.Helper()
		eventually(t, func() error {
			c.get(t, pod)
			return boostIs(cpu, "")(pod, "")
		})
	}
	ends := func(t *testing.T, pod *corev1.Pod, cpu string) {
		t.Helper()
		start(t, pod, corev1.ConditionTrue)
		eventually(t, func() error {
			if c.get(t, pod); boost.Marked(pod) {
				return errors.New("the boost has not ended")
			}
			return boostIs(cpu, "")(pod, "")
		})
	}
	isTold := func(t *testing.T, pod *corev1.Pod, cause string) {
		t.Helper()
		eventually(t, func() error {
			var events corev1.EventList
			must(t, c.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.uid": string(pod.UID), "reason": "StartupBoostReduced"}))
			if !strings.Contains(fmt.Sprint(events.Items), cause) {
				return fmt.Errorf("no event says %q: %v", cause, events.Items)
			}
			return nil
		})
	}

	t.Run("a pod that fits only unboosted starts, with the boost that there is room for", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addNode(t, "small", "4", "8Gi")
		pod := tripled(namespace, "jvm", "1500m", "")
		c.create(t, pod)
		c.waitBound(t, pod)
		must(t, boostIs("1500m/0", "")(pod, ""))
		isTold(t, pod, "no node takes the pod")
		start(t, pod, corev1.ConditionFalse)
		becomes(t, pod, "4/0")
		isTold(t, pod, "its node has no more room")
		c.frozen(t, pod, "only once the boost has ended", func(pod *corev1.Pod) { delete(pod.Labels, boost.Label) })
		ends(t, pod, "1500m/0")
	})

	t.Run("a boost gives way to a pod that waits, and to none that could never fit", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addNode(t, "node", "8", "8Gi")
		pod, huge, later := tripled(namespace, "jvm", "2", "3"), service(namespace, "huge", "7"), service(namespace, "later", "5")
		c.create(t, pod)
		start(t, pod, corev1.ConditionFalse)
		must(t, boostIs("6/9", "")(pod, ""))
		c.create(t, huge)
		c.waitUnschedulable(t, huge)
		c.create(t, later)
		c.waitBound(t, later)
		becomes(t, pod, "3/9")
		ends(t, pod, "2/3")
	})

	t.Run("LimitOnly fits where the boosted request would not", func(t *testing.T) {
		pod := tripled(c.fresh(t), "jvm", "500m", "1")
		pod.Annotations[v1alpha1.AnnotationStartupBoostMode] = "LimitOnly"
		c.addNode(t, "small", "1", "8Gi")
		c.create(t, pod)
		c.waitBound(t, pod)
		must(t, boostIs("500m/3", "")(pod, ""))
	})

	t.Run("pods that fit a quota unboosted are all admitted at once, and share what is left", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addNode(t, "node", "64", "64Gi")
		c.addQuota(t, namespace, map[corev1.ResourceName]string{"requests.cpu": "4", "limits.cpu": "9"})
		c.admitsEventually(t, tripled(namespace, "probe", "500m", "1"), boostIs("500m/1", `reduced: ResourceQuota "team"`))
		pods, errs := make([]*corev1.Pod, 6), make([]error, 6)
		var creating sync.WaitGroup
		for i := range pods {
			pods[i] = tripled(namespace, fmt.Sprint("jvm-", i), "500m", "1")
			creating.Go(func() { errs[i] = c.Client.Create(t.Context(), pods[i]) })
		}
		creating.Wait()
		must(t, errors.Join(errs...))
		start(t, pods[0], corev1.ConditionFalse)
		becomes(t, pods[0], "1/2500m")
		isTold(t, pods[0], "ResourceQuota")
		c.create(t, tripled(namespace, "one-more", "500m", "1"))
		ends(t, pods[0], "500m/1")
		ends(t, pods[1], "500m/1")
	})

	for name, values := range map[string][2]int32{"a high priority": {1000, 0}, "a service of low priority": {0, -5}} {
		t.Run("nothing is preempted, given "+name, func(t *testing.T) {
			namespace := c.fresh(t)
			c.addNode(t, "node", "8", "8Gi")
			pod, running := tripled(namespace, "jvm", "2", "3"), service(namespace, "service", "5")
			for i, owner := range []*corev1.Pod{pod, running} {
				class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: namespace + owner.Name}, Value: values[i]}
				c.create(t, class)
				defer c.remove(t, class)
				owner.Spec.PriorityClassName = class.Name
			}
			c.admitsEventually(t, running, boostIs("5/0", ""))
			c.create(t, running)
			c.waitBound(t, running)
			c.admitsEventually(t, pod, boostIs("2/9", "could preempt an online pod"))
			c.create(t, pod)
			start(t, pod, corev1.ConditionFalse)
			becomes(t, pod, "3/9")
			if c.get(t, running); running.DeletionTimestamp != nil {
				t.Error("the service was preempted")
			}
			ends(t, pod, "2/3")
		})
	}
	neverForbidden(t, controller)
}
