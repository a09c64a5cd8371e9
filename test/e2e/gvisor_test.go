//go:build e2e

package e2e

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// gVisor runs a whole pod in its sandbox's cgroup, so the pool cannot hold it.
func suppressesGVisor(t *testing.T, s *scene) {
	service := s.onlinePod("service", "500m", "64Mi", burnOnSignal)
	s.start(t, service)

	class := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}, Handler: "runsc"}
	s.create(t, class)
	defer func() { must(t, s.Client.Delete(t.Context(), class)) }()
	s.checkSandboxGivesWay(t, service, "by-class", &class.Name)

	s.setDefaultRuntime(t, "runsc")
	defer s.setDefaultRuntime(t, "runc")
	s.checkSandboxGivesWay(t, service, "by-default", nil)
}

func (s *scene) setDefaultRuntime(t *testing.T, handler string) {
	const connections = "journalctl -u containerd | grep -c 'plugin .*gleaner.* connected'"
	before := s.sh(t, connections)
	s.sh(t, `sed -i 's/^default_runtime_name = .*/default_runtime_name = "`+handler+`"/' /payload/containerd.toml; systemctl restart containerd`)
	eventually(t, "the agent is connected to containerd again", func() error { return expect(s.sh(t, connections) != before, "it is not") })
	s.waitForLending(t, s.mode)
}

func (s *scene) checkSandboxGivesWay(t *testing.T, service *corev1.Pod, name string, class *string) {
	pod := limited(s.batchPod(name, "200m", "128Mi", burn), "", "200Mi")
	pod.Spec.RuntimeClassName = class
	s.start(t, pod)

	sandbox := "/sys/fs/cgroup" + s.sh(t, "cut -d: -f3 /proc/$(pgrep -of '^runsc-sandbox')/cgroup")
	budget := path.Dir(sandbox)
	if !strings.Contains(strings.ReplaceAll(path.Base(budget), "_", "-"), string(pod.UID)) || strings.HasPrefix(budget, s.pool()) {
		t.Fatalf("the sandbox runs in %s", sandbox)
	}
	s.waitForValue(t, sandbox, "cpu.idle", "1")
	s.waitForValue(t, budget, "memory.max", "209715200")
	eventually(t, "the pod uses the idle CPU", s.harvests(t, budget))
	s.raise(t, "busy")
	s.waitUntilGivenWay(t, budget, path.Dir(s.containerCgroup(t, service)))
	s.calm(t)
	s.checkAlive(t, service)
	s.remove(t, pod)
}
