package integration

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	kept := cluster{&sandbox.Cluster{Client: user}}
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
