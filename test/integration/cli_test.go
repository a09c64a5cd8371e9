package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/cli"
	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// cliResult is what one run of kubectl gleaner left.
type cliResult struct {
	status         int
	stdout, stderr string
}

func (c cluster) gleaner(t *testing.T, args ...string) cliResult {
	t.Helper()
	return c.gleanerWithInput(t, "", args...)
}

func (c cluster) gleanerWithInput(t *testing.T, input string, args ...string) cliResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	streams := genericiooptions.IOStreams{In: strings.NewReader(input), Out: &stdout, ErrOut: &stderr}
	status := cli.Run(t.Context(), append([]string{"--kubeconfig", c.Kubeconfig}, args...), streams)
	t.Logf("$ kubectl gleaner %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return cliResult{status, stdout.String(), stderr.String()}
}

// says requires the exit status, and each phrase in the output, however its columns are padded.
func (r cliResult) says(t *testing.T, status int, phrases ...string) cliResult {
	t.Helper()
	if r.status != status {
		t.Fatalf("the exit status is %d, want %d", r.status, status)
	}
	if err := r.lacks(phrases...); err != nil {
		t.Error(err)
	}
	return r
}

func (r cliResult) lacks(phrases ...string) error {
	output := strings.Join(strings.Fields(r.stdout+r.stderr), " ")
	if missing := slices.DeleteFunc(slices.Clone(phrases), func(phrase string) bool { return strings.Contains(output, phrase) }); len(missing) > 0 {
		return fmt.Errorf("the output lacks %q", missing)
	}
	return nil
}

func (r cliResult) decode(t *testing.T, into any) {
	t.Helper()
	must(t, json.Unmarshal([]byte(r.stdout), into))
}

// placedPod is a reclaimed pod that is already running on a node.
func (c cluster) placedPod(t *testing.T, namespace, name, node, cpu, memory string, edits ...func(*corev1.Pod)) *corev1.Pod {
	t.Helper()
	pod := sandbox.ReclaimedPod(namespace, name, cpu, memory)
	pod.Spec.NodeName = node
	for _, edit := range edits {
		edit(pod)
	}
	c.create(t, pod)
	eventually(t, func() error {
		if c.get(t, pod); pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("pod %s is %s", name, pod.Status.Phase)
		}
		return nil
	})
	return pod
}

func withSuppressionTolerance(rate string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations[v1alpha1.AnnotationSuppressionTolerance] = rate }
}

// reportAsAgent adds a 32-core node with an online pod, and reports on it with the agent's own decisions.
func (c cluster) reportAsAgent(t *testing.T, namespace, name string, nodeLabels map[string]string) {
	t.Helper()
	node := sandbox.Node(name, "32", "128Gi")
	maps.Copy(node.Labels, nodeLabels)
	c.addNodeObject(t, node)
	service := sandbox.Pod(namespace, "service-"+name, "12", "48Gi")
	service.Spec.NodeName = name
	c.create(t, service)

	stored := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	c.get(t, stored)
	p := lending.Policy{Generation: stored.Generation}
	p.Settings, p.NodePool = policy.Resolve(&stored.Spec, node.Labels)
	capacity, use := reclaimed.FromList(node.Status.Capacity), reclaimed.Resources{CPU: 4000, Memory: 16 << 30}
	sample := &lending.Sample{Capacity: capacity, Allocatable: capacity, OnlinePodsUse: use}
	lender, now := decide.NewLender(), time.Now()
	lender.Observe(now, sample, []lending.OnlinePod{{UID: "service", Requests: reclaimed.OnlineRequests(service), Use: use}})
	outlook := lender.Decide(now, sample, &p).Outlook
	outlook.IsolationMode = v1alpha1.IsolationPool
	status := report.NewReporter(1).Next(now, &outlook)
	status.CgroupVersion, status.CgroupDriver, status.AgentVersion = 2, "systemd", "v0.1.0"
	c.report(t, name, *status)
}

func outdatedOffer(cpu, memory string) v1alpha1.NodeHeadroomStatus {
	status := sandbox.Offer(cpu, memory)
	status.UpdateTime = metav1.NewTime(time.Now().Add(-20 * time.Minute))
	return status
}

// The commands share one cluster, as starting it costs more than all of them.
func TestCLI(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.kubelets(t)
	t.Run("check", func(t *testing.T) { testCheckAgreesWithTheServer(t, c) })
	t.Run("settings", func(t *testing.T) { testSettings(t, c) })
	t.Run("top", func(t *testing.T) { testTop(t, c) })
	t.Run("explain a node", func(t *testing.T) { testExplainNode(t, c) })
	t.Run("explain a pod", func(t *testing.T) { testExplainPod(t, c) })
	t.Run("pause", func(t *testing.T) { testPause(t, c) })
	t.Run("drain", func(t *testing.T) { testDrain(t, c) })
	t.Run("objects that cannot be decoded", func(t *testing.T) { testUndecodable(t, c) })
	t.Run("trial", func(t *testing.T) { testTrial(t, c) })
	t.Run("doctor", func(t *testing.T) { testDoctor(t, c) }) // last: it takes the installation apart
}

