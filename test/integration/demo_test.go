package integration

import (
	"bufio"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// It does not run beside the other tests, because the demo's batch pods take two cores.
func TestDemoKeepsAWorkingClusterUntilInterrupted(t *testing.T) {
	binary, err := sandbox.Build(t.Context(), "./cmd/demo")
	must(t, err)
	temp, err := os.MkdirTemp("", "demo-") // t.TempDir is too long a path for a socket
	must(t, err)
	defer os.RemoveAll(temp)
	var stderr strings.Builder
	demo := exec.CommandContext(t.Context(), binary, "--nodes=2", "--hours=6", "--keep")
	demo.Env, demo.Stderr = append(os.Environ(), "TMPDIR="+temp), &stderr
	demo.Cancel, demo.WaitDelay = func() error { return demo.Process.Signal(syscall.SIGINT) }, time.Minute
	stdout, err := demo.StdoutPipe()
	must(t, err)
	must(t, demo.Start())
	t.Cleanup(func() { _ = demo.Wait() }) // after a failure, let it clean up

	var kubeconfig string
	for lines := bufio.NewScanner(stdout); kubeconfig == "" && lines.Scan(); {
		t.Log(lines.Text())
		_, kubeconfig, _ = strings.Cut(lines.Text(), "KUBECONFIG=")
	}
	if kubeconfig == "" {
		t.Fatalf("the demo ended: %v\n%s", demo.Wait(), &stderr)
	}

	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	user, err := client.NewWithWatch(config, client.Options{Log: testr.New(t)})
	must(t, err)
	pod := sandbox.Pod("default", "mine", "100m", "32Mi")
	pod.Spec.SchedulerName = v1alpha1.SchedulerName
	kept := cluster{&sandbox.Cluster{Client: user, Kubeconfig: kubeconfig}}
	kept.gleaner(t, "doctor").says(t, 0, "scheduler: 1 of 1 pods are ready", "agent: 2 of 2", "lending, with a fresh report (simulated-1, simulated-2)")
	for _, node := range []string{"simulated-1", "simulated-2"} {
		requireTermsAddUp(t, kept, node)
	}
	kept.create(t, pod)
	kept.expectLent(t, pod)

	must(t, demo.Process.Signal(syscall.SIGINT))
	if err := demo.Wait(); err != nil {
		t.Errorf("%v\n%s", err, &stderr)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind: %v", left, err)
	}
}

func requireTermsAddUp(t *testing.T, c cluster, node string) {
	var e inspect.NodeExplanation
	c.gleaner(t, "explain", "node/"+node, "-o", "json").says(t, 0).decode(t, &e)
	cores, gib := map[string]float64{}, map[string]float64{}
	for _, term := range e.Terms {
		name := strings.TrimSpace(term.Name)
		if cores[name] = term.CPU.AsApproximateFloat64(); term.Memory != nil {
			gib[name] = term.Memory.AsApproximateFloat64() / (1 << 30)
		}
	}
	if want := 1.1 * (cores["ceiling"] - cores["online expected"]); math.Abs(cores["stretched"]-want) > 0.02 || math.Abs(cores["firm"]-cores["headroom"]) > 0.02 {
		t.Errorf("on %s, the CPU's terms do not add up: %v", node, cores)
	}
	gib["stretched"] = gib["headroom"]
	// A simulated batch pod uses a fixed share of its requests, and is lent between that and all of them, give or take a rounding.
	for share, v := range map[float64]map[string]float64{0.9: cores, 0.8: gib} {
		if v["in use"] < share*v["lent"]*15/16 || v["in use"] > v["lent"]*17/16 {
			t.Errorf("on %s, %.2f is in use, and %.2f is lent", node, v["in use"], v["lent"])
		}
		for name, want := range map[string]float64{
			"budget": v["ceiling"] - v["online use"], "headroom": v["ceiling"] - v["online forecast"], "offer": v["stretched"], "offered": v["offer"],
			"free": v["offered"] - v["arrived"] - v["lent"],
		} {
			if v["offer"] == 0 || math.Abs(v[name]-want) > 0.02 {
				t.Errorf("on %s, %s is %.2f, and the other terms make it %.2f", node, name, v[name], want)
			}
		}
	}
}
