package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// example is a file in manifests/examples that has been applied.
type example struct {
	objects   map[string]*unstructured.Unstructured // by kind/name
	pods      map[string]*corev1.Pod                // one for each workload, by its name
	templates []*corev1.Pod                         // the same before admission
}

// applyExample applies what the API server has a kind for. No controller manager runs, so it also
// makes a pod from each workload's template.
func (c cluster) applyExample(t *testing.T, file string) example {
	t.Helper()
	namespace := c.namespace(t)
	objects, err := sandbox.DecodeFile(sandbox.Path("manifests", "examples", file))
	must(t, err)
	applied := example{objects: map[string]*unstructured.Unstructured{}, pods: map[string]*corev1.Pod{}}
	for _, object := range objects {
		applied.objects[object.GetKind()+"/"+object.GetName()] = object
		namespaced, err := c.Client.IsObjectNamespaced(object)
		if group := object.GroupVersionKind().Group; meta.IsNoMatchError(err) && (group == "kueue.x-k8s.io" || group == "sparkoperator.k8s.io") {
			continue
		}
		if namespaced && object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		must(t, c.ApplyObjects(t.Context(), object))
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}}
		if object.GetKind() == "Pod" {
			applied.pods[pod.Name] = pod
		}
		for _, path := range [][]string{{"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}} {
			if template, found, _ := unstructured.NestedMap(object.Object, path...); found {
				must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(template, pod))
				pod.Namespace, pod.Name = object.GetNamespace(), object.GetName()
				applied.templates = append(applied.templates, pod.DeepCopy())
				applied.templates[len(applied.templates)-1].Name += "-online"
				c.create(t, pod)
				applied.pods[pod.Name] = pod
			}
		}
	}
	return applied
}

func (c cluster) expectLent(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	if c.waitBound(t, pod); !reclaimed.Is(pod) {
		t.Errorf("pod %s does not run on lent resources", pod.Name)
	}
}

func TestExamples(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.scheduler(t)
	c.controller(t)
	checks := map[string]func(*testing.T, example){
		"pod.yaml":              func(t *testing.T, e example) { c.expectLent(t, e.pods["hello"]) },
		"job.yaml":              func(t *testing.T, e example) { c.expectLent(t, e.pods["checksum"]) },
		"cronjob.yaml":          func(t *testing.T, e example) { c.expectLent(t, e.pods["nightly"]) },
		"unedited.yaml":         checkUneditedExample,
		"hpa.yaml":              c.checkHPAExample,
		"quota.yaml":            c.checkQuotaExample,
		"kueue.yaml":            c.checkKueueExample,
		"teams.yaml":            c.checkTeamsExample,
		"spark.yaml":            c.checkSparkExample,
		"node-autoscalers.yaml": c.checkAutoscalerExample,
	}
	files, err := filepath.Glob(sandbox.Path("manifests", "examples", "*.yaml"))
	must(t, err)
	for _, path := range files {
		file := filepath.Base(path)
		t.Run(file, func(t *testing.T) {
			c.fresh(t)
			if file != "node-autoscalers.yaml" {
				c.lendingNode(t, "lender", "32", "128Gi")
			}
			applied := c.applyExample(t, file)
			if check := checks[file]; check != nil {
				check(t, applied)
			}
			for _, pod := range applied.templates {
				metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelClass, v1alpha1.ClassOnline)
				c.admitsEventually(t, pod, func(admitted *corev1.Pod, _ string) error {
					if reclaimed.Is(admitted) || *admitted.Spec.Priority < 0 {
						return fmt.Errorf("labelled online, pod %s is reclaimed or has priority %d", pod.Name, *admitted.Spec.Priority)
					}
					return nil
				})
			}
		})
	}
	for file := range checks {
		if !slices.Contains(files, sandbox.Path("manifests", "examples", file)) {
			t.Errorf("there is no example %s", file)
		}
	}
}

func checkUneditedExample(t *testing.T, e example) {
	if pod := e.pods["report"]; reclaimed.Is(pod) || pod.Spec.SchedulerName != corev1.DefaultSchedulerName {
		t.Error("the CronJob opts in by itself")
	}
}

func (c cluster) checkHPAExample(t *testing.T, e example) {
	c.expectLent(t, e.pods["workers"])
	var hpa autoscalingv2.HorizontalPodAutoscaler
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(e.objects["HorizontalPodAutoscaler/workers"].Object, &hpa))
	if target := hpa.Spec.Metrics[0].Resource.Target; target.Type != autoscalingv2.AverageValueMetricType {
		t.Errorf("the target is %s, which needs a cpu request", target.Type)
	}
}

