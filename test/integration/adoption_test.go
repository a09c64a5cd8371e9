package integration

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func (c cluster) appsControllers(t *testing.T) {
	ctx := t.Context()
	factory := informers.NewSharedInformerFactory(c.Clientset, 0)
	apps, core := factory.Apps().V1(), factory.Core().V1()
	deployments, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), core.Pods(), c.Clientset)
	must(t, err)
	sets := statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(), apps.ControllerRevisions(), c.Clientset)
	factory.Start(ctx.Done())
	go deployments.Run(ctx, 1)
	go sets.Run(ctx, 1)
}

func (s scene) rule(kinds ...string) v1alpha1.AdoptionRule {
	return v1alpha1.AdoptionRule{
		Name: "team", NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.ns}}, OwnerKinds: kinds,
	}
}

// adopt returns once the rule is in force. It adds the kind Pod, for its probe.
func (s scene) adopt(rule v1alpha1.AdoptionRule) {
	s.t.Helper()
	rule.OwnerKinds = append(rule.OwnerKinds, "Pod")
	s.editPolicy(s.t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Adopt = []v1alpha1.AdoptionRule{rule} })
	s.admitsEventually(s.t, s.ownedBy("v1", "Pod"), isAdopted)
}

func (s scene) ownedBy(apiVersion, kind string) *corev1.Pod {
	pod := sandbox.Pod(s.ns, "pod", "1", "1Gi")
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "owner", UID: "uid", Controller: new(true)}}
	return pod
}

func isAdopted(pod *corev1.Pod, warnings string) error {
	if pod.Labels[v1alpha1.LabelAdoptedBy] != "team" || pod.Spec.SchedulerName != v1alpha1.SchedulerName {
		return fmt.Errorf("the pod has the labels %v and the warnings %q", pod.Labels, warnings)
	}
	return lentAs(pod, "1", "1Gi")
}

func staysOrdinary(why string) func(*corev1.Pod, string) error {
	return func(pod *corev1.Pod, warnings string) error {
		if !strings.Contains(warnings, why) || why == "" && warnings != "" || *pod.Spec.Priority != 0 || pod.Labels[v1alpha1.LabelAdoptedBy] != "" {
			return fmt.Errorf("the pod has priority %d, the labels %v and the warnings %q, want %q", *pod.Spec.Priority, pod.Labels, warnings, why)
		}
		return leftOnline(corev1.DefaultSchedulerName)(pod, warnings)
	}
}

// unedited is a template that knows nothing of Gleaner.
func unedited(name string, restart corev1.RestartPolicy) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}}, Spec: sandbox.Pod("", "", "1", "1Gi").Spec}
	template.Spec.RestartPolicy = restart
	return template
}

func withRetries(spec *batchv1.JobSpec) { spec.BackoffLimit = nil }

// expectPods waits until the app has so many pods that pass, and no others that live.
func (s scene) expectPods(app string, count int, check func(*corev1.Pod, string) error) (pods []corev1.Pod) {
	s.t.Helper()
	eventually(s.t, func() (err error) {
		pods = slices.DeleteFunc(s.pods(s.t, s.ns), func(pod corev1.Pod) bool { return pod.Labels["app"] != app || reclaimed.Disrupted(&pod) })
		for i := range pods {
			err = errors.Join(err, check(&pods[i], ""))
		}
		if len(pods) != count {
			return fmt.Errorf("%s has %d pods, want %d", app, len(pods), count)
		}
		return err
	})
	return pods
}

