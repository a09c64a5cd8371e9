//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// node is a cluster of one real node, with the control plane on the host.
type node struct {
	*sandbox.Cluster
	*guest
	driver string
	logs   string // the folder for them
	// applied is whether manifests/install.yaml is in the cluster.
	applied bool
}

func startNode(t *testing.T, driver string, speed speed) *node {
	logs := artifact(path.Base(t.Name()))
	must(t, os.RemoveAll(logs))
	must(t, os.MkdirAll(logs, 0o755))
	cluster := check(sandbox.Start(t.Context(), sandbox.Options{Bare: true, SANs: []string{apiServerIP, "10.96.0.1"}}))(t)
	t.Cleanup(func() { must(t, cluster.Close()) })
	for name, args := range map[string][]string{
		"kube-scheduler": nil,
		"kube-controller-manager": {
			"--root-ca-file=" + cluster.CAFile,
			"--service-account-private-key-file=" + cluster.ServiceAccountKeyFile,
			"--node-monitor-grace-period=5m",             // an emulated node stalls
			"--controllers=*,-taint-eviction-controller", // and a benchmark stops its kubelet for longer still
		},
	} {
		binary := check(sandbox.Build(t.Context(), "k8s.io/kubernetes/cmd/"+name))(t)
		args = append(args, "--kubeconfig="+cluster.Kubeconfig, "--leader-elect=false", "--secure-port=0")
		must(t, cluster.NewProcess(name, binary, args...).Start(t.Context()))
	}

	n := &node{Cluster: cluster, guest: boot(t, cluster, driver, speed, logs), driver: driver, logs: logs}
	n.Route("gleaner-webhook."+sandbox.Namespace, n.forward(t, n.webhookEndpoint))
	t.Cleanup(func() { n.saveLogs(t, "end") })
	t.Logf("kubectl --kubeconfig %s\n%s", n.Kubeconfig, n.login)
	n.waitForRuntime(t, "2")
	return n
}

// webhookEndpoint does kube-proxy's job for the webhook's Service.
func (n *node) webhookEndpoint() string {
	slices, err := n.Clientset.DiscoveryV1().EndpointSlices(sandbox.Namespace).
		List(context.Background(), metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=gleaner-webhook"})
	if err != nil {
		return ""
	}
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			if *endpoint.Conditions.Ready {
				return fmt.Sprintf("%s:%d", endpoint.Addresses[0], *slice.Ports[0].Port)
			}
		}
	}
	return ""
}

func (n *node) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	binary := check(sandbox.Build(context.Background(), "k8s.io/kubernetes/cmd/kubectl"))(t)
	return run(t, binary, append([]string{"--kubeconfig=" + n.Kubeconfig, "--cache-dir=" + n.Dir}, args...)...)
}

// gleaner runs the CLI that is in the image.
func (n *node) gleaner(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, sandbox.Path("out", "linux_amd64", "kubectl-gleaner"), append(args, "--kubeconfig="+n.Kubeconfig)...)
}

// install applies the shipped manifests as the manual says, unless they are there.
func (n *node) install(t *testing.T) {
	if !n.applied {
		n.kubectl(t, "apply", "-f", sandbox.Path("manifests", "crds"))
		n.kubectl(t, "wait", "--for=condition=Established", "-f", sandbox.Path("manifests", "crds"))
		// Standbys would only slow the one CPU down, so none gets to start.
		n.kubectl(t, "cordon", nodeName)
		n.kubectl(t, "apply", "-f", sandbox.Path("manifests", "install.yaml"))
		n.kubectl(t, "scale", "-n", sandbox.Namespace, "--replicas=1", "deployment", "--all")
		n.kubectl(t, "wait", "-n", sandbox.Namespace, "--for=jsonpath={.status.replicas}=1", "deployment", "--all")
		n.kubectl(t, "uncordon", nodeName)
		n.applied = true
	}
	n.waitForComponents(t)
}

// uninstall undoes install as the manual says.
func (n *node) uninstall(t *testing.T) {
	if n.applied {
		n.applied = false
		t.Log(n.gleaner(t, "prepare-uninstall"))
		n.kubectl(t, "delete", "--ignore-not-found", "-f", sandbox.Path("manifests", "install.yaml"))
	}
}

func (n *node) waitForComponents(t *testing.T) {
	t.Helper()
	eventually(t, "every component is ready", func() error {
		var agent appsv1.DaemonSet
		var deployments appsv1.DeploymentList
		err := errors.Join(
			n.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: "gleaner-agent"}, &agent),
			n.Client.List(t.Context(), &deployments, client.InNamespace(sandbox.Namespace)),
			expect(agent.Status.ObservedGeneration == agent.Generation && agent.Status.UpdatedNumberScheduled == 1 && agent.Status.NumberReady == 1,
				"the agent is not"),
		)
		for _, d := range deployments.Items {
			settled := d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1
			err = errors.Join(err, expect(settled && d.Status.ReadyReplicas == 1, "%s is not", d.Name))
		}
		return err
	})
	must(t, n.WaitForWebhook(t.Context()))
}

