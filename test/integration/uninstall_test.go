package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/uninstall"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// The e2e suite has the whole way, on a real node. These are the ways in which it can be held up.
func TestPrepareUninstall(t *testing.T) {
	c := newCluster(t)
	c.kubelets(t)
	ns := c.namespace(t)
	for _, name := range []string{"sound", "broken"} {
		c.lendingNode(t, name, "8", "16Gi")
	}
	down := sandbox.Node("down", "8", "16Gi")
	down.Status.Conditions[0].Status = corev1.ConditionUnknown
	c.addNodeObject(t, down)
	c.report(t, "down", sandbox.Offer("8", "16Gi"))

	service, batch, stranded := sandbox.Pod(ns, "service", "1", ""), sandbox.ReclaimedPod(ns, "batch", "1", ""), sandbox.ReclaimedPod(ns, "stranded", "1", "")
	service.Spec.NodeName, batch.Spec.NodeName, stranded.Spec.NodeName = "sound", "sound", "down"
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "none"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
	}
	c.create(t, service, batch, stranded, budget)
	// Other software in Gleaner's namespace, whose pods will never end.
	for _, component := range []string{"agent", "scheduler"} {
		neighbour := sandbox.Pod(sandbox.Namespace, "other-"+component, "", "")
		neighbour.Labels = map[string]string{"app.kubernetes.io/name": "other", "app.kubernetes.io/component": component}
		neighbour.Spec.ServiceAccountName = sandbox.AgentAccount
		c.create(t, neighbour)
	}
	budget.Status.ObservedGeneration = budget.Generation
	must(t, c.Client.Status().Update(t.Context(), budget))
	eventually(t, func() error {
		c.get(t, batch)
		return differs(batch.Status.Phase, corev1.PodRunning)
	})
	reports := func() (names []string) {
		var list v1alpha1.NodeHeadroomList
		must(t, c.Client.List(t.Context(), &list))
		for _, report := range list.Items {
			names = append(names, report.Name)
		}
		return names
	}

	t.Run("the wrong namespace changes nothing", func(t *testing.T) {
		must(t, refusedWith(uninstall.Prepare(t.Context(), c.Client, ns, func(line string) { t.Error(line) }), "looking for Gleaner in namespace "+ns))
	})

	t.Run("while a budget keeps a reclaimed pod, the agents stay", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), sandbox.Patience)
		defer cancel()
		err := uninstall.Prepare(ctx, c.Client, sandbox.Namespace, func(line string) {
			if strings.Contains(line, "cannot be evicted yet") {
				cancel()
			}
		})
		must(t, refusedWith(err, ns+"/batch is still there"))
		agents := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-agent"}}
		c.get(t, agents)
		must(t, differs(agents.Generation, 1))
	})

	t.Run("a failed cleanup is named, and is all that a later run repeats", func(t *testing.T) {
		c.remove(t, budget)
		lines, err := c.prepareUninstall(t, "broken")
		must(t, refusedWith(err, "failed on node broken: permission denied"))
		must(t, differs(reports(), []string{"broken", "down"}))
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "warning: node down is not Ready") }) {
			t.Errorf("no warning about the node that is down in %q", lines)
		}

		lines, err = c.prepareUninstall(t, "")
		must(t, err)
		must(t, differs(slices.DeleteFunc(lines, func(line string) bool { return !strings.HasSuffix(line, "is clean") }), []string{"node broken is clean"}))
		must(t, differs(reports(), []string{"down"}))
		var left []string
		for _, pod := range c.pods(t, ns) {
			left = append(left, pod.Name)
		}
		must(t, differs(left, []string{"service", "stranded"}))
	})
}

// prepareUninstall runs it to its end, while every cleanup pod succeeds but the one on failingNode.
func (c cluster) prepareUninstall(t *testing.T, failingNode string) (lines []string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), sandbox.Patience)
	defer cancel()
	agent := sandbox.Pod(sandbox.Namespace, "agent", "", "")
	agent.Labels = installed.Labels("agent")
	agent.Spec.NodeName, agent.Spec.ServiceAccountName = "sound", sandbox.AgentAccount
	c.create(t, agent)
	done := make(chan error)
	go func() {
		done <- uninstall.Prepare(ctx, c.Client, sandbox.Namespace, func(line string) {
			lines = append(lines, line)
			if strings.HasPrefix(line, "restoring") && c.Client.Get(ctx, client.ObjectKeyFromObject(agent), &corev1.Pod{}) == nil {
				t.Error("the cleanup begins while an agent still runs")
			}
		})
	}()
	for {
		select {
		case err := <-done:
			return lines, err
		case <-time.After(100 * time.Millisecond):
		}
		// As the DaemonSet's controller would.
		agents := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-agent"}}
		if c.get(t, agents); agents.Generation > 1 {
			must(t, client.IgnoreNotFound(c.Client.Delete(t.Context(), agent, client.GracePeriodSeconds(0))))
		}
		for _, pod := range c.pods(t, sandbox.Namespace) {
			if pod.Status.Phase != corev1.PodRunning || slices.Index(pod.Spec.Containers[0].Args, "cleanup") != 0 {
				continue
			}
			pod.Status.Phase = corev1.PodSucceeded
			if pod.Spec.NodeName == failingNode {
				pod.Status.Phase, pod.Status.Message = corev1.PodFailed, "permission denied"
			}
			must(t, client.IgnoreNotFound(c.Client.Status().Update(t.Context(), &pod)))
		}
	}
}

func differs[T any](got, want T) error {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
