package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestPeersPodsRunUnchanged(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t, "--compat=katalyst,koordinator,volcano")
	c.scheduler(t)
	namespace := c.namespace(t)
	c.lendingNode(t, "lender", "8", "16Gi")
	for name, value := range map[string]int32{"koord-batch": 5500, "koord-free": 3500} {
		c.create(t, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value})
	}
	amounts := func(cpuName, cpu, memoryName, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceName(cpuName): resource.MustParse(cpu), corev1.ResourceName(memoryName): resource.MustParse(memory)}
	}
	katalyst := func(enhancement string) *corev1.Pod {
		pod := sandbox.Pod(namespace, "katalyst", "", "")
		pod.Spec.SchedulerName = "katalyst-scheduler"
		pod.Annotations = map[string]string{"katalyst.kubewharf.io/qos_level": "reclaimed_cores", "katalyst.kubewharf.io/cpu_enhancement": enhancement}
		pod.Spec.Containers[0].Resources.Limits = amounts(
			"resource.katalyst.kubewharf.io/reclaimed_millicpu", "1k", "resource.katalyst.kubewharf.io/reclaimed_memory", "1Gi")
		return pod
	}
	koordinator := func(class string) *corev1.Pod {
		pod := sandbox.Pod(namespace, class, "", "")
		pod.Spec.SchedulerName, pod.Spec.PriorityClassName = "koord-scheduler", class
		pod.Labels = map[string]string{"koordinator.sh/qosClass": "BE"}
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{
			Requests: amounts("kubernetes.io/batch-cpu", "1000", "kubernetes.io/batch-memory", "1Gi"),
			Limits:   amounts("kubernetes.io/batch-cpu", "4000", "kubernetes.io/batch-memory", "2Gi"),
		}
		return pod
	}
	volcano := sandbox.Pod(namespace, "volcano", "1", "1Gi")
	volcano.Spec.SchedulerName, volcano.Annotations = "volcano", map[string]string{"volcano.sh/qos-level": "BE"}
	unlabelled := koordinator("koord-batch")
	unlabelled.Name, unlabelled.Labels = "unlabelled", nil
	converted := func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") }

	t.Run("a pod of each dialect is bound", func(t *testing.T) {
		tolerant, batch, free := katalyst(`{"suppression_tolerance_rate":"1.2"}`), koordinator("koord-batch"), koordinator("koord-free")
		for _, pod := range []*corev1.Pod{tolerant, batch, free, volcano.DeepCopy(), unlabelled} {
			c.admitsEventually(t, pod, converted)
			c.create(t, pod)
			c.waitBound(t, pod)
		}
		for got, want := range map[string]string{
			tolerant.Annotations[v1alpha1.AnnotationSuppressionTolerance]: "1.2",
			batch.Annotations[v1alpha1.AnnotationOriginalResources]:       `{"main":{"limits":{"cpu":"4","memory":"2Gi"},"requests":{"cpu":"1","memory":"1Gi"}}}`,
			batch.Spec.PriorityClassName:                                  v1alpha1.PriorityClassReclaimed,
			free.Spec.PriorityClassName:                                   v1alpha1.PriorityClassReclaimedLow,
		} {
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
	namespace = c.namespace(t)
	volcano.Namespace = namespace

	t.Run("a low tolerance is raised, and a broken one refused", func(t *testing.T) {
		pod := katalyst(`{"suppression_tolerance_rate":"0.5"}`)
		warnings, err := c.tryAdmission(t, pod)
		must(t, err)
		if got := pod.Annotations[v1alpha1.AnnotationSuppressionTolerance]; got != "1" || !strings.Contains(warnings, "becomes 1") {
			t.Errorf("the tolerance is %q, with warnings %q", got, warnings)
		}
		c.refusesEventually(t, katalyst(`{"suppression_tolerance_rate":"abc"}`), "does not parse")
	})

	service := sandbox.Pod(namespace, "service", "1", "1Gi")
	service.Spec.SchedulerName, service.Labels = "koord-scheduler", map[string]string{"koordinator.sh/qosClass": "LS"}
	service.Annotations = map[string]string{"katalyst.kubewharf.io/qos_level": "shared_cores", "katalyst.kubewharf.io/cpu_enhancement": "{", "volcano.sh/qos-level": "LS"}
	t.Run("other QoS levels are left alone", func(t *testing.T) { c.admitsEventually(t, service, leftOnline("koord-scheduler")) })
	neverForbidden(t, controller)

	t.Run("peers' pods have opted in only while the flag names the peer", func(t *testing.T) {
		controller.Kill()
		c.refusesEventually(t, volcano, "failed calling webhook")
		c.admitsEventually(t, service, leftOnline("koord-scheduler"))

		c.controller(t).Kill()
		c.admitsEventually(t, volcano, leftOnline("volcano"))
	})
}