// lendingSettings turn lending on. The offer's floor spares each scenario the hour in which a new node's forecast settles.
// The budget's is the least quota that the agent sets anyway: with the wide tolerance, it spares each pod a wait for the
// budget to recover from the start of the one before.
const lendingSettings = `{"enableReclaim": true, "dryRun": false, "minReclaimedResourceForReport": {"cpu": "1500m", "memory": "1500Mi"},
	"minReclaimedResourceForAllocate": {"cpu": "50m"}, "thresholds": {"maxSuppressionToleranceRate": "20"}}`

// lend has the node lend in a mode. InPlace comes about as it does for users: by a runtime without NRI.
func (n *node) lend(t *testing.T, mode v1alpha1.IsolationMode) {
	t.Helper()
	n.install(t)
	n.setNRI(t, mode == v1alpha1.IsolationPool)
	n.patchPolicy(t, types.JSONPatchType, `[{"op": "replace", "path": "/spec", "value": {"settings": `+lendingSettings+`}}]`)
	n.waitForLending(t, mode)
}

func (n *node) setNRI(t *testing.T, on bool) {
	t.Helper()
	n.sh(t, fmt.Sprintf(`if grep -qx 'disable = %t' /payload/containerd.toml; then
		sed -i 's/^disable = .*/disable = %t/' /payload/containerd.toml; systemctl restart containerd; fi`, on, !on))
}

// useContainerd changes the runtime's major version on a node with no pods. An earlier one cannot take over a later one's state.
func (n *node) useContainerd(t *testing.T, major string) {
	t.Helper()
	eventually(t, "the node runs no container", func() error {
		left := n.sh(t, "ctr -n k8s.io tasks list -q")
		return expect(left == "", "it has %s", left)
	})
	n.sh(t, `if [ "$(readlink /opt/containerd/current)" != `+major+` ]; then
		systemctl stop kubelet images containerd; rm -rf /var/lib/containerd /run/containerd
		ln -sfn `+major+` /opt/containerd/current; systemctl start kubelet; fi`)
	n.waitForRuntime(t, major)
}

func (n *node) waitForRuntime(t *testing.T, major string) {
	t.Helper()
	eventually(t, "the node is Ready with containerd "+major, func() error {
		var object corev1.Node
		if err := n.Client.Get(t.Context(), client.ObjectKey{Name: nodeName}, &object); err != nil {
			return err
		}
		runtime := object.Status.NodeInfo.ContainerRuntimeVersion
		return expect(len(object.Spec.Taints) == 0 && strings.HasPrefix(runtime, "containerd://"+major+"."), "it has %s, and taints %v", runtime, object.Spec.Taints)
	})
}

func (n *node) patchPolicy(t *testing.T, kind types.PatchType, patch string) {
	t.Helper()
	policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	must(t, n.Client.Patch(t.Context(), policy, client.RawPatch(kind, []byte(patch))))
}

func (n *node) waitForLending(t *testing.T, mode v1alpha1.IsolationMode) {
	t.Helper()
	n.waitForReport(t, v1alpha1.ReasonLending, func(report *v1alpha1.NodeHeadroomStatus) error {
		return expect(report.IsolationMode == mode && report.CgroupDriver == n.driver && report.CgroupVersion == 2,
			"it reports %s on cgroup v%d with %s", report.IsolationMode, report.CgroupVersion, report.CgroupDriver)
	})
}

// waitForReport waits until the Lending condition has this reason, and the report passes the checks.
func (n *node) waitForReport(t *testing.T, reason string, checks ...func(*v1alpha1.NodeHeadroomStatus) error) {
	t.Helper()
	eventually(t, "the node reports "+reason, func() error {
		var report v1alpha1.NodeHeadroom
		err := n.Client.Get(t.Context(), client.ObjectKey{Name: nodeName}, &report)
		lending := meta.FindStatusCondition(report.Status.Conditions, v1alpha1.ConditionLending)
		err = errors.Join(err, expect(lending != nil && lending.Reason == reason, "its conditions are %v", report.Status.Conditions))
		for _, check := range checks {
			err = errors.Join(err, check(&report.Status))
		}
		return err
	})
}

// saveLogs leaves what is needed to understand a failure in out/e2e.
func (n *node) saveLogs(t *testing.T, name string) {
	logs, err := n.try(`tail -n 300 /var/log/pods/gleaner-system_*/*/*.log 2>&1 || true; free -m; journalctl --no-pager -n 3000`)
	state := n.kubectl(t, "get", "-A", "-o", "wide", "pods,events")
	file := filepath.Join(n.logs, strings.ReplaceAll(name, "/", "-")+".log")
	must(t, os.WriteFile(file, []byte(fmt.Sprintln(state, logs, err)), 0o644))
	if t.Failed() {
		t.Log("logs are in", file)
	}
	if t.Failed() && *hold {
		awaitInterrupt(t)
	}
}

func awaitInterrupt(t *testing.T) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	t.Log("holding the node for you; Ctrl-C goes on")
	<-interrupted.Done()
}
