package integration

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const agentGi = 1 << 30

// agentNode is a node of 10 cores and 100 GiB: a tree of files under the real agent.
type agentNode struct {
	cluster

	t       *testing.T
	ns      string
	node    *corev1.Node
	files   *cgrouptest.Node
	process *sandbox.Process
}

func newAgentNode(t *testing.T, c cluster) agentNode {
	n := agentNode{cluster: c, t: t, ns: c.fresh(t), node: c.addNode(t, "worker", "10", "100Gi"), files: cgrouptest.New(t, cgrouptest.Systemd())}
	n.process = c.agent(t, n.node.Name, n.files.Root, "--proc-root="+n.files.Proc)
	return n
}

func (n agentNode) lend() {
	n.editPolicy(n.t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.DryRun = nil })
}

// run binds a pod and starts it, with so many GiB in use.
func (n agentNode) run(pod *corev1.Pod, gibibytes int64) string {
	pod.Spec.NodeName = n.node.Name
	n.create(n.t, pod)
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	must(n.t, n.Client.Status().Update(n.t.Context(), pod))
	group := n.files.AddPod(strings.ToLower(string(pod.Status.QOSClass)), string(pod.UID), "main")
	n.files.SetMemory(group, cgrouptest.Memory{Anonymous: gibibytes * agentGi})
	return group
}

// expectReport waits for the reason of Lending, and an offer such as "9900m 85Gi".
func (n agentNode) expectReport(reason, offer string) *v1alpha1.NodeHeadroom {
	n.t.Helper()
	headroom := &v1alpha1.NodeHeadroom{}
	eventually(n.t, func() error {
		if err := n.Client.Get(n.t.Context(), client.ObjectKeyFromObject(n.node), headroom); err != nil {
			return err
		}
		lending := meta.FindStatusCondition(headroom.Status.Conditions, v1alpha1.ConditionLending)
		if got := fmt.Sprint(headroom.Status.Offered.Cpu(), headroom.Status.Offered.Memory()); lending == nil || lending.Reason != reason || got != offer {
			return fmt.Errorf("offering %s with %+v, want %s with the reason %s", got, lending, offer, reason)
		}
		return nil
	})
	return headroom
}

func (n agentNode) expectQuota(group string, want int64) {
	n.t.Helper()
	eventually(n.t, func() error {
		if got := n.files.Quota(group); got != want {
			return fmt.Errorf("the quota is %d, want %d", got, want)
		}
		return nil
	})
}

func (n agentNode) expectEvent(pod *corev1.Pod, reason, text string) {
	n.t.Helper()
	eventually(n.t, func() error {
		var events eventsv1.EventList
		must(n.t, n.Client.List(n.t.Context(), &events, client.InNamespace(n.ns)))
		if !slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool {
			return e.Regarding.UID == pod.UID && e.Reason == reason && strings.Contains(e.Note, text)
		}) {
			return fmt.Errorf("%s has no event %s with %q among %d", pod.Name, reason, text, len(events.Items))
		}
		return nil
	})
}

