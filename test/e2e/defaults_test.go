//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// lendsByDefault follows getting-started, with no floor under the offer or the budget.
func lendsByDefault(t *testing.T, s *scene) {
	s.uninstall(t)
	s.mode = v1alpha1.IsolationPool
	s.setNRI(t, true)
	service := s.onlinePod("service", "50m", "32Mi", burnOnSignal)
	s.start(t, service)
	s.helm(t, "install", "gleaner", "manifests/chart", "--create-namespace", "--set=scheduler.replicas=1,controller.replicas=1,policy.spec.settings.dryRun=null")
	defer func() {
		t.Log(s.gleaner(t, "explain", "node/"+nodeName))
		s.helm(t, "uninstall", "gleaner")
		s.kubectl(t, "delete", "namespace", sandbox.Namespace)
	}()
	if settings := s.kubectl(t, "get", "reclaimpolicy", v1alpha1.PolicyName, "-o", "jsonpath={.spec.settings.enableReclaim}{.spec.settings.dryRun}"); settings != "true" {
		t.Fatalf("enableReclaim and dryRun are %s", settings)
	}
	s.waitForLending(t, s.mode)

	job := s.applyExampleJob(t)
	pod := s.podOf(t, job)
	pool := s.budgetCgroup(t, pod)
	s.checkHarvest(t, pool)

	s.raise(t, "busy")
	s.waitUntilGivenWay(t, pool, path.Dir(s.containerCgroup(t, service)))
	s.calm(t)

	t.Log(s.gleaner(t, "drain", nodeName))
	s.waitUntilGone(t, pod)
	s.gleaner(t, "resume", nodeName)
	s.podOf(t, job)
	eventually(t, "the replacement reads", func() error {
		_, err := s.try("pkill -x head")
		return err
	})
	eventually(t, "the Job completes", func() error {
		s.refresh(t, job)
		return expect(job.Status.CompletionTime != nil && job.Status.Failed == 0, "its status is %+v", job.Status)
	})
	s.checkAlive(t, service)
	s.remove(t, service)
}

// applyExampleJob sizes the shipped Job for one core. It reads until the test ends its input, however fast the guest is.
func (s *scene) applyExampleJob(t *testing.T) *batchv1.Job {
	text := string(check(os.ReadFile(sandbox.Path("manifests", "examples", "job.yaml")))(t))
	if strings.Contains(text, "podFailurePolicy:") {
		t.Fatal("the example has a podFailurePolicy of its own, so an eviction would show nothing")
	}
	for shipped, sized := range map[string]string{
		"busybox:1.37": "localhost/busybox:1", "-c 2000000000": "-c 2000000000000",
		"completions: 4": "completions: 1", "parallelism: 2": "parallelism: 1",
	} {
		if !strings.Contains(text, shipped) {
			t.Fatalf("the example no longer says %q", shipped)
		}
		text = strings.Replace(text, shipped, sized, 1)
	}
	file := filepath.Join(t.TempDir(), "job.yaml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	s.kubectl(t, "apply", "-n", s.namespace, "-f", file)
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "checksum"}}
}

// checkHarvest takes one measurement, of the kernel's own counters, and compares the report with it.
func (s *scene) checkHarvest(t *testing.T, pool string) {
	const ceiling = 0.9
	var start, end struct{ seconds, node, pool float64 }
	_, err := fmt.Sscan(s.sh(t, `
		mark() { read -r now _ </proc/uptime; read -r _ node </sys/fs/cgroup/cpu.stat; read -r _ pool <`+pool+`/cpu.stat; echo -n "$now $node $pool "; }
		sleep 10; mark; sleep 30; mark`), &start.seconds, &start.node, &start.pool, &end.seconds, &end.node, &end.pool)
	must(t, err)
	microseconds := 1e6 * (end.seconds - start.seconds)
	used := (end.pool - start.pool) / microseconds
	idle := ceiling - ((end.node-start.node)/microseconds - used)
	t.Logf("the Job uses %.2f cores of the %.2f that are idle under the ceiling: %.0f%%\n%s", used, idle, 100*used/idle, s.gleaner(t, "top"))
	must(t, errors.Join(expect(idle > 0.2, "the node is too busy to tell"), expect(used >= 0.7*idle, "that is less than 70%%")))
}
