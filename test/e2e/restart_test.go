//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/test/sandbox"
)

// startLimited starts a reclaimed pod with limits, and returns a function that reads all that the agent has set over it.
func (s *scene) startLimited(t *testing.T, name string) (*corev1.Pod, func() []string) {
	t.Helper()
	pod := limited(s.batchPod(name, "200m", "100Mi", idle), "700m", "150Mi")
	s.start(t, pod)
	s.waitForValue(t, s.idleCgroup(t, pod), "cpu.idle", "1")
	budget, container := s.budgetCgroup(t, pod), s.containerCgroup(t, pod)
	eventually(t, "it has a quota and a memory limit", func() error { return s.hasLimits(t, pod) })
	return pod, func() []string { return slices.Compact(s.settings(t, budget, container)) }
}

func (s *scene) hasLimits(t *testing.T, pod *corev1.Pod) error {
	t.Helper()
	budget, own := s.budgetCgroup(t, pod), path.Dir(s.containerCgroup(t, pod))
	got := s.sh(t, fmt.Sprintf("cat %[1]s/cpu.max %[1]s/memory.max %[2]s/memory.max", budget, own))
	priority := s.read(t, s.idleCgroup(t, pod), "cpu.idle")
	return expect(!strings.Contains(got, "max") && priority == "1", "its limits are %q, and cpu.idle is %s", got, priority)
}

// The agent is away throughout, so that the limits are seen to survive rather than to be repaired.
func survivesRestarts(t *testing.T, s *scene) {
	service := s.onlinePod("service", "300m", "64Mi", idle)
	s.start(t, service)
	pod, limits := s.startLimited(t, "batch")
	restart := s.stopAgent(t, "TERM")
	defer restart()
	must(t, s.hasLimits(t, pod))
	before := limits()

	for i, event := range []string{
		"systemctl restart kubelet",
		"systemctl restart containerd",
		"systemctl daemon-reload",
		"systemctl daemon-reexec",
	} {
		s.sh(t, event)
		// A new pod shows that the node works again, and makes systemd write its siblings' cgroups afresh.
		s.start(t, s.onlinePod(fmt.Sprint("after-", i), "", "", idle))
		if err := same(before, limits()); err != nil {
			t.Fatalf("after %s: %v", event, err)
		}
		s.checkAlive(t, pod, service)
		s.checkNoPhantomRequests(t)
	}
	restart()
	s.waitForComponents(t)
	must(t, s.hasLimits(t, pod))

	// An agent that is running has to find both sockets again.
	s.waitForLending(t, s.mode)
	s.sh(t, "systemctl daemon-reexec; systemctl restart containerd")
	s.start(t, s.onlinePod("last", "", "", idle))
	later, _ := s.startLimited(t, "later")
	s.checkAlive(t, pod, service, later)

	s.refresh(t, pod)
	if pod.Status.Resources == nil {
		t.Error("the kubelet does not read pods' cgroups back, so a phantom request could not show")
	}
}

// stopAgent has the DaemonSet leave the node, until the function that it returns is called.
func (s *scene) stopAgent(t *testing.T, signal string) (restart func()) {
	selectNodes := func(value string) {
		s.kubectl(t, "patch", "-n", sandbox.Namespace, "daemonset/gleaner-agent", "-p",
			`{"spec": {"template": {"spec": {"nodeSelector": {"e2e": `+value+`}}}}}`)
	}
	s.sh(t, "pkill -STOP -x agent")
	selectNodes(`"none"`)
	s.sh(t, "pkill -"+signal+" -x agent; pkill -CONT -x agent || true")
	s.kubectl(t, "wait", "-n", sandbox.Namespace, "--for=delete", "--timeout="+patience.String(), "pod", "-l", "app.kubernetes.io/component=agent")
	return func() { selectNodes("null") }
}

func cleanupAfterACrash(t *testing.T, s *scene) {
	const cleanup = "/tmp/agent cleanup --node-name=" + nodeName + " --state-dir=/var/lib/gleaner"
	s.sh(t, "cp /proc/$(pgrep -x agent)/exe /tmp/agent")

	// The tree to come back to holds a reclaimed pod that no agent has touched.
	restart := s.stopAgent(t, "TERM")
	defer restart()
	s.sh(t, cleanup)
	stray := limited(s.batchPod("stray", "200m", "100Mi", idle), "700m", "150Mi")
	stray.Spec.NodeName = nodeName
	s.start(t, stray, s.onlinePod("ordinary", "", "", idle))
	s.sh(t, "test ! -e "+s.pool())
	before := s.tree(t)

	restart()
	s.waitForComponents(t)
	s.waitForValue(t, s.containerCgroup(t, stray), "cpu.idle", "1")
	s.waitForLending(t, s.mode)
	pooled, _ := s.startLimited(t, "pooled")
	s.stopAgent(t, "KILL")
	s.remove(t, pooled)
	if same(before, s.tree(t)) == nil {
		t.Fatal("the agent left nothing to clean up")
	}

	// The cgroups carry their own originals, so the cleanup must do without the agent's files.
	s.sh(t, "rm /var/lib/gleaner/*")
	t.Log(s.sh(t, cleanup))
	eventually(t, "the tree is as it was", func() error {
		state := s.sh(t, "ls -A /var/lib/gleaner")
		return errors.Join(same(before, s.tree(t)), expect(state == "", "the state folder holds %s", state))
	})

	// systemd writes a unit's properties to its cgroup again after a reload, when a sibling starts.
	s.sh(t, "systemctl daemon-reload")
	sibling := s.onlinePod("sibling", "", "", idle)
	s.start(t, sibling)
	s.remove(t, sibling)
	// runc sets this file without telling systemd, so a reload can clear it with or without Gleaner.
	isOOMGroup := func(line string) bool { return strings.Contains(line, "/memory.oom.group:") }
	before = slices.DeleteFunc(before, isOOMGroup)
	eventually(t, "no limit has come back", func() error { return same(before, slices.DeleteFunc(s.tree(t), isOOMGroup)) })
	s.checkAlive(t, stray)
}

func lendsAfterAReboot(t *testing.T, s *scene) {
	resident := limited(s.batchPod("resident", "200m", "64Mi", idle), "", "100Mi")
	resident.Spec.RestartPolicy = corev1.RestartPolicyAlways
	s.start(t, resident)
	before := containerID(resident)

	s.reboot(t)
	s.since = s.sh(t, "date +%s")
	eventually(t, "the resident runs again", func() error {
		s.refresh(t, resident)
		return expect(containerID(resident) != before && resident.Status.ContainerStatuses[0].State.Running != nil, "its status is %+v", resident.Status)
	})
	// It is outside the pool if it started before the agent did.
	container := s.containerCgroup(t, resident)
	s.waitForValue(t, path.Dir(container), "memory.max", "104857600")
	if !strings.HasPrefix(container, s.pool()+"/") {
		s.waitForValue(t, container, "cpu.idle", "1")
	}
	eventually(t, "the agent has made the pool again", func() error {
		_, err := s.try("grep -qx 1 " + s.pool() + "/cpu.idle")
		return err
	})
	s.waitForComponents(t)
	s.checkAdmits(t, "later")
}
