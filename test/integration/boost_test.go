package integration

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/unboost"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// slowStarter requests 500m with a limit of 1, and asks for three times that. Further annotations come in pairs.
func slowStarter(namespace, name string, annotations ...string) *corev1.Pod {
	pod := sandbox.Pod(namespace, name, "500m", "1Gi")
	pod.Spec.Containers[0].Resources.Limits = sandbox.Resources("1", "1Gi")
	pod.Annotations = map[string]string{v1alpha1.AnnotationStartupBoost: "3x"}
	for pair := range slices.Chunk(annotations, 2) {
		pod.Annotations[pair[0]] = pair[1]
	}
	return pod
}

// boostIs checks the first container's CPU, as "request/limit", and that there is this warning or, given "", none.
func boostIs(cpu, warning string) func(*corev1.Pod, string) error {
	return func(pod *corev1.Pod, warnings string) error {
		resources := pod.Spec.Containers[0].Resources
		got := fmt.Sprintf("%s/%s", resources.Requests.Cpu(), resources.Limits.Cpu())
		if got != cpu || !strings.Contains(warnings, warning) || warning == "" && warnings != "" {
			return fmt.Errorf("the CPU is %s with warnings %q, want %s with %q", got, warnings, cpu, warning)
		}
		return nil
	}
}

func TestStartupBoostIsApplied(t *testing.T) {
	c := newCluster(t)
	c.controller(t, "--max-boost-cpu=4")

	t.Run("once, with the originals recorded, also to a container injected later", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLaterWebhook(t, namespace, injectProxy)
		c.admitsEventually(t, slowStarter(namespace, "jvm"), func(pod *corev1.Pod, warnings string) error {
			const want = `{"main":{"limits":{"cpu":"1","memory":"1Gi"},"requests":{"cpu":"500m","memory":"1Gi"}},"proxy":{"requests":{"cpu":"100m","memory":"64Mi"}}}`
			if got := pod.Annotations[v1alpha1.AnnotationOriginalResources]; got != want || pod.Spec.Containers[1].Resources.Requests.Cpu().String() != "300m" {
				return fmt.Errorf("recorded %s for %v", got, pod.Spec.Containers)
			}
			return boostIs("1500m/3", "")(pod, warnings)
		})
	})

	t.Run("within the cap, a LimitRange and a quota", func(t *testing.T) {
		ranged, quoted := c.fresh(t), c.namespace(t)
		c.admitsEventually(t, slowStarter(ranged, "jvm", v1alpha1.AnnotationStartupBoost, "+3500m"), func(pod *corev1.Pod, warnings string) error {
			if pod.Status.QOSClass != corev1.PodQOSBurstable {
				return errors.New("the pod is no longer Burstable")
			}
			return boostIs("3999m/4", "QoS class")(pod, warnings)
		})
		c.admitsEventually(t, slowStarter(ranged, "jvm", v1alpha1.AnnotationStartupBoost, "5x"), boostIs("2500m/4", "--max-boost-cpu"))
		c.addLimitRange(t, ranged, corev1.LimitRangeItem{Max: sandbox.Resources("2", "")})
		c.admitsEventually(t, slowStarter(ranged, "jvm"), boostIs("1500m/2", `reduced: LimitRange "team"`))
		c.addQuota(t, quoted, map[corev1.ResourceName]string{"requests.cpu": "1200m"})
		c.admitsEventually(t, slowStarter(quoted, "jvm"), boostIs("500m/3", `reduced: ResourceQuota "team"`))
	})

	t.Run("not to reclaimed pods, nor to those of other tools", func(t *testing.T) {
		namespace := c.fresh(t)
		job := slowStarter(namespace, "job")
		job.Spec.SchedulerName = v1alpha1.SchedulerName
		c.admitsEventually(t, job, func(pod *corev1.Pod, warnings string) error {
			return errors.Join(lentAs(pod, "500m", "1Gi"), boostIs("0/0", "this pod is reclaimed")(pod, warnings))
		})
		c.admitsEventually(t, slowStarter(namespace, "vpa", "vpaCpuStartupBoost/main", "{}"), boostIs("500m/1", "another tool"))
	})

	t.Run("it never inflates the request that an autoscaler divides by", func(t *testing.T) {
		namespace := c.fresh(t)
		c.create(t, &autoscalingv2.HorizontalPodAutoscaler{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "by-cpu"},
			Spec: autoscalingv2.HorizontalPodAutoscalerSpec{ // with no metrics it targets CPU utilization
				ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}, MaxReplicas: 5,
			},
		})
		ownedBy := func(replicaSet string, pod *corev1.Pod) *corev1.Pod {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: replicaSet, UID: "1", Controller: new(true)}}
			return pod
		}
		lasts := func(want time.Duration, warning string) func(*corev1.Pod, string) error {
			return func(pod *corev1.Pod, warnings string) error {
				if record, err := boost.Recorded(pod); err != nil || record.Duration.Duration != want {
					return errors.Join(fmt.Errorf("the record is %v", record), err)
				}
				return boostIs("1500m/3", warning)(pod, warnings)
			}
		}
		lasting := slowStarter(namespace, "jvm", v1alpha1.AnnotationStartupBoostDuration, "8m")
		c.admitsEventually(t, ownedBy("web-5d8c7", lasting), lasts(0, "it ends at Ready"))
		c.admitsEventually(t, ownedBy("web-admin-5d8c7", lasting), lasts(8*time.Minute, ""))
		c.admitsEventually(t, ownedBy("web-5d8c7", optedInPod(namespace, "batch", "1", "1Gi")), boostIs("0/0", "use an AverageValue target"))

		metrics, err := c.Clientset.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		must(t, err)
		if listed := regexp.MustCompile(`apiserver_request_total.*"horizontalpodautoscalers",scope="namespace".*"LIST".*`).Find(metrics); listed != nil {
			t.Errorf("admission asked the API server for autoscalers: %s", listed)
		}
	})

	t.Run("a malformed request is refused with an example", func(t *testing.T) {
		c.refusesEventually(t, slowStarter(c.fresh(t), "jvm", v1alpha1.AnnotationStartupBoost, "3"), `such as "3x"`)
	})

	t.Run("a pod that is valid only when boosted is refused", func(t *testing.T) {
		namespace := c.fresh(t)
		inverted := slowStarter(namespace, "inverted", v1alpha1.AnnotationStartupBoostMode, "LimitOnly")
		inverted.Spec.Containers[0].Resources.Requests = sandbox.Resources("2", "1Gi")
		c.refusesEventually(t, inverted, "must be less than or equal to cpu limit")
		c.addLimitRange(t, namespace, corev1.LimitRangeItem{Min: sandbox.Resources("1", "")})
		c.refusesEventually(t, slowStarter(namespace, "jvm"), "minimum cpu usage per Container is 1, but request is 500m")
	})
}