func (c cluster) lendOnBatchNodePool(t *testing.T) {
	t.Helper()
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
		spec.Settings.ReservedResourceForAllocate = v1alpha1.Amounts(sandbox.Resources("1", "2Gi"))
		spec.NodePools = []v1alpha1.NodePool{{
			Name: "batch", NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{"pool": "batch"}},
			Settings: v1alpha1.Settings{DryRun: new(false), Thresholds: v1alpha1.Thresholds{CPUSuppressPercent: new(v1alpha1.Percent(75))}},
		}}
	})
}

func testSettings(t *testing.T, c cluster) {
	ns := c.fresh(t)
	c.lendOnBatchNodePool(t)
	c.reportAsAgent(t, ns, "n1", map[string]string{"pool": "batch"})
	c.gleaner(t, "settings", "n1").says(t, 0, `# node pool "batch"`, "cpuSuppressPercent: 75", "dryRun: false", "memory: 2Gi")
	c.gleaner(t, "settings", "--node-labels", "pool=web").says(t, 0, "# no node pool matches", "cpuSuppressPercent: 90", "dryRun: true")
	c.gleaner(t, "settings", "node/absent").says(t, 1, `"absent" not found`)
	c.gleaner(t, "__complete", "explain", "-n", ns, "").says(t, 0, "service-n1 node/n1")
}

func testTop(t *testing.T, c cluster) {
	ns := c.fresh(t)
	c.lendOnBatchNodePool(t)
	c.reportAsAgent(t, ns, "n1", map[string]string{"pool": "batch"})
	c.reportAsAgent(t, ns, "n2", nil)
	c.addNode(t, "n3", "32", "128Gi")
	c.addNode(t, "n4", "32", "128Gi")
	c.report(t, "n4", outdatedOffer("8", "16Gi"))
	c.placedPod(t, ns, "job", "n1", "4750m", "20Gi", withSuppressionTolerance("1.5"))
	must(t, c.FinishPod(t.Context(), c.placedPod(t, ns, "done", "n1", "2", "1Gi")))

	c.gleaner(t, "top").says(t, 0, "n1 Lending cpu 12 4 12.1 4.75 32 ███▓▓░░░░░·········· 0.25 Pool", "n2 DryRun cpu 12 4 0 (17.38)", "n3 NoReport cpu 0 - 0 0",
		"n4 Outdated cpu 0 - 0 (8)", "TOTAL 1/4 lending cpu 24 8 12.1 (25.38) 4.75 128")
	c.gleaner(t, "top", "nodes", "-o", "wide", "-l", "pool=batch").says(t, 0, "batch v2/systemd v0.1.0", "1/1 lending")
	c.gleaner(t, "top", "absent").says(t, 1, `"absent" not found`)
	var usage inspect.Usage
	c.gleaner(t, "top", "n1", "-o", "json").says(t, 0).decode(t, &usage)
	if got := usage.Total; got.CPU.Lent != 4750 || got.Memory.Lent != 20<<30 || *got.SuppressionRate != 0.25 {
		t.Errorf("the total is %+v", got)
	}

	if pods := c.gleaner(t, "top", "pods", "-A").says(t, 0, ns+" job Running n1 4.75 - 20Gi - 0.25 1.5"); strings.Count(pods.stdout, "\n") != 2 {
		t.Error("top pods lists a pod that is online or finished")
	}
	c.gleaner(t, "top", "pods").says(t, 0, "No reclaimed pods found in namespace default")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	screen, status := &watchedScreen{}, make(chan int)
	go func() {
		args := []string{"--kubeconfig", c.Kubeconfig, "top", "--watch", "--interval", "100ms"}
		status <- cli.Run(ctx, args, genericiooptions.IOStreams{Out: screen, ErrOut: screen})
	}()
	eventually(t, screen.shows("1/4 lending"))
	c.report(t, "n3", sandbox.Offer("8", "16Gi"))
	eventually(t, screen.shows("2/4 lending"))
	if interrupt(); <-status != 0 {
		t.Error("an interrupted watch failed")
	}
}

// watchedScreen holds the last thing written to it.
type watchedScreen struct {
	mutex sync.Mutex
	frame string
}

func (s *watchedScreen) Write(frame []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.frame = string(frame)
	return len(frame), nil
}

func (s *watchedScreen) shows(text string) func() error {
	return func() error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if !strings.Contains(s.frame, text) {
			return fmt.Errorf("the screen lacks %q:\n%s", text, s.frame)
		}
		return nil
	}
}
