package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestAGangsSpareMembersAreSpentOnce(t *testing.T) {
	c := newCluster(t)
	c.installGangCRD(t)
	controller := c.controller(t)
	newGang := func(t *testing.T, namespace string, minMember int32) *podgroup.PodGroup {
		group := &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "gang"}, Spec: podgroup.PodGroupSpec{MinMember: minMember}}
		c.create(t, group)
		return group
	}
	member := func(namespace, name string) *corev1.Pod {
		pod := sandbox.ReclaimedPod(namespace, name, "1", "10Gi")
		pod.Labels[podgroup.PodGroupLabel] = "gang"
		return pod
	}

	t.Run("by evictions that come all at once", func(t *testing.T) {
		const size, minMember = 8, 5
		n := agentNode{cluster: c, t: t, ns: c.fresh(t), node: c.addNode(t, "worker", "10", "100Gi"), files: cgrouptest.New(t, cgrouptest.Systemd())}
		newGang(t, n.ns, minMember)
		config, err := c.AgentConfig(t.Context(), n.node.Name)
		must(t, err)
		agent, err := client.New(config, client.Options{Scheme: c.Client.Scheme()})
		must(t, err)
		pods := make([]*corev1.Pod, size)
		for i := range pods {
			pods[i] = member(n.ns, fmt.Sprint("member-", i))
			n.run(pods[i], 0)
		}

		answers := make([]error, size)
		var all sync.WaitGroup
		for i, pod := range pods {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{reclaimed.AnnotationSpareMember: "true"}}}
			all.Go(func() { answers[i] = agent.SubResource("eviction").Create(t.Context(), pod, eviction) })
		}
		all.Wait()
		refused := slices.IndexFunc(answers, func(err error) bool { return apierrors.HasStatusCause(err, reclaimed.CauseNoSpareMember) })
		if evicted := strings.Fields(n.terminating()); len(evicted) != size-minMember || refused < 0 {
			t.Fatalf("evicted %v, with the answers %v", evicted, answers)
		}

		// A node that has no other way to get its memory back still can.
		must(t, agent.SubResource("eviction").Create(t.Context(), pods[refused], &policyv1.Eviction{}))
		var locks coordinationv1.LeaseList
		if must(t, c.Client.List(t.Context(), &locks, client.HasLabels{"gleaner.dev/gang-lock"})); len(locks.Items) > 0 {
			t.Errorf("%d locks are left", len(locks.Items))
		}
		neverForbidden(t, controller)
	})

	t.Run("by two agents that run short together", func(t *testing.T) {
		namespace := c.fresh(t)
		group := newGang(t, namespace, 1)
		var nodes []agentNode
		var services []string
		for _, name := range []string{"left", "right"} {
			n := agentNode{cluster: c, t: t, ns: namespace, node: c.addNode(t, name, "10", "100Gi"), files: cgrouptest.New(t, cgrouptest.Systemd())}
			n.process = c.agent(t, name, n.files.Root, "--proc-root="+n.files.Proc)
			// The member is further above its request, so each agent would rather take that.
			n.expectQuota(n.run(member(namespace, "member-"+name), 12), 9000)
			n.expectQuota(n.run(sandbox.ReclaimedPod(namespace, "lone-"+name, "1", "10Gi"), 11), 4500)
			nodes, services = append(nodes, n), append(services, n.run(sandbox.Pod(namespace, "web-"+name, "", "80Gi"), 1))
		}
		eventually(t, func() error {
			if c.get(t, group); group.Status.Running != 2 {
				return fmt.Errorf("the gang's status is %+v", group.Status)
			}
			return nil
		})

		for i, n := range nodes {
			n.files.SetMemory(services[i], cgrouptest.Memory{Anonymous: 68 * agentGi})
		}
		eventually(t, func() error {
			if evicted := nodes[0].terminating(); len(strings.Fields(evicted)) < 2 {
				return fmt.Errorf("evicted only %q", evicted)
			}
			return nil
		})
		if evicted := nodes[0].terminating(); strings.Count(evicted, "member") > 1 {
			t.Errorf("evicted %q", evicted)
		}
	})
}