func TestStartupBoostAlwaysEnds(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t)
	namespace := c.namespace(t)
	boosted := func(name string, annotations ...string) *corev1.Pod {
		pod := slowStarter(namespace, name, annotations...)
		c.admitsEventually(t, pod, boostIs("1500m/3", ""))
		c.create(t, pod)
		must(t, boostIs("1500m/3", "")(pod, ""))
		return pod
	}
	setStatus := func(pod *corev1.Pod, edit func(*corev1.PodStatus)) {
		must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			c.get(t, pod)
			edit(&pod.Status)
			return c.Client.Status().Update(t.Context(), pod)
		}))
	}
	startedAgo := func(pod *corev1.Pod, ago time.Duration, ready corev1.ConditionStatus) {
		setStatus(pod, func(status *corev1.PodStatus) {
			then := metav1.NewTime(time.Now().Add(-ago))
			status.Phase, status.StartTime = corev1.PodRunning, &then
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: ready, LastTransitionTime: then})
		})
	}
	becomes := func(t *testing.T, pod *corev1.Pod, cpu string, marked bool) {
		t.Helper()
		eventually(t, func() error {
			if c.get(t, pod); boost.Marked(pod) != marked {
				return fmt.Errorf("pod %s has labels %v", pod.Name, pod.Labels)
			}
			return boostIs(cpu, "")(pod, "")
		})
	}
	resize := func(pod *corev1.Pod, requests, limits corev1.ResourceList) {
		c.get(t, pod)
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: requests, Limits: limits}
		must(t, c.Client.SubResource("resize").Update(t.Context(), pod))
	}

	unscheduled := boosted("unscheduled", v1alpha1.AnnotationStartupBoostTimeout, "1ms")
	lingering := boosted("lingering", v1alpha1.AnnotationStartupBoostDuration, "1h", v1alpha1.AnnotationStartupBoostTimeout, "2h")
	startedAgo(lingering, 30*time.Minute, corev1.ConditionTrue)

	t.Run("when Ready, whatever the disruption budget", func(t *testing.T) {
		c.create(t, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "none"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MaxUnavailable: new(intstr.FromInt32(0))},
		})
		pod := boosted("ready", v1alpha1.AnnotationStartupBoostDuration, "2s")
		startedAgo(pod, 0, corev1.ConditionTrue)
		becomes(t, pod, "500m/1", false)
		showsMetric(t, controller, `gleaner_controller_boosts_ended_total{reason="ready"} 1`)
	})

	t.Run("after its request is edited, while its record is frozen", func(t *testing.T) {
		pod := boosted("edited")
		c.frozen(t, pod, "only once the boost has ended", func(pod *corev1.Pod) { pod.Labels = map[string]string{"other": "x"} })
		c.frozen(t, pod, "applied-boost cannot be", func(pod *corev1.Pod) { delete(pod.Annotations, boost.AnnotationApplied) })
		c.update(t, pod, func() {
			delete(pod.Annotations, v1alpha1.AnnotationStartupBoost)
			pod.Annotations[v1alpha1.AnnotationStartupBoostDuration] = "100h"
		})
		startedAgo(pod, 0, corev1.ConditionTrue)
		becomes(t, pod, "500m/1", false)
	})

	t.Run("someone else's resize stands", func(t *testing.T) {
		cpu, memory := boosted("their-cpu"), boosted("their-memory")
		resize(cpu, sandbox.Resources("2", "1Gi"), sandbox.Resources("3", "1Gi"))
		resize(memory, sandbox.Resources("1500m", "2Gi"), sandbox.Resources("3", "2Gi"))
		startedAgo(cpu, 0, corev1.ConditionTrue)
		startedAgo(memory, 0, corev1.ConditionTrue)
		becomes(t, cpu, "2/3", false)
		if becomes(t, memory, "500m/1", false); memory.Spec.Containers[0].Resources.Limits.Memory().String() != "2Gi" {
			t.Errorf("the resources are %v", memory.Spec.Containers[0].Resources)
		}
	})

	t.Run("a deferred resize is overdue until the kubelet applies it", func(t *testing.T) {
		pod := boosted("deferred")
		runAsSpecified := func(status *corev1.PodStatus) {
			status.ContainerStatuses = []corev1.ContainerStatus{{
				Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, Resources: &pod.Spec.Containers[0].Resources,
			}}
			status.Conditions = append(status.Conditions, corev1.PodCondition{
				Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonDeferred,
			})
		}
		setStatus(pod, runAsSpecified)
		startedAgo(pod, time.Minute, corev1.ConditionTrue)
		becomes(t, pod, "500m/1", true)
		showsMetric(t, controller, "gleaner_controller_boosts_overdue 1")
		setStatus(pod, func(status *corev1.PodStatus) {
			status.ContainerStatuses[0].Resources = &pod.Spec.Containers[0].Resources
		})
		becomes(t, pod, "500m/1", false)
		showsMetric(t, controller, "gleaner_controller_boosts_overdue 0")
	})

	t.Run("a malformed record is reported, and never read as zero", func(t *testing.T) {
		pod := slowStarter(namespace, "malformed")
		pod.Labels = map[string]string{boost.Label: "true"}
		pod.Annotations = map[string]string{boost.AnnotationApplied: `{"cpu":{"main":"500m/1"},"timeout":"1s"}`, v1alpha1.AnnotationOriginalResources: `{"main":{}}`}
		c.create(t, pod)
		defer c.remove(t, pod)
		startedAgo(pod, time.Hour, corev1.ConditionTrue)
		eventually(t, func() error {
			var events corev1.EventList
			err := c.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": pod.Name, "reason": "StartupBoostStuck"})
			if err == nil && len(events.Items) == 0 {
				return errors.New("there is no event yet")
			}
			return err
		})
		becomes(t, pod, "500m/1", true)
	})
	neverForbidden(t, controller)

	t.Run("at the timeout of a pod that is never Ready, across a restart", func(t *testing.T) {
		pod := boosted("never-ready", v1alpha1.AnnotationStartupBoostTimeout, "60s")
		controller.Kill()
		startedAgo(pod, 58*time.Second, corev1.ConditionFalse)
		restarted := c.controller(t)
		becomes(t, pod, "500m/1", false)
		showsMetric(t, restarted, `gleaner_controller_boosts_ended_total{reason="timeout"} 1`)
		showsMetric(t, restarted, "gleaner_controller_boosts_active 2")
	})

	t.Run("not before its time, unless Gleaner is uninstalled", func(t *testing.T) {
		becomes(t, unscheduled, "1500m/3", true)
		becomes(t, lingering, "1500m/3", true)
		must(t, unboost.All(t.Context(), c.Client))
		becomes(t, unscheduled, "500m/1", false)
		becomes(t, lingering, "500m/1", false)
	})
}
