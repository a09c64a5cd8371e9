package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAnUndecodableObjectStopsNothingInTheController(t *testing.T) {
	c := newCluster(t)
	namespace := c.namespace(t)
	// Without their schemas, the CRDs take whatever an earlier or a looser one has let in.
	for _, name := range []string{"nodeheadrooms.gleaner.dev", "reclaimpolicies.gleaner.dev"} {
		crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
		crd.SetName(name)
		must(t, c.Client.Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(
			`[{"op":"replace","path":"/spec/versions/0/schema/openAPIV3Schema","value":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}]`))))
	}
	policy, report := live.Ref(stored.PolicyKind(), client.ObjectKey{}), live.Ref(stored.ReportKind(), client.ObjectKey{})
	policy.SetName(v1alpha1.PolicyName)
	report.SetName("odd")
	merge := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	reserve := func(cpu, memory string) client.Patch {
		return merge(fmt.Sprintf(`{"spec":{"settings":{"reservedResourceForReport":{"cpu":%q,"memory":%q}}}}`, cpu, memory))
	}
	statusSays := func(parts ...string) {
		t.Helper()
		eventually(t, func() error {
			c.get(t, policy)
			for _, part := range parts {
				if status := fmt.Sprint(policy.Object["status"]); !strings.Contains(status, part) {
					return fmt.Errorf("the status lacks %q: %s", part, status)
				}
			}
			return nil
		})
	}
	c.lendingNode(t, "odd", "1", "1Gi")
	eventually(t, func() error {
		return c.Client.Status().Patch(t.Context(), report, merge(`{"status":{"cpuBudget":"1e1.5","updateTime":"2026-01-01t00:00:00z"}}`))
	})
	eventually(t, func() error { return c.Client.Patch(t.Context(), policy, reserve("1e1.5", "1e-999999999")) })
	eventually(t, func() error {
		return c.Client.Patch(t.Context(), policy, merge(`{"spec":{"nodePools":[{"name":"a","priority":"high"}]}}`))
	})
	must(t, c.Client.Status().Patch(t.Context(), policy, merge(`{"status":{"conditions":[{"type":"Valid","lastTransitionTime":"2026-01-01t00:00:00z"}]}}`)))

	controller := c.controller(t)
	job := optedInPod(namespace, "job", "1", "1Gi")
	c.admitsEventually(t, job, func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") })
	statusSays("reason:Invalid", `spec.settings.reservedResourceForReport.cpu: "1e1.5"`, "too many digits", "spec.nodePools:", "nodes:1")

	must(t, c.Client.Patch(t.Context(), policy, merge(`{"spec":{"admission":"Passthrough"}}`)))
	c.admitsEventually(t, job, leftOnline(corev1.DefaultSchedulerName))
	c.lendingNode(t, "sound", "1", "1Gi")
	must(t, c.Client.Status().Patch(t.Context(), report, merge(fmt.Sprintf(`{"status":{"policyGeneration":%d}}`, policy.GetGeneration()))))
	statusSays("nodes:2", "updatedNodes:1")

	eventually(t, func() error {
		return refusedWith(c.Client.Patch(t.Context(), policy, reserve("1e2.5", "1Gi"), client.DryRunAll), "reservedResourceForReport.cpu")
	})
	must(t, c.Client.Patch(t.Context(), policy, merge(`{"spec":{"nodePools":null,"settings":{"reservedResourceForReport":null}}}`)))
	statusSays("reason:Valid")
	neverForbidden(t, controller)
}
