package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestAdmissionConvertsPodsThatOptIn(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t, "--scheduler-names=gleaner,gleaner-packed")
	oneCore := func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") }

	t.Run("requests move, the originals are recorded, and a second pass changes nothing", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "0.5", "1Gi")
		pod.Spec.Containers[0].Resources.Limits = sandbox.Resources("2", "4Gi")
		warnings, err := c.tryAdmission(t, pod)
		must(t, errors.Join(err, lentAs(pod, "500m", "1Gi")))
		const want = `{"main":{"limits":{"cpu":"2","memory":"4Gi"},"requests":{"cpu":"500m","memory":"1Gi"}}}`
		if got := pod.Annotations[v1alpha1.AnnotationOriginalResources]; got != want || warnings != "" {
			t.Errorf("recorded %s with warnings %q", got, warnings)
		}
		again := pod.DeepCopy()
		_, err = c.tryAdmission(t, again)
		must(t, err)
		if !equality.Semantic.DeepEqual(again.Spec, pod.Spec) || !equality.Semantic.DeepEqual(again.Annotations, pod.Annotations) {
			t.Errorf("a second pass gave\n%v\nfrom\n%v", again, pod)
		}
	})

	t.Run("a profile that only the flags name", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "1", "1Gi")
		pod.Spec.SchedulerName = "gleaner-packed"
		c.admitsEventually(t, pod, oneCore)
	})

	t.Run("under a LimitRange's defaults, with a sidecar injected later", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLimitRange(t, namespace, corev1.LimitRangeItem{Default: sandbox.Resources("2", "2Gi"), DefaultRequest: sandbox.Resources("100m", "128Mi")})
		c.addLaterWebhook(t, namespace, injectProxy)
		c.admitsEventually(t, optedInPod(namespace, "job", "1", "1Gi"), func(pod *corev1.Pod, _ string) error {
			const limited = `{"limits":{"cpu":"2","memory":"2Gi"},"requests":`
			const want = `{"main":` + limited + `{"cpu":"1","memory":"1Gi"}},"proxy":` + limited + `{"cpu":"100m","memory":"64Mi"}}}`
			if got := pod.Annotations[v1alpha1.AnnotationOriginalResources]; got != want {
				return fmt.Errorf("recorded %s", got)
			}
			return lentAs(pod, "1100m", "1088Mi")
		})
	})

	t.Run("a LimitRange's minimum is explained", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLimitRange(t, namespace, corev1.LimitRangeItem{Min: sandbox.Resources("50m", "")})
		c.refusesEventually(t, optedInPod(namespace, "job", "1", "1Gi"), `LimitRange "team" sets a min`)
	})

	t.Run("a native quota is not charged, and a quota on lent resources only for a pod that requests them", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addQuota(t, namespace, map[corev1.ResourceName]string{
			"requests.cpu": "100m", "requests.memory": "1Mi", "limits.cpu": "100m", "limits.memory": "1Mi", "requests.gleaner.dev/millicpu": "1500",
		})
		c.refusesEventually(t, sandbox.ByName(sandbox.ReclaimedPod(namespace, "by-name", "2", "1Gi")), "requested: requests.gleaner.dev/millicpu=2k")
		c.create(t, optedInPod(namespace, "large", "2", "1Gi"))
	})

	t.Run("a globalDefault class is replaced by one that preempts no more than it, and a low class is kept", func(t *testing.T) {
		namespace := c.fresh(t)
		standard := &schedulingv1.PriorityClass{
			ObjectMeta: metav1.ObjectMeta{Name: "standard"}, Value: 1000, GlobalDefault: true, PreemptionPolicy: new(corev1.PreemptNever),
		}
		c.create(t, standard)
		defer c.remove(t, standard)
		hasClass := func(class string, priority int32) func(*corev1.Pod, string) error {
			return func(pod *corev1.Pod, _ string) error {
				if pod.Spec.PriorityClassName != class || *pod.Spec.Priority != priority {
					return fmt.Errorf("the pod has class %q and priority %d", pod.Spec.PriorityClassName, *pod.Spec.Priority)
				}
				return nil
			}
		}
		c.admitsEventually(t, sandbox.Pod(namespace, "service", "1", "1Gi"), hasClass("standard", 1000))
		pod := optedInPod(namespace, "job", "1", "1Gi")
		c.admitsEventually(t, pod, func(pod *corev1.Pod, warnings string) error {
			if *pod.Spec.PreemptionPolicy != corev1.PreemptNever || !strings.Contains(warnings, `priority class "standard" is replaced`) {
				return fmt.Errorf("the preemption policy is %s, with warnings %q", *pod.Spec.PreemptionPolicy, warnings)
			}
			return hasClass("gleaner-reclaimed-nonpreempting", -1000)(pod, warnings)
		})
		pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh
		c.admitsEventually(t, pod, hasClass(v1alpha1.PriorityClassReclaimedHigh, -100))
	})

	t.Run("the API server accepts the rewritten downward API, memory volumes and pod-level resources", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "", "")
		pod.Spec.Resources = &corev1.ResourceRequirements{Limits: sandbox.Resources("1", "1Gi")}
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "shm", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
			{Name: "limits", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "memory", ResourceFieldRef: &corev1.ResourceFieldSelector{ContainerName: "main", Resource: "limits.memory"}},
			}}}},
		}
		_, err := c.tryAdmission(t, pod)
		must(t, errors.Join(err, oneCore(pod, "")))
		if size, file := pod.Spec.Volumes[0].EmptyDir.SizeLimit, pod.Spec.Volumes[1].DownwardAPI.Items[0]; size.String() != "1Gi" || file.FieldRef == nil {
			t.Errorf("the volumes became %v and %v", size, file)
		}
	})

	t.Run("a pod that requests lent resources by name is completed", func(t *testing.T) {
		pod := sandbox.Pod(c.fresh(t), "job", "", "")
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			v1alpha1.ResourceMilliCPU: resource.MustParse("1000"), v1alpha1.ResourceMemory: resource.MustParse("1Gi"),
		}
		warnings, err := c.tryAdmission(t, pod)
		must(t, err)
		if !reclaimed.ByName(pod) || reclaimed.Requests(pod).CPU != 1000 || pod.Labels[v1alpha1.LabelReclaimed] != "true" || !strings.Contains(warnings, "set schedulerName: gleaner") {
			t.Errorf("the warnings are %q, for %v", warnings, pod)
		}
	})

	t.Run("what is lent is worked out afresh, whatever the pod says", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "1", "1Gi")
		pod.Annotations = map[string]string{v1alpha1.AnnotationLent: `{"cpu":"1m","memory":"1"}`}
		c.admitsEventually(t, pod, oneCore)
	})

	t.Run("while a scheduler of an earlier release may run, pods request lent resources by name", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "1", "1Gi")
		byName := func(admitted *corev1.Pod, _ string) error {
			if !reclaimed.ByName(admitted) || admitted.Annotations[v1alpha1.AnnotationLent] != "" {
				return fmt.Errorf("the pod has %v", admitted.Spec.Containers[0].Resources)
			}
			return nil
		}
		standby := sandbox.Pod(sandbox.Namespace, "standby", "", "")
		standby.Labels = map[string]string{"app.kubernetes.io/name": "gleaner", "app.kubernetes.io/component": "scheduler"}
		leader := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-scheduler"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("host_1234")},
		}
		c.create(t, standby)
		c.admitsEventually(t, pod, byName)
		c.remove(t, standby)
		c.admitsEventually(t, pod, oneCore)
		c.create(t, leader)
		c.admitsEventually(t, pod, byName)
		c.update(t, leader, func() { leader.Spec.HolderIdentity = nil })
		c.schedulerWith(t, sandbox.SchedulerOptions{Args: []string{"--leader-elect=true"}})
		c.admitsEventually(t, pod, oneCore)
	})

	t.Run("online pods and Spark drivers are left alone", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "1", "1Gi")
		for _, pod.Labels = range []map[string]string{{v1alpha1.LabelClass: "online"}, {"spark-role": "driver"}} {
			c.admitsEventually(t, pod, leftOnline(v1alpha1.SchedulerName))
		}
		pod.Labels[v1alpha1.LabelClass] = "reclaimed"
		c.admitsEventually(t, pod, oneCore)
		pod.Spec.SchedulerName = corev1.DefaultSchedulerName
		c.admitsEventually(t, pod, boostIs("1/0", "does not opt a pod in"))
	})

	t.Run("bad pods are refused", func(t *testing.T) {
		namespace := c.fresh(t)
		with := func(pod *corev1.Pod, labels, annotations map[string]string) *corev1.Pod {
			pod.Labels, pod.Annotations = labels, annotations
			return pod
		}
		job := func() *corev1.Pod { return optedInPod(namespace, "job", "1", "1Gi") }
		service := func() *corev1.Pod { return sandbox.Pod(namespace, "service", "1", "1Gi") }
		lent := sandbox.ByName(sandbox.ReclaimedPod(namespace, "job", "1", "1Gi"))
		bound, elsewhere := job(), sandbox.ReclaimedPod(namespace, "job", "1", "1Gi")
		bound.Spec.NodeName, elsewhere.Spec.SchedulerName = "any", corev1.DefaultSchedulerName
		for message, pod := range map[string]*corev1.Pod{
			"must not have a nodeName":                bound,
			"must have schedulerName: gleaner":        elsewhere,
			"cpu 1E is negative or too large":         optedInPod(namespace, "job", "1E", "1Gi"),
			"memory 5Ei is negative or too large":     optedInPod(namespace, "job", "1", "5Ei"),
			"must be a number of at least 1":          with(job(), nil, map[string]string{v1alpha1.AnnotationSuppressionTolerance: "NaN"}),
			"tolerance is for reclaimed pods":         with(service(), nil, map[string]string{v1alpha1.AnnotationSuppressionTolerance: "2"}),
			"malformed gleaner.dev/original":          with(job(), nil, map[string]string{v1alpha1.AnnotationOriginalResources: "{"}),
			"gleaner.dev/reclaimed is for reclaimed":  with(service(), map[string]string{v1alpha1.LabelReclaimed: "true"}, nil),
			`must be "true", not "false"`:             with(job(), map[string]string{v1alpha1.LabelReclaimed: "false"}, nil),
			`must be "online" or "reclaimed"`:         with(job(), map[string]string{v1alpha1.LabelClass: "Online"}, nil),
			"says online, but the pod requests lent ": with(lent, map[string]string{v1alpha1.LabelClass: "online"}, nil),
		} {
			c.refusesEventually(t, pod, message)
		}
	})

	t.Run("what a later webhook spoils for good is refused", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLaterWebhook(t, namespace, func(pod *corev1.Pod) {
			pod.Spec.SchedulerName = v1alpha1.SchedulerName
			pod.Spec.Containers[0].Resources.Limits = nil
			pod.Spec.Containers[0].Resources.Requests = sandbox.Resources("1", "1Gi")
		})
		c.refusesEventually(t, sandbox.Pod(namespace, "late", "1", "1Gi"), "opts in but was not converted")
		two := optedInPod(namespace, "two", "1", "1Gi")
		injectProxy(two)
		c.refusesEventually(t, two, `container "main" of a reclaimed pod has native cpu or memory`)
	})

	t.Run("what the agent trusts is frozen", func(t *testing.T) {
		namespace := c.fresh(t)
		job, service := optedInPod(namespace, "job", "1", "1Gi"), sandbox.Pod(namespace, "service", "1", "1Gi")
		c.create(t, job, service)
		c.frozen(t, job, "original-resources cannot be", func(pod *corev1.Pod) { pod.Annotations[v1alpha1.AnnotationOriginalResources] = "{}" })
		c.frozen(t, job, "lent cannot be", func(pod *corev1.Pod) { pod.Annotations = map[string]string{"other": "x"} })
		c.frozen(t, job, "tolerance cannot be", func(pod *corev1.Pod) { pod.Annotations[v1alpha1.AnnotationSuppressionTolerance] = "1" })
		c.frozen(t, job, "reclaimed cannot be", func(pod *corev1.Pod) { pod.Labels = map[string]string{"other": "x"} })
		c.frozen(t, service, "reclaimed cannot be", func(pod *corev1.Pod) { pod.Labels = map[string]string{v1alpha1.LabelReclaimed: "true"} })
		c.update(t, job, func() { job.Labels["team"], job.Annotations["note"] = "a", "b" })
		c.update(t, service, func() { service.Labels = map[string]string{"team": "a"} })
	})

	t.Run("namespaceSelector says who may run reclaimed pods", func(t *testing.T) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.fresh(t)}}
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
			spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"batch": "allowed"}}
		})
		c.refusesEventually(t, optedInPod(namespace.Name, "job", "1", "1Gi"), "may not run reclaimed pods")
		c.refusesEventually(t, sandbox.ReclaimedPod(namespace.Name, "job", "1", "1Gi"), "may not run reclaimed pods")
		c.update(t, namespace, func() { namespace.Labels["batch"] = "allowed" })
		c.create(t, optedInPod(namespace.Name, "job", "1", "1Gi"))
	})

	t.Run("Passthrough sends pods, unconverted, to the default scheduler", func(t *testing.T) {
		namespace := c.fresh(t)
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Admission = v1alpha1.AdmissionPassthrough })
		job, driver := optedInPod(namespace, "job", "1", "1Gi"), optedInPod(namespace, "driver", "1", "1Gi")
		job.Annotations = map[string]string{v1alpha1.AnnotationSuppressionTolerance: "2"}
		driver.Labels = map[string]string{"spark-role": "driver"}
		for _, pod := range []*corev1.Pod{job, driver, sandbox.ReclaimedPod(namespace, "lent", "1", "1Gi")} {
			c.admitsEventually(t, pod, leftOnline(corev1.DefaultSchedulerName))
		}

		c.remove(t, &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}})
		c.admitsEventually(t, job, oneCore) // with no policy, every namespace converts
	})

	showsMetric(t, controller, `gleaner_controller_admissions_total{result="error",webhook="convert-pod"} 0`)
	neverForbidden(t, controller)
}