func TestAdoption(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	controller := c.controller(t)
	c.ownerControllers(t)
	c.appsControllers(t)

	t.Run("workloads under their real controllers, and the ways back", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		rule := s.rule("Job", "Deployment", "StatefulSet")
		rule.IgnoreNodeLabels = []string{"pool"}
		s.adopt(rule)
		pinned := unedited("plain", corev1.RestartPolicyNever)
		pinned.Spec.NodeSelector = map[string]string{"pool": "batch"}
		plain := s.job("plain", 5, pinned, withRetries)
		s.job("indexed", 2, unedited("indexed", corev1.RestartPolicyNever), withRetries, func(spec *batchv1.JobSpec) { spec.CompletionMode = new(batchv1.IndexedCompletion) })
		fragile := s.job("fragile", 3, unedited("fragile", corev1.RestartPolicyNever))
		web, db := unedited("web", corev1.RestartPolicyAlways), unedited("db", corev1.RestartPolicyAlways)
		apps := []client.Object{
			&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "web"}, Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: web.Labels}, Template: web}},
			&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "db"}, Spec: appsv1.StatefulSetSpec{Selector: &metav1.LabelSelector{MatchLabels: db.Labels}, Template: db}},
		}
		c.create(t, apps...)
		adopted := map[string]int{"plain": 5, "indexed": 2, "web": 1, "db": 1}
		for app, count := range adopted {
			s.expectPods(app, count, isAdopted)
		}
		first := s.expectPods("plain", 5, isAdopted)[0]
		if len(first.Spec.NodeSelector) > 0 || !reclaimed.IgnoresDisruptions(&plain.Spec) || fragile.Spec.PodFailurePolicy != nil {
			t.Errorf("the pod selects %v, and the Jobs' policies are %v and %v", first.Spec.NodeSelector, plain.Spec.PodFailurePolicy, fragile.Spec.PodFailurePolicy)
		}
		c.frozen(t, &first, "adopted-by cannot be", func(pod *corev1.Pod) { delete(pod.Labels, v1alpha1.LabelAdoptedBy) })
		left := s.expectPods("fragile", 3, staysOrdinary(""))[0]
		if told := c.waitEvent(t, &corev1.Pod{ObjectMeta: fragile.ObjectMeta}, adoption.EventNotAdopted); len(told) != 1 || !strings.Contains(told[0], "allows no retry") {
			t.Errorf("the Job is told %q", told)
		}

		c.gleaner(t, "explain", "-n", s.ns, left.Name).says(t, 0, "allows no retry")
		c.gleaner(t, "explain", "-n", s.ns, first.Name).says(t, 0, "adopted by rule team", "Job/plain had finished 0 of the 5 runs")
		c.gleaner(t, "top", "pods", "-n", s.ns).says(t, 0, "ADOPTED-BY", "team")
		must(t, c.gleaner(t, "doctor").lacks("Deployment/web in "+s.ns+" by team"))
		spec, err := yaml.Marshal(v1alpha1.ReclaimPolicySpec{Adopt: []v1alpha1.AdoptionRule{rule}})
		must(t, err)
		c.gleanerWithInput(t, "apiVersion: gleaner.dev/v1alpha1\nkind: ReclaimPolicy\nmetadata: {name: default}\nspec:\n  "+strings.ReplaceAll(string(spec), "\n", "\n  "), "preview", "-f", "-").
			says(t, 0, "Deployment/web 1 1Gi adopted", "StatefulSet/db 1 1Gi adopted", "Job/plain 1 1Gi adopted", "Job/fragile 1 1Gi ordinary: its Job allows no retry")

		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Adopt = nil })
		for app, count := range adopted {
			s.expectPods(app, count, staysOrdinary(""))
		}
		if c.get(t, plain); plain.Status.Failed > 0 || s.expectPods("plain", 5, staysOrdinary(""))[0].Spec.NodeSelector["pool"] != "batch" {
			t.Errorf("the Job has lost its selector, or has the status %+v", plain.Status)
		}
		c.remove(t, apps...)
		must(t, c.Client.DeleteAllOf(t.Context(), &appsv1.ReplicaSet{}, client.InNamespace(s.ns)))
	})

	t.Run("a pod that waits falls back", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		rule := s.rule("Job")
		rule.FallbackAfter = &metav1.Duration{Duration: 1e9}
		s.adopt(rule)
		s.job("slow", 3, unedited("slow", corev1.RestartPolicyNever), withRetries)
		s.expectKinds("slow", map[string]int{"ordinary": 3})
	})

	t.Run("engines' pods", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.adopt(s.rule("Workflow", "TaskRun", v1alpha1.OwnerNone))
		shaped := func(pod *corev1.Pod, text string) *corev1.Pod {
			must(t, yaml.Unmarshal([]byte(text), pod))
			return pod
		}
		bare := func() *corev1.Pod { return sandbox.Pod(s.ns, "pod", "1", "1Gi") }
		step := shaped(s.ownedBy("argoproj.io/v1alpha1", "Workflow"), `metadata: {annotations: {workflows.argoproj.io/node-name: "w[0].a(0)"}}`)
		c.admitsEventually(t, step, staysOrdinary("retryStrategy"))
		step.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "ARGO_TEMPLATE", Value: `{"name":"a","retryStrategy":{"limit":3,"retryPolicy":"Always"}}`}}
		c.admitsEventually(t, step, isAdopted)
		c.admitsEventually(t, shaped(bare(), `metadata: {labels: {dag_id: etl, task_id: load}}`), isAdopted)
		c.admitsEventually(t, shaped(bare(), `metadata: {annotations: {job.runner.gitlab.com/name: build}}`), isAdopted)
		c.admitsEventually(t, shaped(s.ownedBy("v1", "Pod"), `metadata: {labels: {spark-role: executor, spark-app-name: a}}`), isAdopted)
		c.admitsEventually(t, shaped(bare(), `metadata: {labels: {spark-role: driver}}`), staysOrdinary("Spark driver"))
		c.admitsEventually(t, shaped(bare(), `metadata: {labels: {gleaner.dev/class: online}}`), staysOrdinary(""))
		c.admitsEventually(t, shaped(bare(), `spec: {nodeSelector: {no: such}}`), staysOrdinary("no node that it may run on"))
		c.admitsEventually(t, shaped(bare(), `metadata: {annotations: {gleaner.dev/size: whatever}}`), isAdopted)

		task := s.ownedBy("tekton.dev/v1", "TaskRun")
		c.admitsEventually(t, task, staysOrdinary("has no retries"))
		must(t, c.Apply(t.Context(), []byte(taskRunCRD)))
		eventually(t, func() error {
			return c.Apply(t.Context(), []byte(`{apiVersion: tekton.dev/v1, kind: TaskRun, metadata: {name: owner, namespace: `+s.ns+`}, spec: {retries: 2}}`))
		})
		c.admitsEventually(t, task, isAdopted)

		s.submit(optedInPod(s.ns, "waits", "7", "1Gi"), nil)
		c.admitsEventually(t, bare(), staysOrdinary("not ample"))
		c.create(t, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "all"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}})
		c.admitsEventually(t, step, staysOrdinary("PodDisruptionBudget"))
	})

	t.Run("a pause, a node that does not lend and a drained namespace adopt nothing", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.adopt(s.rule())
		pod := s.ownedBy("v1", "Pod")
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Paused = true })
		c.admitsEventually(t, pod, staysOrdinary(""))
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Paused = false })
		c.admitsEventually(t, pod, isAdopted)

		c.create(t, pod.DeepCopy())
		c.gleaner(t, "drain", "-n", s.ns).says(t, 0, "1 reclaimed pod evicted")
		c.admitsEventually(t, pod, staysOrdinary(""))
		meanwhile := pod.DeepCopy()
		meanwhile.Name = "meanwhile"
		c.create(t, meanwhile)
		c.gleaner(t, "explain", "-n", s.ns, meanwhile.Name).says(t, 0, "Rule team matches it", "its namespace was drained")
		c.admitsEventually(t, optedInPod(s.ns, "in", "1", "1Gi"), staysOrdinary("the namespace is drained"))
		c.gleaner(t, "resume", "-n", s.ns).says(t, 0, "resumed")
		c.admitsEventually(t, pod, isAdopted)

		s.offer("a", "0", func(status *v1alpha1.NodeHeadroomStatus) {
			status.Conditions[0].Status, status.Conditions[0].Reason = metav1.ConditionFalse, v1alpha1.ReasonDryRun
		})
		c.admitsEventually(t, pod, staysOrdinary(""))
	})

	t.Run("a later webhook's change is taken in, or undoes the adoption", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.adopt(s.rule())
		c.addLaterWebhook(t, s.ns, func(pod *corev1.Pod) {
			injectProxy(pod)
			pod.Spec.HostNetwork = pod.Labels["host"] != ""
		})
		pod := s.ownedBy("v1", "Pod")
		c.admitsEventually(t, pod, func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1100m", "1088Mi") })
		pod.Labels = map[string]string{"host": "yes"}
		c.admitsEventually(t, pod, staysOrdinary("cannot confine"))
	})

	t.Run("its marks cannot be forged", func(t *testing.T) {
		s := c.scene(t)
		forged := sandbox.ReclaimedPod(s.ns, "forged", "1", "1Gi")
		forged.Labels[v1alpha1.LabelAdoptedBy], forged.Spec.NodeName = "team", "a"
		c.refusesEventually(t, forged, "must not have a nodeName")
		forged.Spec.SchedulerName, forged.Spec.NodeName = corev1.DefaultSchedulerName, ""
		c.refusesEventually(t, forged, "only for Gleaner to set")
	})

	t.Run("a pod is lent what its workload has used, also after a restart", func(t *testing.T) {
		s := c.scene(t)
		pod := optedInPod(s.ns, "job", "4", "8Gi")
		pod.Labels = map[string]string{v1alpha1.LabelWorkload: "report"}
		lent := func(cpu, memory string) {
			t.Helper()
			c.admitsEventually(t, pod, func(pod *corev1.Pod, _ string) error { return lentAs(pod, cpu, memory) })
		}
		s.lend("8")
		var runs []v1alpha1.Run
		report := func(run v1alpha1.Run) {
			run.ID, run.Namespace, run.Workload = fmt.Sprint(len(runs)), s.ns, sizing.SourceFor(pod).Key
			runs = append(runs, run)
			s.offer("a", "8", func(status *v1alpha1.NodeHeadroomStatus) { status.Runs = runs })
		}
		for range sizing.EnoughRuns {
			lent("4", "8Gi")
			report(v1alpha1.Run{CPU: 250, Memory: 250})
		}
		lent("1040m", "2560Mi")
		controller.Stop()
		must(t, controller.Start(t.Context()))
		lent("1040m", "2560Mi")
		c.create(t, pod.DeepCopy())
		c.gleaner(t, "explain", "-n", s.ns, "job").says(t, 0, "It requests 4 CPU and 8Gi, and is lent 1.04 CPU and 2.5Gi, from 5 runs of report")

		pod.Name, pod.Annotations = "next", map[string]string{v1alpha1.AnnotationSize: v1alpha1.SizeAsRequested}
		lent("4", "8Gi")
		pod.Annotations = nil
		report(v1alpha1.Run{Memory: 400, Ending: v1alpha1.RunOutgrown})
		lent("1040m", "8Gi")
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Sizing = v1alpha1.SizingAsRequested })
		lent("4", "8Gi")
	})

	t.Run("with the controller down or hung, every pod is still created", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.adopt(s.rule("Job"))
		neverForbidden(t, controller)
		controller.Kill()
		c.admitsEventually(t, s.ownedBy("v1", "Pod"), staysOrdinary(""))
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer silent.Close()
		c.Route(webhookRoute, silent.Addr().String())
		s.job("hung", 1, unedited("hung", corev1.RestartPolicyNever), withRetries)
		s.expectPods("hung", 1, staysOrdinary(""))
	})
}

const taskRunCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: taskruns.tekton.dev}
spec:
  group: tekton.dev
  scope: Namespaced
  names: {kind: TaskRun, plural: taskruns}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
