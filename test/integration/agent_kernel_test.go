package integration

import (
	"fmt"
	"math"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// The kernel refuses writes that a tree of files would take.
func TestAgentOnRealCgroups(t *testing.T) {
	kernel, err := sandbox.NewCgroups()
	if err != nil {
		t.Skipf("cannot create cgroups here: %v", err)
	}
	t.Cleanup(func() { must(t, kernel.Close()) })
	tree, err := cgroup.Open(cgroup.Options{Root: kernel.Root})
	must(t, err)
	c := newCluster(t)
	ns, node := c.namespace(t), c.addNode(t, "worker", "4", "16Gi")
	c.kubelets(t)
	agent := c.agent(t, node.Name, kernel.Root)

	create := func(pod *corev1.Pod) *corev1.Pod {
		pod.Spec.NodeName = node.Name
		c.create(t, pod)
		return pod
	}
	ceiling := func(percent v1alpha1.Percent) {
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.Thresholds.CPUSuppressPercent = &percent })
	}
	expectQuota := func(group string, low, high float64) {
		t.Helper()
		eventually(t, func() error {
			cores, err := kernel.Quota(group)
			if err == nil && (cores < low || cores > high) {
				return fmt.Errorf("%s has a quota of %v cores, want %v to %v", group, cores, low, high)
			}
			return err
		})
	}
	// setQuota is what a runtime does as it starts a container.
	setQuota := func(group string, cores int) {
		t.Helper()
		must(t, kernel.Write(group, map[int]string{1: "cpu.cfs_quota_us", 2: "cpu.max"}[kernel.Version], fmt.Sprint(cores*100_000)))
	}

	t.Run("a container with a limit restarts in a pod that has been cut", func(t *testing.T) {
		pod := sandbox.ReclaimedPod(ns, "limited", "1", "1Gi")
		pod.Spec.Containers[0].Resources.Limits[corev1.ResourceCPU] = sandbox.Resources("4", "")[corev1.ResourceCPU]
		must(t, kernel.AddPod(create(pod)))
		container := sandbox.ContainerGroup(pod, "main")
		limited := map[int]string{1: container, 2: sandbox.PodGroup(pod)}[kernel.Version]
		ceiling(50)
		expectQuota(limited, 1.8, 2)

		must(t, kernel.Remove(container))
		must(t, kernel.Add(container, 0))
		setQuota(container, 4)
		expectQuota(limited, 1.8, 2)
		must(t, kernel.Weigh("/kubepods/besteffort", 0)) // as a starting kubelet does
		must(t, kernel.Weigh(sandbox.PodGroup(pod), 0))
		c.remove(t, pod)
		must(t, kernel.Remove(sandbox.PodGroup(pod)))
	})

	t.Run("the pool's quota moves past its containers' in both directions", func(t *testing.T) {
		agent.Stop()
		pod := create(sandbox.ReclaimedPod(ns, "pooled", "1", "1Gi"))
		pool, place := string(tree.Pool()), string(tree.PooledPod(pod.UID))
		container := path.Join(place, "id")
		for _, group := range []string{pool, place, container} {
			must(t, kernel.Add(group, 0))
		}
		setQuota(container, 3)
		must(t, agent.Start(t.Context()))

		ceiling(25)
		expectQuota(pool, 0.9, 1)
		ceiling(100)
		expectQuota(pool, 3.6, 4)
		expectQuota(container, 3, 3)

		process := c.NewProcess("sleeper", "sleep", "600")
		must(t, process.Start(t.Context()))
		must(t, kernel.Enter(container, process.PID()))
		must(t, tree.Kill(tree.PooledPod(pod.UID)))
		eventually(t, func() error {
			if process.Running() {
				return fmt.Errorf("process %d has survived", process.PID())
			}
			return nil
		})

		c.remove(t, pod)
		must(t, kernel.Remove(container))
		eventually(t, func() error {
			if tree.Exists(tree.Pool()) {
				return fmt.Errorf("%s is still there", pool)
			}
			return nil
		})
	})

	t.Run("a pod's quota moves past one that its container was started with", func(t *testing.T) {
		agent.Stop()
		pod := sandbox.ReclaimedPod(ns, "in-place", "1", "1Gi")
		pod.Annotations = map[string]string{v1alpha1.AnnotationOriginalResources: `{"main":{"limits":{"cpu":"3"}}}`}
		must(t, kernel.AddPod(create(pod)))
		container := sandbox.ContainerGroup(pod, "main")
		setQuota(container, 3)
		must(t, agent.Start(t.Context()))

		ceiling(25)
		expectQuota(sandbox.PodGroup(pod), 0.9, 1)
		ceiling(100)
		expectQuota(sandbox.PodGroup(pod), 3, 3)
		expectQuota(container, 3, 3)
		c.remove(t, pod)
		must(t, kernel.Remove(sandbox.PodGroup(pod)))
	})

	t.Run("a period changes between a parent's quota and a child's", func(t *testing.T) {
		const parent, group, child = "/nested", "/nested/group", "/nested/group/child"
		for _, group := range []string{parent, group, child} {
			must(t, kernel.Add(group, 0))
			setQuota(group, 2)
		}
		writer := cgroup.NewWriter(tree, t.TempDir(), "")
		periodFile := map[int]string{1: "cpu.cfs_period_us", 2: "cpu.max"}[kernel.Version]
		for _, step := range []struct {
			quota, microseconds int64
			period              string
		}{{2000, 500_000, "500000"}, {0, 0, "100000"}} {
			must(t, writer.Set(group, cgroup.CPUPeriod, step.microseconds))
			must(t, writer.Set(group, cgroup.CPUQuota, step.quota))
			expectQuota(group, 2, 2)
			if got, err := kernel.Read(group, periodFile); !strings.HasSuffix(got, step.period) {
				t.Errorf("%s is %s, want a period of %s (%v)", periodFile, got, step.period, err)
			}
		}
	})

	t.Run("cleanup clears cpu.idle and gives the weight back", func(t *testing.T) {
		pod := create(sandbox.ReclaimedPod(ns, "idle", "1", "1Gi"))
		agent.Stop()
		must(t, kernel.AddPod(pod))
		container, weight := sandbox.ContainerGroup(pod, "main"), map[int]string{1: "cpu.shares", 2: "cpu.weight"}[kernel.Version]
		must(t, kernel.Write(container, weight, "77"))
		must(t, agent.Start(t.Context()))
		eventually(t, func() error {
			got, err := kernel.Read(container, weight)
			if got == "77" {
				return fmt.Errorf("%s is not idle yet", container)
			}
			return err
		})
		agent.Kill()
		cleanup := c.NewProcess("cleanup", agent.Binary, append([]string{"cleanup"}, agent.Args...)...)
		cleanup.NoWait = true
		must(t, cleanup.Start(t.Context()))
		must(t, cleanup.Wait(t.Context()))
		expectQuota(sandbox.PodGroup(pod), math.Inf(1), math.Inf(1))
		if got, err := kernel.Read(container, weight); got != "77" {
			t.Errorf("the weight is %s (%v)", got, err)
		}
	})
}
