package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// requirePaused takes the names of the paused nodes, after "cluster" if the policy is paused.
func (c cluster) requirePaused(t *testing.T, want ...string) {
	t.Helper()
	if paused, _ := c.switches(t); !slices.Equal(paused, want) {
		t.Fatalf("paused are %v, want %v", paused, want)
	}
}

func (c cluster) requireDrained(t *testing.T, want ...string) {
	t.Helper()
	if _, drained := c.switches(t); !slices.Equal(drained, want) {
		t.Fatalf("drained are %v, want %v", drained, want)
	}
}

func (c cluster) switches(t *testing.T) (paused, drained []string) {
	t.Helper()
	stored := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	c.get(t, stored)
	if stored.Spec.Paused {
		paused = append(paused, "cluster")
	}
	if policy.Draining(stored) {
		drained = append(drained, "cluster")
	}
	var nodes corev1.NodeList
	must(t, c.Client.List(t.Context(), &nodes))
	for _, node := range nodes.Items {
		if policy.NodePaused(&node) {
			paused = append(paused, node.Name)
		}
		if policy.Draining(&node) {
			drained = append(drained, node.Name)
		}
	}
	return paused, drained
}

func testPause(t *testing.T, c cluster) {
	c.fresh(t)
	c.addNode(t, "n1", "8", "8Gi")
	c.addNode(t, "n2", "8", "8Gi")
	c.gleaner(t, "pause", "--dry-run").says(t, 0, "cluster paused (dry run)")
	c.gleaner(t, "pause", "n1", "misspelt").says(t, 1, `"misspelt" not found`)
	c.gleaner(t, "pause", "-l", "pool=none").says(t, 1, "no node has the labels")
	c.gleaner(t, "pause", "-l", "").says(t, 1, "--selector is empty")
	c.gleaner(t, "pause", "-l", "pool=none", "-l", corev1.LabelHostname).says(t, 1, "no node has the labels")
	c.gleaner(t, "pause", "").says(t, 1)
	c.requirePaused(t)

	c.gleaner(t, "pause", "node/n1").says(t, 0, "node/n1 paused")
	c.gleaner(t, "pause").says(t, 0, "cluster paused")
	c.requirePaused(t, "cluster", "n1")
	c.gleaner(t, "resume", "n2").says(t, 0, "the whole cluster is still paused")
	c.gleaner(t, "resume").says(t, 0, "cluster resumed", "still paused by their own annotation: n1; name them")
	c.requirePaused(t, "n1")
	c.gleaner(t, "resume", "-l", corev1.LabelHostname+"=n1").says(t, 0, "node/n1 resumed")
	c.requirePaused(t)

	byHand := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n2"}}
	c.update(t, byHand, func() { byHand.Annotations = map[string]string{v1alpha1.AnnotationPaused: "True"} })
	c.gleaner(t, "resume").says(t, 0, "still paused by their own annotation: n2")
}

func testDrain(t *testing.T, c cluster) {
	ns := c.fresh(t)
	requirePods := func(want ...string) {
		t.Helper()
		var got []string
		for _, pod := range c.pods(t, ns) {
			got = append(got, pod.Name)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the pods are %v, want %v", got, want)
		}
	}
	c.addNode(t, "n1", "8", "8Gi")
	c.addNode(t, "n2", "8", "8Gi")
	service := sandbox.Pod(ns, "service", "1", "1Gi")
	service.Spec.NodeName = "n1"
	c.create(t, service, sandbox.ReclaimedPod(ns, "waiting", "1", "1Gi"))
	c.placedPod(t, ns, "a", "n1", "1", "1Gi")
	c.placedPod(t, ns, "b", "n2", "1", "1Gi")
	c.placedPod(t, ns, "guarded", "n2", "1", "1Gi", func(pod *corev1.Pod) { pod.Labels["guarded"] = "true" })
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "guard"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": "true"}}},
	}
	c.create(t, budget)
	budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
	must(t, c.Client.Status().Update(t.Context(), budget))

	c.gleaner(t, "drain").says(t, 1, "name the nodes to drain")
	c.gleaner(t, "drain", "--all", "--dry-run").says(t, 0, "/a evicted (dry run)")
	c.gleaner(t, "drain", "--all", "-n", "other").says(t, 1, "does not take --namespace")
	c.gleaner(t, "drain", "--all", "--timeout=-1s").says(t, 1, "must not be negative")
	c.requireDrained(t)
	requirePods("a", "b", "guarded", "service", "waiting")

	c.gleaner(t, "drain", "n1").says(t, 0, "node/n1 stopped lending", "/a evicted", "1 reclaimed pod evicted")
	c.requireDrained(t, "n1")
	c.requirePaused(t)
	requirePods("b", "guarded", "service", "waiting")
	c.gleaner(t, "explain", "-n", ns, "a").says(t, 0, "was evicted by kubectl gleaner drain", "drained from node n1")

	c.gleaner(t, "pause").says(t, 0)
	c.gleaner(t, "drain", "--all", "--timeout", "4s").says(t, 1, "/guarded cannot be evicted yet", "disruption budget", "/guarded is still there")
	c.gleaner(t, "pause", "n1").says(t, 0)
	c.requirePaused(t, "cluster", "n1")
	c.requireDrained(t, "cluster", "n1")
	c.remove(t, budget)
	c.gleaner(t, "drain", "--all").says(t, 0, "/guarded evicted")
	requirePods("service", "waiting")

	c.applyShippedPolicy(t)
	c.requirePaused(t, "cluster", "n1")
	c.requireDrained(t, "cluster", "n1")

	c.gleaner(t, "resume").says(t, 0, "still drained by their own annotation: n1")
	c.gleaner(t, "resume", "n1").says(t, 0)
	c.requirePaused(t)
	c.requireDrained(t)
}

// applyShippedPolicy does to the policy what applying install.yaml again does.
func (c cluster) applyShippedPolicy(t *testing.T) {
	t.Helper()
	objects, err := sandbox.Shipped(func(object *unstructured.Unstructured) bool { return object.GetKind() == "ReclaimPolicy" })
	must(t, err)
	must(t, c.ApplyObjects(t.Context(), objects...))
}