// enforceQuotas gives the quotas a status, as the controller manager would. Until then admission cannot use them.
func (c cluster) enforceQuotas(t *testing.T, namespace string) {
	var quotas corev1.ResourceQuotaList
	must(t, c.Client.List(t.Context(), &quotas, client.InNamespace(namespace)))
	for _, quota := range quotas.Items {
		quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: corev1.ResourceList{}}
		for name := range quota.Spec.Hard {
			quota.Status.Used[name] = reclaimed.CPUQuantity(0)
		}
		must(t, c.Client.Status().Update(t.Context(), &quota))
	}
}

func (c cluster) checkTeamsExample(t *testing.T, _ example) {
	c.enforceQuotas(t, "research-dev")
	pod := optedInPod("research-dev", "urgent", "1", "1Gi")
	pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh
	c.refusesEventually(t, pod, "exceeded quota: no-high-priority")
	for _, namespace := range []string{"research", "research-dev"} {
		pod = optedInPod(namespace, "usual", "1", "1Gi")
		eventually(t, func() error { return c.Client.Create(t.Context(), pod) }) // once the namespace has its account
		c.expectLent(t, pod)
	}
	c.gleaner(t, "top", "teams").says(t, 0, "research 2 6% 6% 2 2Gi")
}

func (c cluster) checkQuotaExample(t *testing.T, _ example) {
	const namespace = "analytics"
	c.enforceQuotas(t, namespace)
	borrower := func(name, cpu string) *corev1.Pod {
		pod := sandbox.Pod(namespace, name, cpu, "1Gi")
		pod.Spec.SchedulerName = v1alpha1.SchedulerName
		return pod
	}
	tooLarge := borrower("too-large", "17")
	eventually(t, func() error { return c.Client.Create(t.Context(), tooLarge) }) // once the namespace has its account
	if told := c.waitUnschedulable(t, tooLarge); !strings.Contains(told, `ResourceQuota "lent"`) {
		t.Errorf("a pod above the lent quota was told %q", told)
	}
	withinLentQuota := borrower("above-the-online-quota", "16")
	c.create(t, withinLentQuota, sandbox.Pod(namespace, "service", "4", "16Gi"))
	c.expectLent(t, withinLentQuota)
}

func (c cluster) checkKueueExample(t *testing.T, e example) {
	pod := e.pods["queued"]
	c.expectLent(t, pod)
	queue := e.objects["LocalQueue/"+e.objects["Job/queued"].GetLabels()["kueue.x-k8s.io/queue-name"]]
	name, _, _ := unstructured.NestedString(queue.Object, "spec", "clusterQueue")
	groups, _, _ := unstructured.NestedSlice(e.objects["ClusterQueue/"+name].Object, "spec", "resourceGroups")
	covered, _, _ := unstructured.NestedStringSlice(groups[0].(map[string]any), "coveredResources")
	for requested := range pod.Spec.Containers[0].Resources.Requests {
		if !slices.Contains(covered, string(requested)) {
			t.Errorf("the queue does not cover %s", requested)
		}
	}
}

// checkSparkExample makes pods as Spark does, from the example's configuration.
func (c cluster) checkSparkExample(t *testing.T, e example) {
	conf, _, _ := unstructured.NestedStringMap(e.objects["SparkApplication/pi"].Object, "spec", "sparkConf")
	namespace := c.namespace(t)
	pods := map[string]*corev1.Pod{}
	for _, role := range []string{"driver", "executor"} {
		pod := sandbox.Pod(namespace, role, "1", "1408Mi")
		pod.Labels, pod.Spec.SchedulerName = map[string]string{"spark-role": role}, conf["spark.kubernetes."+role+".scheduler.name"]
		c.create(t, pod)
		pods[role] = pod
	}
	c.expectLent(t, pods["executor"])
	if reclaimed.Is(pods["driver"]) {
		t.Error("the driver runs on lent resources")
	}
}

func (c cluster) checkAutoscalerExample(t *testing.T, e example) {
	c.lendingNode(t, "busy", "0", "0")
	waits, online := e.pods["waits-for-room"], e.pods["may-add-a-node"]
	if c.waitBound(t, online); reclaimed.Is(online) {
		t.Error("an autoscaler cannot make room for a pod that requests lent resources")
	}
	const expendableBelow = -10 // Cluster Autoscaler's default
	if c.waitUnschedulable(t, waits); *waits.Spec.Priority >= expendableBelow {
		t.Errorf("Cluster Autoscaler acts on a pod of priority %d", *waits.Spec.Priority)
	}
	c.report(t, "busy", sandbox.Offer("2", "2Gi")) // the online pod, which the report does not know, takes its share
	c.expectLent(t, waits)
}
