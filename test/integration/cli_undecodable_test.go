package integration

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// testUndecodable uses quantities that the schemas admit. Go refuses the first, and would take hours over the second.
func testUndecodable(t *testing.T, c cluster) {
	named := func(kind, name string) *unstructured.Unstructured {
		object := live.Ref(v1alpha1.GroupVersion.WithKind(kind), client.ObjectKey{})
		object.SetName(name)
		return object
	}
	merge := func(format string, args ...any) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	}
	ns := c.fresh(t)
	c.installGangCRD(t)
	c.lendingNode(t, "good", "8", "16Gi")
	c.lendingNode(t, "bad", "8", "16Gi")
	c.placedPod(t, ns, "on-bad", "bad", "1", "1Gi")
	c.placedPod(t, ns, "on-good", "good", "1", "1Gi")
	member := sandbox.ReclaimedPod(ns, "member", "1", "1Gi")
	member.Labels[podgroup.PodGroupLabel] = "gang"
	c.create(t, member)
	report, policy := named("NodeHeadroom", "bad"), named("ReclaimPolicy", v1alpha1.PolicyName)
	t.Cleanup(func() {
		must(t, c.Client.Delete(cleanupSafe(t), report))
		must(t, c.Client.Patch(cleanupSafe(t), policy, merge(`{"spec": {"settings": {"reservedResourceForReport": null}}}`)))
	})

	for _, quantity := range []string{"1e1.5", "1e-999999999"} {
		// Only a quantity is judged as one, however much a name looks like it.
		must(t, c.Client.Status().Patch(t.Context(), named("NodeHeadroom", "good"), merge(`{"status": {"nodePool": %q}}`, quantity)))
		must(t, c.Client.Status().Patch(t.Context(), report, merge(`{"status": {"offered": {"cpu": %q}}}`, quantity)))
		must(t, c.Client.Patch(t.Context(), policy, merge(`{"spec": {"settings": {"reservedResourceForReport": {"cpu": %q}}}}`, quantity)))
		must(t, c.Apply(t.Context(), fmt.Appendf(nil,
			"{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {namespace: %s, name: gang}, spec: {minMember: 1, minResources: {cpu: %q}}}", ns, quantity)))
		inReport, inPolicy := fmt.Sprintf("%q is not a usable quantity", quantity), "spec.settings.reservedResourceForReport.cpu"

		c.gleaner(t, "top").says(t, 0, "bad Unreadable cpu 0 - 0 1", "good Lending cpu 0 - 8 1", "1/2 lending", "The report of bad cannot be read: "+inReport)
		c.gleaner(t, "top", "pods", "-A").says(t, 0, "on-bad Running bad", "on-good Running good")
		c.gleaner(t, "explain", "node/bad").says(t, 0, inReport, "kubectl delete nodeheadroom")
		c.gleaner(t, "explain", "node/good").says(t, 0, "offers 8 CPU", inPolicy)
		c.gleaner(t, "explain", "-n", ns, "on-bad").says(t, 0, "CPU budget is unknown", inReport, inPolicy)
		c.gleaner(t, "explain", "-n", ns, "member").says(t, 0, "would fit on 1 node", "1 of 2: node(s) had an unreadable", "PodGroup gang, which cannot be read: "+inReport)
		c.gleaner(t, "doctor").says(t, 1, "lending, with a fresh report (good)", "error nodes unreadable report: "+inReport, "error policy agents cannot read", inPolicy)
		c.gleaner(t, "pause").says(t, 0, "cluster paused")
		c.gleaner(t, "resume").says(t, 0, "cluster resumed")
		c.gleaner(t, "settings", "good").says(t, 1, inPolicy)
	}
	c.gleaner(t, "drain", "good", "bad", "--dry-run").says(t, 0, "on-bad evicted", "on-good evicted")
}
