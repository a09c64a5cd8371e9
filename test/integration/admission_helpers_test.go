package integration

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// optedInPod is a pod as its owner writes it, with ordinary requests and our scheduler's name.
func optedInPod(namespace, name, cpu, memory string) *corev1.Pod {
	pod := sandbox.Pod(namespace, name, cpu, memory)
	pod.Spec.SchedulerName = v1alpha1.SchedulerName
	return pod
}

// tryAdmission replaces the pod with what admission makes of it, and stores nothing.
func (c cluster) tryAdmission(t *testing.T, pod *corev1.Pod) (warnings string, err error) {
	t.Helper()
	result := c.Clientset.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").
		Param("dryRun", metav1.DryRunAll).Body(pod).Do(t.Context())
	for _, warning := range result.Warnings() {
		warnings += warning.Text + "\n"
	}
	if err := result.Error(); err != nil {
		return warnings, err
	}
	*pod = corev1.Pod{}
	return warnings, result.Into(pod)
}

// admitsEventually waits until check accepts what admission makes of the pod, since admission reads caches.
func (c cluster) admitsEventually(t *testing.T, pod *corev1.Pod, check func(admitted *corev1.Pod, warnings string) error) {
	t.Helper()
	eventually(t, func() error {
		admitted := pod.DeepCopy()
		warnings, err := c.tryAdmission(t, admitted)
		if err != nil {
			return err
		}
		return check(admitted, warnings)
	})
}

func (c cluster) refusesEventually(t *testing.T, pod *corev1.Pod, message string) {
	t.Helper()
	eventually(t, func() error {
		_, err := c.tryAdmission(t, pod.DeepCopy())
		return refusedWith(err, message)
	})
}

func refusedWith(err error, message string) error {
	if err == nil || !strings.Contains(err.Error(), message) {
		return fmt.Errorf("want a refusal that says %q, got: %v", message, err) //nolint:errorlint // err may be nil
	}
	return nil
}

// lentAs checks a converted pod's class, what it is lent, and that it requests nothing.
func lentAs(pod *corev1.Pod, cpu, memory string) error {
	if got, want := pod.Annotations[v1alpha1.AnnotationLent], fmt.Sprintf(`{"cpu":%q,"memory":%q}`, cpu, memory); got != want {
		return fmt.Errorf("the pod is lent %s, want %s", got, want)
	}
	nothing := listed(sandbox.Resources("0", "0"))
	for _, container := range pod.Spec.Containers {
		if got := container.Resources; listed(got.Requests) != nothing || listed(got.Limits) != nothing {
			return fmt.Errorf("container %s has the requests %s and the limits %s", container.Name, listed(got.Requests), listed(got.Limits))
		}
	}
	if pod.Status.QOSClass != corev1.PodQOSBestEffort || pod.Labels[v1alpha1.LabelReclaimed] != "true" || *pod.Spec.Priority >= -10 {
		return fmt.Errorf("the pod is %s, with priority %d and labels %v", pod.Status.QOSClass, *pod.Spec.Priority, pod.Labels)
	}
	return nil
}

// leftOnline checks that the pod kept its one-core request and got this scheduler.
func leftOnline(scheduler string) func(*corev1.Pod, string) error {
	return func(pod *corev1.Pod, _ string) error {
		requests := pod.Spec.Containers[0].Resources.Requests
		_, lent := requests[v1alpha1.ResourceMilliCPU]
		if lent || requests.Cpu().String() != "1" || pod.Spec.SchedulerName != scheduler || pod.Labels[v1alpha1.LabelReclaimed] != "" {
			return fmt.Errorf("the pod has requests %s, scheduler %s and labels %v", listed(requests), pod.Spec.SchedulerName, pod.Labels)
		}
		return nil
	}
}

func listed(list corev1.ResourceList) string {
	var entries []string
	for name, quantity := range list {
		entries = append(entries, fmt.Sprintf("%s=%d", name, quantity.MilliValue()))
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}

// addQuota also writes the status, as the quota controller would.
func (c cluster) addQuota(t *testing.T, namespace string, hard map[corev1.ResourceName]string) {
	t.Helper()
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "team"}}
	quota.Spec.Hard = corev1.ResourceList{}
	used := corev1.ResourceList{}
	for name, amount := range hard {
		quota.Spec.Hard[name], used[name] = resource.MustParse(amount), resource.Quantity{}
	}
	c.create(t, quota)
	quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: used}
	must(t, c.Client.Status().Update(t.Context(), quota))
}

func (c cluster) addLimitRange(t *testing.T, namespace string, item corev1.LimitRangeItem) {
	t.Helper()
	item.Type = corev1.LimitTypeContainer
	c.create(t, &corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "team"},
		Spec:       corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}},
	})
}

// addLaterWebhook has edit change each new pod of the namespace after Gleaner's webhooks have, on every pass.
func (c cluster) addLaterWebhook(t *testing.T, namespace string, edit func(*corev1.Pod)) {
	t.Helper()
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		var pod corev1.Pod
		if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
			return admission.Denied(err.Error())
		}
		edit(&pod)
		edited, err := json.Marshal(&pod)
		if err != nil {
			return admission.Denied(err.Error())
		}
		return admission.PatchResponseFromRaw(request.Object.Raw, edited)
	})})
	configuration := &registration.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "zzz-" + namespace},
		Webhooks: []registration.MutatingWebhook{{
			Name: "later.example.com",
			ClientConfig: registration.WebhookClientConfig{
				URL:      &server.URL,
				CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registration.RuleWithOperations{{
				Operations: []registration.OperationType{registration.Create},
				Rule:       registration.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(registration.SideEffectClassNone),
			ReinvocationPolicy:      new(registration.IfNeededReinvocationPolicy),
		}},
	}
	c.create(t, configuration)
	t.Cleanup(func() {
		c.remove(t, configuration)
		server.Close()
	})
}

func injectProxy(pod *corev1.Pod) {
	if len(pod.Spec.Containers) == 1 {
		proxy := sandbox.Pod("", "", "100m", "64Mi").Spec.Containers[0]
		proxy.Name = "proxy"
		pod.Spec.Containers = append(pod.Spec.Containers, proxy)
	}
}

// frozen waits until both a plain update and a status update are refused the edit.
func (c cluster) frozen(t *testing.T, pod *corev1.Pod, message string, edit func(*corev1.Pod)) {
	t.Helper()
	edited := func() *corev1.Pod {
		c.get(t, pod)
		copied := pod.DeepCopy()
		edit(copied)
		return copied
	}
	eventually(t, func() error { return refusedWith(c.Client.Update(t.Context(), edited(), client.DryRunAll), message) })
	eventually(t, func() error {
		return refusedWith(c.Client.Status().Update(t.Context(), edited(), client.DryRunAll), message)
	})
}

// neverForbidden fails the test if RBAC has refused the process anything.
func neverForbidden(t *testing.T, process *sandbox.Process) {
	t.Helper()
	for line := range strings.Lines(process.Log()) {
		if strings.Contains(line, "is forbidden: User") {
			t.Errorf("%s lacks a permission: %s", process.Name, line)
		}
	}
}

func showsMetric(t *testing.T, process *sandbox.Process, line string) {
	t.Helper()
	eventually(t, func() error {
		metrics, err := process.Metrics(t.Context())
		if err == nil && !strings.Contains(metrics, "\n"+line+"\n") {
			return fmt.Errorf("the metrics lack %q", line)
		}
		return err
	})
}