func (n agentNode) terminating() string {
	var names []string
	for _, pod := range n.pods(n.t, n.ns) {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestAgent(t *testing.T) {
	c := newCluster(t)
	c.installGangCRD(t)
	c.controller(t) // its webhook judges the agent's evictions

	t.Run("follows the policy and its switches without a restart", func(t *testing.T) {
		n := newAgentNode(t, c)
		job := n.run(sandbox.ReclaimedPod(n.ns, "job", "1", "1Gi"), 0)
		headroom := n.expectReport(v1alpha1.ReasonDryRun, "0 0")
		if status := headroom.Status; status.CPU.Offer.String() != "9900m" || status.CgroupDriver != "systemd" || headroom.OwnerReferences[0].UID != n.node.UID {
			t.Errorf("got %+v", headroom)
		}
		n.expectQuota(job, 9000)
		must(t, n.process.WaitReady(t.Context()))

		n.lend()
		n.expectReport(v1alpha1.ReasonLending, "9900m 85Gi")
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
			spec.NodePools = []v1alpha1.NodePool{{
				Name: "careful", NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{"careful": "yes"}},
				Settings: v1alpha1.Settings{
					ReservedResourceForAllocate: v1alpha1.Amounts(sandbox.Resources("2", "5Gi")),
					ReservedResourceForReport:   v1alpha1.Amounts(sandbox.Resources("1", "")),
				},
			}}
		})
		c.update(t, n.node, func() { n.node.Labels["careful"] = "yes" })
		if pool := n.expectReport(v1alpha1.ReasonLending, "6700m 80Gi").Status.NodePool; pool != "careful" {
			t.Errorf("the pool is %q", pool)
		}
		n.expectQuota(job, 7000)

		c.update(t, n.node, func() { n.node.Annotations = map[string]string{v1alpha1.AnnotationPaused: "true"} })
		n.expectReport(v1alpha1.ReasonPaused, "0 0")
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.EnableReclaim, spec.NodePools = new(false), nil })
		n.expectQuota(job, 9000)
		c.update(t, n.node, func() { n.node.Annotations = nil })
		n.expectReport(v1alpha1.ReasonDisabled, "0 0")
		n.expectQuota(job, 9000)
		if evicted := n.terminating(); evicted != "" {
			t.Errorf("a switch evicted %s", evicted)
		}
	})

	t.Run("the scheduler places pods on its offer, which never enters the Node", func(t *testing.T) {
		n := newAgentNode(t, c)
		n.lend()
		c.scheduler(t)
		n.expectReport(v1alpha1.ReasonLending, "9900m 85Gi")
		first, second := sandbox.ReclaimedPod(n.ns, "first", "4", "1Gi"), sandbox.ReclaimedPod(n.ns, "second", "4", "1Gi")
		c.create(t, first)
		c.waitBound(t, first)

		web := sandbox.Pod(n.ns, "web", "8", "5Gi")
		web.Spec.NodeName = n.node.Name
		c.create(t, web)
		headroom := n.expectReport(v1alpha1.ReasonLending, "1100m 80Gi")
		c.create(t, second)
		c.waitUnschedulable(t, second)

		// A kubelet that restarts re-admits pods against the Node, and ignores a resource that it does not list.
		c.get(t, n.node)
		if _, listed := n.node.Status.Allocatable[v1alpha1.ResourceMilliCPU]; listed || n.terminating() != "" {
			t.Errorf("the Node lists %v, and %q are terminating", n.node.Status.Allocatable, n.terminating())
		}
		c.remove(t, headroom)
		n.expectReport(v1alpha1.ReasonLending, "1100m 80Gi")
		c.report(t, n.node.Name, sandbox.Offer("0", "0"))
		n.expectReport(v1alpha1.ReasonLending, "1100m 80Gi")

		c.remove(t, web)
		c.waitBound(t, second)
	})

	t.Run("evicts for memory, even in a dry run, past a budget that refuses", func(t *testing.T) {
		n := newAgentNode(t, c)
		guarded, next, spared := sandbox.ReclaimedPod(n.ns, "guarded", "1", "6Gi"), sandbox.ReclaimedPod(n.ns, "next", "1", "8Gi"), sandbox.ReclaimedPod(n.ns, "spared", "1", "10Gi")
		guarded.Labels["guarded"] = "yes"
		c.create(t, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: n.ns, Name: "none"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": "yes"}}},
		})
		for _, pod := range []*corev1.Pod{guarded, next, spared} {
			n.expectQuota(n.run(pod, 8), map[*corev1.Pod]int64{guarded: 9000, next: 4500, spared: 3000}[pod])
		}
		n.run(sandbox.Pod(n.ns, "web", "1", "80Gi"), 67)
		n.expectEvent(guarded, v1alpha1.EventEvictionRefused, "disruption budget")
		n.expectEvent(next, v1alpha1.EventEvictedForMemory, "node memory use is 93184Mi")
		n.expectReport(v1alpha1.ReasonDryRun, "0 0")
		n.lend()
		n.expectReport(v1alpha1.ReasonMemoryPressure, "0 0")
		c.get(t, next)
		disrupted := slices.ContainsFunc(next.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
		if evicted := n.terminating(); !strings.HasPrefix(evicted, "next") || !disrupted || *next.DeletionGracePeriodSeconds != 10 {
			t.Errorf("evicted %q; next has the conditions %v and a grace of %d", evicted, next.Status.Conditions, *next.DeletionGracePeriodSeconds)
		}
	})

	t.Run("evicts for suppression, a gang's needed members last", func(t *testing.T) {
		n := newAgentNode(t, c)
		group := &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: n.ns, Name: "gang"}, Spec: podgroup.PodGroupSpec{MinMember: 1}}
		c.create(t, group)
		member, lone := sandbox.ReclaimedPod(n.ns, "member", "5", "1Gi"), sandbox.ReclaimedPod(n.ns, "lone", "4", "1Gi")
		member.Labels[podgroup.PodGroupLabel] = group.Name
		n.expectQuota(n.run(member, 1), 9000)
		n.expectQuota(n.run(lone, 1), 4000)
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
			spec.Settings.DryRun = nil
			spec.Settings.Thresholds = v1alpha1.Thresholds{CPUSuppressPercent: new(v1alpha1.Percent(10)), MinSuppressionToleranceDuration: &metav1.Duration{}}
		})
		n.expectEvent(lone, v1alpha1.EventEvictedForSuppression, "request 9000m of CPU on a budget of 1000m")
		n.expectReport(v1alpha1.ReasonRecovering, "0 0")
		if evicted := n.terminating(); evicted != "lone" {
			t.Errorf("evicted %q", evicted)
		}
	})

	t.Run("cleanup undoes a killed agent's work", func(t *testing.T) {
		n := newAgentNode(t, c)
		n.process.Kill()
		job := n.run(sandbox.ReclaimedPod(n.ns, "job", "1", "1Gi"), 1)
		before := n.files.Controls()
		must(t, n.process.Start(t.Context()))
		n.expectQuota(job, 9000)
		n.process.Kill()
		if output, err := exec.Command(n.process.Binary, append([]string{"cleanup"}, n.process.Args...)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		if diff := cmp.Diff(before, n.files.Controls()); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	})

	t.Run("is not ready without kubepods, and says where it looked", func(t *testing.T) {
		n := agentNode{cluster: c, t: t, ns: c.fresh(t), node: c.addNode(t, "worker", "10", "100Gi")}
		n.process = c.agent(t, n.node.Name, t.TempDir())
		n.expectReport(v1alpha1.ReasonNotMeasured, "0 0")
		if err := n.process.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "kubelet-kubepods.slice") {
			t.Errorf("readiness: %v", err)
		}
	})

	t.Run("kills with the API server away, and reports when it is back", func(t *testing.T) {
		n := newAgentNode(t, c)
		n.lend()
		job, web := n.run(sandbox.ReclaimedPod(n.ns, "job", "1", "20Gi"), 20), n.run(sandbox.Pod(n.ns, "web", "", "80Gi"), 1)
		n.expectQuota(job, 9000)
		n.process.Stop()
		c.APIServer.Kill()
		must(t, n.process.Start(t.Context()))

		n.files.SetMemory(web, cgrouptest.Memory{Anonymous: 79 * agentGi})
		eventually(t, func() error {
			if n.files.Read(job, "cgroup.kill") != "1" {
				return fmt.Errorf("%s is not killed", job)
			}
			return nil
		})
		must(t, c.APIServer.Start(t.Context()))
		n.expectReport(v1alpha1.ReasonMemoryPressure, "0 0")
		if n.files.Read(web, "cgroup.kill") != "" {
			t.Error("the service was killed")
		}
	})
}
