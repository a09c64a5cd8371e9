package integration

import (
	"strings"
	"testing"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// make test-karpenter has Karpenter's own definitions, and its controller.
func TestANodeThatKarpenterCouldRemoveRests(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	controller := c.controller(t)
	must(t, c.Apply(t.Context(), []byte(strings.NewReplacer("capacityproviders", "nodepools", "CapacityProvider", "NodePool", "kueue.x-k8s.io", "karpenter.sh", "v1alpha1", "v1").Replace(providerCRD))))
	must(t, c.Apply(t.Context(), []byte(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: pool}, spec: {disruption: {consolidateAfter: 1m, consolidationPolicy: WhenEmpty}}}`)))
	n := newAgentNode(t, c)
	n.lend()
	job := sandbox.ReclaimedPod(n.ns, "job", "1", "1Gi")
	n.run(job, 0)
	n.expectReport(v1alpha1.ReasonLending, "9900m 85Gi")

	c.update(t, n.node, func() { n.node.Labels["karpenter.sh/nodepool"] = "pool" })
	n.expectReport(v1alpha1.ReasonResting, "0 0")
	n.expectEvent(job, reclaimed.EventVacated, "the node has no services")
	c.gleaner(t, "explain", "-n", n.ns, "job").says(t, 0, "so that Karpenter could remove its node")

	n.run(sandbox.Pod(n.ns, "service", "", ""), 0)
	eventually(t, func() error { return c.gleaner(t, "explain", "node/worker").lacks("Node worker offers") })
	neverForbidden(t, controller)
}
