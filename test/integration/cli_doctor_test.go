package integration

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"gleaner.dev/gleaner/internal/cli/doctor"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func testDoctor(t *testing.T, c cluster) {
	ns := c.namespace(t)
	installed := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: name}
	}
	// The API server's own caches take a moment to follow a change.
	finds := func(phrases ...string) {
		t.Helper()
		eventually(t, func() error { return c.gleaner(t, "doctor").lacks(phrases...) })
	}
	c.gleaner(t, "doctor").says(t, 1, "error components scheduler: 0 of 2 pods are ready", "MutatingWebhookConfiguration zz-gleaner is missing")

	controller := c.controller(t)
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.DryRun = new(false) })
	c.reportAsAgent(t, ns, "n1", nil)
	// No controller manager runs here to count the ready pods.
	scheduler, agents := &appsv1.Deployment{ObjectMeta: installed("gleaner-scheduler")}, &appsv1.DaemonSet{ObjectMeta: installed("gleaner-agent")}
	for _, deployment := range []*appsv1.Deployment{scheduler, {ObjectMeta: installed("gleaner-controller")}} {
		c.get(t, deployment)
		deployment.Status.Replicas, deployment.Status.ReadyReplicas = 2, 2
		must(t, c.Client.Status().Update(t.Context(), deployment))
	}
	c.get(t, agents)
	agents.Status.DesiredNumberScheduled, agents.Status.NumberReady = 1, 1
	must(t, c.Client.Status().Update(t.Context(), agents))
	c.gleaner(t, "doctor").says(t, 0, "ok RBAC", "ok certificates", "a pod that opts in is converted", "cgroup v2, systemd driver, Pool mode (n1)", "agent version v0.1.0 on 1 node")

	draining := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	c.update(t, draining, func() {
		draining.Annotations, draining.Spec.Paused = map[string]string{v1alpha1.AnnotationDraining: "true"}, true
	})
	c.gleaner(t, "doctor").says(t, 0, "the cluster was drained: it gets no new reclaimed pods fix: end the drain", "the cluster is paused")

	c.addNode(t, "silent", "8", "8Gi")
	c.addNode(t, "stale", "8", "8Gi")
	c.report(t, "stale", outdatedOffer("1", "1Gi"))
	template := corev1.PodTemplateSpec{Spec: sandbox.Pod(ns, "", "1", "1Gi").Spec}
	template.Spec.SchedulerName, template.Spec.RestartPolicy = v1alpha1.SchedulerName, corev1.RestartPolicyNever
	bounded := func(name string, item corev1.LimitRangeItem) *corev1.LimitRange {
		item.Type = corev1.LimitTypeContainer
		return &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}}
	}
	c.create(t,
		&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "nightly"}, Spec: batchv1.CronJobSpec{
			Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: template}},
		}},
		bounded("floor", corev1.LimitRangeItem{Min: sandbox.Resources("100m", "")}),
		bounded("harmless", corev1.LimitRangeItem{Max: sandbox.Resources("4", "")}))
	c.remove(t, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "gleaner-agent"}})
	finds("error nodes no report (silent) fix:", "stale report: older than maxReportAge, 3m0s, by the node's clock (stale) fix:", "are 0 ("+ns+"/floor) fix:",
		"ok workloads these use Gleaner", "CronJob "+ns+"/nightly", "gleaner-system/gleaner-agent lacks rights", "create pods/eviction")

	controller.Kill()
	finds("error webhooks pods that opt in cannot be created")
	stranger, _, err := cert.GenerateSelfSignedCertKey("stranger", nil, nil)
	must(t, err)
	webhooks := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "zz-gleaner"}}
	c.update(t, webhooks, func() { webhooks.Webhooks[0].ClientConfig.CABundle = stranger })
	finds("would refuse the webhooks' certificate", "unknown authority")

	c.remove(t, scheduler, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "nodeheadrooms.gleaner.dev"}})
	finds("error CRDs", "the scheduler is not installed", "error workloads these still name", "CronJob "+ns+"/nightly")
	c.gleaner(t, "top").says(t, 1, "is Gleaner installed?")
	var report struct{ Findings []doctor.Finding }
	c.gleaner(t, "doctor", "-o", "json").says(t, 1).decode(t, &report)
	for _, finding := range report.Findings {
		if finding.Severity != doctor.OK && finding.Fix == "" {
			t.Errorf("%+v has no fix", finding)
		}
	}

	c.remove(t, agents, webhooks, &appsv1.Deployment{ObjectMeta: installed("gleaner-controller")})
	finds("error components Gleaner is not installed", "CronJob "+ns+"/nightly", "found 2 errors")
}
