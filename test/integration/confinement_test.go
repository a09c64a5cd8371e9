package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestAnAgentIsConfinedToItsNode(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t)
	namespace := c.namespace(t)
	c.addNode(t, "own", "8", "32Gi")
	c.lendingNode(t, "other", "4", "8Gi")
	connect := func(config *rest.Config, err error) client.Client {
		must(t, err)
		connected, err := client.New(config, client.Options{Scheme: c.Client.Scheme()})
		must(t, err)
		return connected
	}
	agent, unbound := connect(c.AgentConfig(t.Context(), "own")), connect(c.ServiceAccountConfig(t.Context(), sandbox.AgentAccount))
	report := func(node string) *v1alpha1.NodeHeadroom {
		return &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: node}}
	}
	placed := func(pod *corev1.Pod, node string) *corev1.Pod {
		pod.Spec.NodeName = node
		c.create(t, pod)
		return pod
	}
	evict := func(as client.Client, pod *corev1.Pod) error {
		return as.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{})
	}

	t.Run("it writes only its own report", func(t *testing.T) {
		const refusal = "only the NodeHeadroom of the node that its token is bound to"
		eventually(t, func() error {
			return refusedWith(agent.Create(t.Context(), report("third"), client.DryRunAll), refusal)
		})
		must(t, refusedWith(unbound.Create(t.Context(), report("own")), refusal))
		own, other := report("own"), report("other")
		must(t, agent.Create(t.Context(), own))
		c.get(t, other)
		own.Status, other.Status = sandbox.Offer("1", "1Gi"), sandbox.Offer("64", "1Ti")
		must(t, agent.Status().Update(t.Context(), own))
		must(t, refusedWith(agent.Status().Update(t.Context(), other), refusal))
		must(t, refusedWith(unbound.Status().Update(t.Context(), own), refusal))
	})

	t.Run("it evicts only its own node's reclaimed pods", func(t *testing.T) {
		mine := placed(optedInPod(namespace, "mine", "1", "1Gi"), "own")
		must(t, refusedWith(evict(agent, placed(optedInPod(namespace, "theirs", "1", "1Gi"), "other")), "only pods of that node"))
		must(t, refusedWith(evict(agent, placed(optedInPod(namespace, "pending", "1", "1Gi"), "")), "only pods of that node"))
		must(t, refusedWith(evict(agent, placed(sandbox.Pod(namespace, "service", "1", "1Gi"), "own")), "only reclaimed pods"))
		must(t, refusedWith(evict(unbound, mine), "names no node"))
		must(t, evict(agent, mine))
		if c.get(t, mine); mine.DeletionTimestamp == nil {
			t.Error("the pod was not evicted")
		}
		if err := evict(agent, sandbox.Pod(namespace, "gone", "", "")); !apierrors.IsNotFound(err) {
			t.Errorf("evicting a pod that has gone gave %v", err)
		}
		neverForbidden(t, controller)
	})

	t.Run("with the controller down it evicts nothing but can mark a kill, and a drain goes on", func(t *testing.T) {
		pod := placed(optedInPod(namespace, "last", "1", "1Gi"), "own")
		theirs, service := placed(optedInPod(namespace, "elsewhere", "1", "1Gi"), "other"), placed(sandbox.Pod(namespace, "web", "1", "1Gi"), "own")
		controller.Kill()
		must(t, refusedWith(evict(agent, pod), "failed calling webhook"))

		const killed = `{"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}`
		write := func(pod *corev1.Pod, patch string) error {
			return agent.Status().Patch(t.Context(), pod.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, []byte(patch)))
		}
		eventually(t, func() error {
			return refusedWith(write(theirs, `{"status": {"message": "a"}}`), "only to the reclaimed pods of the node")
		})
		must(t, refusedWith(write(service, killed), "only to the reclaimed pods of the node"))
		for _, patch := range []string{
			`{"status": {"phase": "Succeeded"}}`, `{"status": {"podIP": "10.0.0.1"}}`, `{"metadata": {"labels": {"app": "web"}}}`,
			`{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`,
		} {
			must(t, refusedWith(write(pod, patch), "may set only the conditions"))
		}
		must(t, write(pod, killed))
		must(t, evict(c.Client, pod))
	})
}
