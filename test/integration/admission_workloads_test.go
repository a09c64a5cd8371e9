package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// tryObject replaces the object with what admission makes of it, and stores nothing.
func tryObject(t *testing.T, api rest.Interface, resource string, object client.Object) (warnings string) {
	t.Helper()
	result := api.Post().Namespace(object.GetNamespace()).Resource(resource).Param("dryRun", metav1.DryRunAll).Body(object).Do(t.Context())
	must(t, result.Into(object))
	for _, warning := range result.Warnings() {
		warnings += warning.Text + "\n"
	}
	return warnings
}

func plainJob(namespace, name string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	job.Spec.Template.Spec = optedInPod(namespace, "", "1", "1Gi").Spec
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return job
}

// createJob waits until admission adds the policy, since its webhook fails open.
func (c cluster) createJob(t *testing.T, job *batchv1.Job) {
	t.Helper()
	eventually(t, func() error {
		created := job.DeepCopy()
		if c.create(t, created); created.Spec.PodFailurePolicy == nil {
			c.remove(t, created)
			return errors.New("the Job got no podFailurePolicy")
		}
		created.DeepCopyInto(job)
		return nil
	})
}

func TestAdmissionOfWorkloads(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	controller := c.controller(t)
	c.ownerControllers(t)
	batch := c.Clientset.BatchV1().RESTClient()

	t.Run("a Job that cannot keep its retries is left alone, and its owner is told", func(t *testing.T) {
		namespace := c.namespace(t)
		for want, edit := range map[string]func(*batchv1.Job){
			"allows no retry":      func(job *batchv1.Job) { job.Spec.BackoffLimit = new(int32(0)) },
			"restartPolicy: Never": func(job *batchv1.Job) { job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure },
			"podReplacementPolicy": func(job *batchv1.Job) { job.Spec.PodReplacementPolicy = new(batchv1.Failed) },
			"has no rule for them": func(job *batchv1.Job) { job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{} },
		} {
			eventually(t, func() error {
				job := plainJob(namespace, "job")
				edit(job)
				cronJob := &batchv1.CronJob{ObjectMeta: job.ObjectMeta, Spec: batchv1.CronJobSpec{Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: *job.Spec.DeepCopy()}}}
				ofJob, ofCronJob := tryObject(t, batch, "jobs", job), tryObject(t, batch, "cronjobs", cronJob)
				if policy := job.Spec.PodFailurePolicy; policy != nil && len(policy.Rules) > 0 || !strings.Contains(ofJob, want) || !strings.Contains(ofCronJob, want) {
					return fmt.Errorf("got the policy %v and the warnings %q and %q, want %q", policy, ofJob, ofCronJob, want)
				}
				return nil
			})
		}
		online := plainJob(namespace, "online")
		online.Spec.Template.Labels = map[string]string{v1alpha1.LabelClass: v1alpha1.ClassOnline}
		if warnings := tryObject(t, batch, "jobs", online); online.Spec.PodFailurePolicy != nil || warnings != "" {
			t.Errorf("a Job of online pods got the policy %v and the warnings %q", online.Spec.PodFailurePolicy, warnings)
		}
	})

	t.Run("an eviction or a kill uses no retry, and a pod's own growth does", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addNode(t, "worker", "8", "8Gi")
		config, err := c.AgentConfig(t.Context(), "worker")
		must(t, err)
		agent, err := kubernetes.NewForConfig(config)
		must(t, err)
		// The budget refuses the kill's eviction, so only the agent can mark that pod.
		c.create(t, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "none"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{batchv1.JobNameLabel: "killed"}}},
		})
		for name, test := range map[string]struct {
			cause    evictions.Eviction
			failures int32
		}{"evicted": {}, "killed": {evictions.Eviction{Killed: true}, 0}, "outgrown": {evictions.Eviction{Outgrown: true}, 1}} {
			job := plainJob(namespace, name)
			c.createJob(t, job)
			pod := c.waitPodOf(t, job)
			must(t, c.Client.SubResource("binding").Create(t.Context(), pod, &corev1.Binding{Target: corev1.ObjectReference{Kind: "Node", Name: "worker"}}))
			c.setReady(t, pod, 0)
			test.cause.Pod = reclaimed.Describe(pod)
			kube.NoteCause(t.Context(), agent.CoreV1(), &test.cause)
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}
			err := agent.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
				Body(eviction).MaxRetries(0).Do(t.Context()).Error()
			if (err != nil) != (name == "killed") {
				t.Errorf("evicting the %s pod gave %v", name, err)
			}
			c.updateStatus(t, pod, func(status *corev1.PodStatus) { status.Phase = corev1.PodFailed })
			eventually(t, func() error {
				c.get(t, pod)
				c.get(t, job)
				if pending := job.Status.UncountedTerminatedPods; len(pod.Finalizers) > 0 || pending != nil && len(pending.Failed) > 0 || job.Status.Failed != test.failures {
					return fmt.Errorf("the %s pod's Job has the status %+v", name, job.Status)
				}
				return nil
			})
		}
	})

	t.Run("a warning about a pod reaches its Deployment, and explain", func(t *testing.T) {
		namespace := c.fresh(t)
		labels := map[string]string{"app": "workers"}
		template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: optedInPod(namespace, "", "1", "").Spec}
		deployment := &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "workers"},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template},
		}
		c.create(t, deployment)
		set := &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: "workers-abc",
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
			},
			Spec: appsv1.ReplicaSetSpec{Selector: deployment.Spec.Selector, Template: template},
		}
		c.create(t, set)
		defer c.remove(t, set)
		if said := c.waitEvent(t, &corev1.Pod{ObjectMeta: deployment.ObjectMeta}, reclaimed.EventAdmissionWarning); !strings.Contains(said[0], "requests no memory") {
			t.Errorf("the Deployment was told %q", said)
		}

		autoscaler := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "workers"}}
		autoscaler.Spec.MaxReplicas, autoscaler.Spec.ScaleTargetRef = 3, autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "workers"}
		eventually(t, func() error {
			return cliResult{stdout: tryObject(t, c.Clientset.AutoscalingV2().RESTClient(), "horizontalpodautoscalers", autoscaler.DeepCopy())}.lacks("cannot scale by utilization")
		})
		c.create(t, autoscaler)
		eventually(t, func() error {
			return c.gleaner(t, "explain", "-n", namespace, "deployment/workers").lacks("Warning: the pod requests no memory", "cannot scale by utilization")
		})
	})
	neverForbidden(t, controller)
}

func (c cluster) waitPodOf(t *testing.T, job *batchv1.Job) *corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	eventually(t, func() error {
		must(t, c.Client.List(t.Context(), &pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)}))
		if len(pods.Items) == 0 {
			return errors.New("the Job has no pod")
		}
		return nil
	})
	return &pods.Items[0]
}
