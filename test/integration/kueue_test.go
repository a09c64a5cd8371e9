package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/test/sandbox"
)

// providerCRD stands in for Kueue's, which is newer than the release that make test-kueue builds.
const providerCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: capacityproviders.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names: {kind: CapacityProvider, plural: capacityproviders}
  versions:
    - {name: v1alpha1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func TestTheOfferIsPublishedToKueue(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.lendingNode(t, "a", "3", "4Gi")
	c.lendingNode(t, "b", "1500m", "2Gi")
	c.addNode(t, "closed", "8", "8Gi")
	closed := sandbox.Offer("8", "8Gi")
	closed.Conditions[0].Status = metav1.ConditionFalse
	c.report(t, "closed", closed)
	controller := c.controller(t)
	must(t, c.Apply(t.Context(), []byte(providerCRD)))
	objects, err := sandbox.DecodeFile(sandbox.Path("manifests", "examples", "kueue-capacity.yaml"))
	must(t, err)
	ours, theirs := objects[0], objects[0].DeepCopy()
	theirs.SetName("theirs")
	must(t, unstructured.SetNestedField(theirs.Object, "example.com/other", "spec", "controllerName"))
	must(t, c.ApplyObjects(t.Context(), theirs, ours))
	says := func(phrases ...string) {
		t.Helper()
		eventually(t, func() error {
			c.get(t, ours)
			return cliResult{stdout: fmt.Sprint(ours.Object["status"])}.lacks(phrases...)
		})
	}
	says("name:lent resources:map[cpu:4500m gleaner.dev/memory:6Gi gleaner.dev/millicpu:4500 memory:6Gi]", "reason:Synchronized status:True type:CapacitySynchronized")
	must(t, c.Client.Patch(t.Context(), ours, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"orchestratedFlavors":[{"name":"x"},{"name":"y"}]}}`))))
	says("reason:Misconfigured status:False")
	if c.get(t, theirs); theirs.Object["status"] != nil {
		t.Errorf("another controller's provider got %v", theirs.Object["status"])
	}
	neverForbidden(t, controller)
}

// TestKueueAdmitsTheExample runs under make test-kueue.
func TestKueueAdmitsTheExample(t *testing.T) {
	binary, module := os.Getenv("GLEANER_KUEUE"), os.Getenv("GLEANER_KUEUE_MODULE")
	if binary == "" {
		t.Skip("make test-kueue builds Kueue's controller")
	}
	c := newCluster(t)
	c.scheduler(t)
	c.controller(t)
	c.lendingNode(t, "lender", "32", "128Gi")
	crds, err := filepath.Glob(filepath.Join(module, "config/components/crd/bases/*.yaml"))
	must(t, err)
	for _, crd := range crds {
		objects, err := sandbox.DecodeFile(crd)
		must(t, err)
		// Kueue does not start until it has put its CA into a conversion webhook. With one version, that is never called.
		spec := objects[0].Object["spec"].(map[string]any)
		spec["versions"] = slices.DeleteFunc(spec["versions"].([]any), func(version any) bool { return version.(map[string]any)["storage"] != true })
		spec["conversion"] = map[string]any{"strategy": "Webhook", "webhook": map[string]any{
			"conversionReviewVersions": []any{"v1"}, "clientConfig": map[string]any{"url": "https://127.0.0.1:1"},
		}}
		must(t, c.ApplyObjects(t.Context(), objects...))
	}
	c.startKueue(t, binary)

	e := c.applyExample(t, "kueue.yaml")
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: e.pods["queued"].Namespace, Name: "queued"}}
	tooLarge := e.objects["Job/queued"].DeepCopy()
	tooLarge.Object["metadata"] = map[string]any{"namespace": job.Namespace, "name": "too-large", "labels": map[string]any{"kueue.x-k8s.io/queue-name": "lent"}}
	must(t, unstructured.SetNestedField(tooLarge.Object, int64(101), "spec", "parallelism"))
	for _, generated := range [][]string{{"spec", "selector"}, {"spec", "template", "metadata"}, {"spec", "completions"}, {"status"}} {
		unstructured.RemoveNestedField(tooLarge.Object, generated...)
	}
	c.create(t, tooLarge)
	eventually(t, func() error {
		workloads := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadList"}}
		must(t, c.Client.List(t.Context(), workloads))
		if c.get(t, job); *job.Spec.Suspend || !strings.Contains(fmt.Sprint(workloads.Items), "insufficient quota for cpu") {
			return fmt.Errorf("the example's Job is suspended: %t; the workloads are %v", *job.Spec.Suspend, workloads.Items)
		}
		return nil
	})
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Namespace, pod.Name = job.Namespace, "admitted"
	c.create(t, pod)
	c.expectLent(t, pod)
}

// startKueue runs Kueue's controller for Jobs, on loopback. The API server does not call its webhooks.
func (c cluster) startKueue(t *testing.T, binary string) {
	dir := t.TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	webhooks, webhooksErr := sandbox.FreeAddress()
	health, healthErr := sandbox.FreeAddress()
	must(t, errors.Join(err, webhooksErr, healthErr))
	host, port, _ := strings.Cut(webhooks, ":")
	config := fmt.Sprintf(`{"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "namespace": "default",
		"webhook": {"host": %q, "port": %s, "certDir": %q}, "health": {"healthProbeBindAddress": %q}, "metrics": {"bindAddress": "0"},
		"leaderElection": {"leaderElect": false}, "integrations": {"frameworks": ["batch/job"]}}`, host, port, dir, health)
	for name, content := range map[string][]byte{"tls.crt": certificate, "tls.key": key, "config.yaml": []byte(config)} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	c.create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kueue-webhook-server-cert"}})
	process := c.NewProcess("kueue", binary, "--kubeconfig="+c.Kubeconfig, "--config="+filepath.Join(dir, "config.yaml"), "--feature-gates=VisibilityOnDemand=false")
	process.ReadyURL = "http://" + health + "/readyz"
	killAtEnd(t, process, process.Start(t.Context()))
}
