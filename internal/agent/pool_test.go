package agent

import (
	"context"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/agent/isolate"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// addPool adds the pool with the files that only a kernel would give it, and says that the runtime has connected.
func (h *harness) addPool() string {
	h.plugin.Connected.Store(true)
	return h.files.Add(h.files.Child(h.files.Kubepods, "reclaimed"))
}

// addSandbox binds a pod, and returns the kubelet's cgroup for it and its place in the pool.
func (h *harness) addSandbox(pool string, pod *corev1.Pod) (own, pooled string) {
	h.cluster.SetPod(pod, true)
	return h.files.AddPod("besteffort", string(pod.UID)), h.files.Add(h.files.Child(pool, "lentpod"+string(pod.UID)))
}

// createContainer asks as the runtime does, and ticks once the question has reached the loop.
func (h *harness) createContainer(pod *corev1.Pod, runtimeHandler string) *api.ContainerAdjustment {
	own := h.files.Child(h.files.Child(h.files.Kubepods, "besteffort"), "pod"+string(pod.UID))
	cgroupPath := own + "/id"
	if strings.HasSuffix(own, ".slice") {
		cgroupPath = path.Base(own) + ":cri-containerd:id"
	}
	var adjustment *api.ContainerAdjustment
	ctx, giveUp := context.WithCancel(h.t.Context())
	defer giveUp()
	done := make(chan error)
	go func() {
		var err error
		adjustment, _, err = h.plugin.CreateContainer(ctx,
			&api.PodSandbox{Uid: string(pod.UID), Labels: pod.Labels, RuntimeHandler: runtimeHandler},
			&api.Container{Name: "main", Linux: &api.LinuxContainer{CgroupsPath: cgroupPath}})
		done <- err
	}()
	for {
		select {
		case err := <-done:
			if err != nil {
				h.t.Fatalf("an error would fail the container: %v", err)
			}
			return adjustment
		case <-time.After(time.Millisecond):
			if questions(h.plugin) > 0 {
				if h.pass(3 * tickEvery); questions(h.plugin) > 0 {
					giveUp()
				}
			}
		}
	}
}

func questions(p *isolate.Plugin) (waiting int) {
	p.Answer(func(*isolate.Request) (*isolate.Placement, bool) {
		waiting++
		return nil, false
	})
	return waiting
}

func TestAContainerStartsInThePoolWithItsLimits(t *testing.T) {
	forEachLayout(t, func(t *testing.T, h *harness) {
		pod, pool := batch("job", 1500, 4*gi), h.addPool()
		pod.Annotations[v1alpha1.AnnotationOriginalResources] = `{"main":{"limits":{"cpu":"2","memory":"4Gi"}}}`
		own, pooled := h.addSandbox(pool, pod)
		h.files.Write(own, "pids.max", "1024")
		web := h.runPod("burstable", service("web", 1000))
		h.load[web] = 600

		linux := h.createContainer(pod, "").GetLinux()
		wantPath := pooled + "/id"
		if strings.HasSuffix(pooled, ".slice") {
			wantPath = path.Base(pooled) + ":cri-containerd:id"
		}
		cpu, memory := linux.GetResources().GetCpu(), linux.GetResources().GetMemory()
		// A weight on the container would come back as a request in the pod's status.
		if linux.GetCgroupsPath() != wantPath || cpu.GetQuota().GetValue() != 200_000 || memory.GetLimit().GetValue() != 4*gi || cpu.GetShares() != nil {
			t.Fatalf("got %v, want the path %s", linux, wantPath)
		}

		h.load[h.files.Add(h.files.ContainerGroup(pooled, "id"))] = 2000
		h.pass(2 * time.Second)
		h.expectQuota(pool, 3000)
		h.expectFile(pool, "cpu.idle", 1)
		h.expectFile(pooled, "pids.max", 1024)
		h.expectQuota(own, -1)
		if h.files.Version == 2 {
			h.expectFile(pooled, "cpu.weight", 150)
			h.expectFile(pooled, "memory.max", 4*gi)
		}
		if mode := h.mail.Status.IsolationMode; mode != v1alpha1.IsolationPool {
			t.Errorf("the mode is %s", mode)
		}
	})
}

func TestOnlyAReclaimedPodsContainerIsAdjusted(t *testing.T) {
	labelled := service("job", 100)
	labelled.Labels[v1alpha1.LabelReclaimed] = "true"
	for name, c := range map[string]struct {
		pod     *corev1.Pod
		unknown bool
	}{
		"an online pod":                    {pod: service("web", 100)},
		"an online pod that has the label": {pod: labelled},
		"a pod that the agent never sees":  {pod: batch("job", 100, gi), unknown: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			if pool := h.addPool(); !c.unknown {
				h.addSandbox(pool, c.pod)
			}
			if adjustment := h.createContainer(c.pod, ""); adjustment != nil {
				t.Errorf("got %v", adjustment)
			}
		})
	}
}

func limitedBatch() *corev1.Pod {
	pod := batch("job", 1500, 4*gi)
	pod.Annotations[v1alpha1.AnnotationOriginalResources] = `{"main":{"limits":{"cpu":"2","memory":"4Gi"}}}`
	return pod
}

func TestAContainerOutsideThePoolStartsWithItsLimits(t *testing.T) {
	for name, c := range map[string]struct {
		mode, handler string
		noPool        bool
	}{
		"under InPlace":               {mode: "InPlace"},
		"with a sandboxed runtime":    {mode: "Auto", handler: "runsc"},
		"while the pool is not ready": {mode: "Auto", noPool: true},
	} {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Systemd()), limitedBatch()
			h.setPolicy("settings: {isolationMode: " + c.mode + "}")
			if h.plugin.Connected.Store(true); c.noPool {
				h.runPod("besteffort", pod)
			} else {
				h.addSandbox(h.addPool(), pod)
			}
			linux := h.createContainer(pod, c.handler).GetLinux()
			cpu, memory := linux.GetResources().GetCpu(), linux.GetResources().GetMemory()
			if linux.GetCgroupsPath() != "" || cpu.GetQuota().GetValue() != 200_000 || memory.GetLimit().GetValue() != 4*gi {
				t.Errorf("got %v", linux)
			}
		})
	}
}

// The kernel refuses a container a larger quota than its pod has, and a pod a smaller one than its containers have.
func TestUnderV1APodMakesRoomForAContainersQuota(t *testing.T) {
	h, pod := newHarness(t, cgrouptest.Cgroupfs(1)), limitedBatch()
	h.setPolicy("settings: {isolationMode: InPlace}")
	h.plugin.Connected.Store(true)
	web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", pod)
	h.load[web] = 3000
	h.pass(time.Second)
	h.expectQuota(job, 600)

	h.createContainer(pod, "")
	h.expectQuota(job, 2000)
	container := h.files.Add(h.files.ContainerGroup(job, "id"))
	h.files.Write(container, "cpu.cfs_quota_us", "200000")
	h.pass(16 * time.Second)
	h.expectQuota(job, 600)
	h.expectQuota(container, 600)

	h.load[web] = 0
	h.pass(10 * time.Second)
	h.expectQuota(container, 2000)
}

func TestAHungLoopDoesNotHoldAContainerBack(t *testing.T) {
	p, sandbox := isolate.NewPlugin(), &api.PodSandbox{Labels: map[string]string{v1alpha1.LabelReclaimed: "true"}}
	if adjustment, _, err := p.CreateContainer(t.Context(), sandbox, &api.Container{}); adjustment != nil || err != nil || questions(p) > 0 {
		t.Errorf("got %v, %v, with %d still waiting", adjustment, err, questions(p))
	}
}

func TestANodeWithBothKindsSharesOneBudget(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	_, pooled := h.addSandbox(pool, batch("pooled", 2000, gi))
	h.files.Add(h.files.ContainerGroup(pooled, "id"))
	stray := h.runPod("besteffort", batch("stray", 1000, gi))
	h.load[pooled], h.load[stray] = 2400, 1200
	h.pass(2 * time.Second)
	h.expectQuota(pool, 2400)
	h.expectQuota(stray, 1200)

	// Without NRI the pool's pods are still looked after.
	h.plugin.Connected.Store(false)
	h.load[h.runPod("burstable", service("web", 1000))] = 3000
	h.pass(tickEvery)
	h.expectQuota(pool, 400)
	h.expectQuota(stray, 200)
	if mode := h.mail.Status.IsolationMode; mode != v1alpha1.IsolationInPlace {
		t.Errorf("the mode is %s", mode)
	}

	if err := Cleanup(h.options); err == nil || !strings.Contains(err.Error(), "0a1b-2c3d-pooled") {
		t.Errorf("cleanup of a pool in use gave %v", err)
	}
	h.expectQuota(stray, -1)
	h.expectQuota(pool, 400)
	h.expectFile(pool, "cpu.idle", 1)
}

func TestAPodThatRunsInsideItsSandboxIsLimitedInPlace(t *testing.T) {
	for name, c := range map[string]struct {
		sandbox      cgrouptest.Memory
		pooledCgroup bool
		quota        int64 // the budget of 3600, less what the pool keeps
	}{
		"gVisor as the default runtime":           {sandbox: cgrouptest.Memory{Anonymous: 30 << 20}, quota: 3590},
		"the same, with an empty one in the pool": {sandbox: cgrouptest.Memory{Anonymous: 30 << 20}, pooledCgroup: true, quota: 3550},
		"but not a plain sandbox, with its cache": {sandbox: cgrouptest.Memory{Anonymous: 1 << 20, Active: gi}, pooledCgroup: true, quota: -1},
	} {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Cgroupfs(2)), batch("job", 1000, 2*gi)
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: "containerd://c0ffee", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			own, pooled := h.addSandbox(h.addPool(), pod)
			if c.pooledCgroup {
				h.files.Add(h.files.ContainerGroup(pooled, "c0ffee"))
			}
			if h.files.SetMemory(h.files.ContainerGroup(own, "sandbox"), c.sandbox); c.quota > 0 {
				h.load[own] = 4000
			}
			h.pass(5 * time.Second)
			h.expectQuota(own, c.quota)
		})
	}
}

func TestThePoolsMemoryLimitNeverCutsIntoWhatItHolds(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	_, pooled := h.addSandbox(pool, batch("job", 1000, 8*gi))
	h.files.SetMemory(h.files.Add(h.files.ContainerGroup(pooled, "id")), cgrouptest.Memory{Anonymous: gi, Inactive: 5 * gi})
	h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 12 * gi})
	h.pass(time.Second)
	h.expectFile(pool, "memory.max", 6*gi)
}

func TestRequiringThePoolWithoutNRILendsNothingAndStillSuppresses(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	h.setPolicy("settings: {enableReclaim: true, isolationMode: Pool}")
	job := h.runPod("besteffort", batch("job", 1000, gi))
	h.pass(6 * time.Second)
	h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonNotEnforcing)
	h.expectQuota(job, 3600)
}

func TestTheModeFollowsTheRuntimeAndTheStatusSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		runtime, wanted string
		noNRI           bool
		beside          *corev1.Pod
		reason          string
	}{
		"containerd":                    {runtime: "containerd://2.1.4", wanted: "Auto"},
		"containerd, no NRI":            {runtime: "containerd://1.7.24", wanted: "Auto", noNRI: true, reason: v1alpha1.ReasonNoNRI},
		"InPlace asked for":             {runtime: "containerd://2.1.4", wanted: "InPlace", reason: v1alpha1.ReasonConfigured},
		"CRI-O":                         {runtime: "cri-o://1.34.1", wanted: "Auto", reason: v1alpha1.ReasonRuntimeIsCRIO},
		"CRI-O, no NRI":                 {runtime: "cri-o://1.34.1", wanted: "Auto", noNRI: true, reason: v1alpha1.ReasonRuntimeIsCRIO},
		"CRI-O, Pool asked for":         {runtime: "cri-o://1.34.1", wanted: "Pool"},
		"Tetragon":                      {runtime: "containerd://2.1.4", wanted: "Auto", beside: tetragon(true), reason: v1alpha1.ReasonTetragon},
		"Tetragon, Pool asked for":      {runtime: "containerd://2.1.4", wanted: "Pool", beside: tetragon(true)},
		"a tenant's pod with its label": {runtime: "containerd://2.1.4", wanted: "Auto", beside: tetragon(false)},
	} {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Systemd()), batch("job", 1000, gi)
			if c.beside != nil {
				h.runPod("burstable", c.beside)
			}
			size := reclaimed.Resources{CPU: 4000, Memory: 16 * gi}.List()
			h.cluster.SetNode(&corev1.Node{Status: corev1.NodeStatus{
				Capacity: size, Allocatable: size, NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: c.runtime},
			}}, true)
			h.setPolicy("settings: {enableReclaim: true, isolationMode: " + c.wanted + "}")
			h.addSandbox(h.addPool(), pod)
			h.plugin.Connected.Store(!c.noNRI)
			h.pass(2 * time.Second)
			if s := h.mail.Status; s.IsolationReason != c.reason || (s.IsolationMode == v1alpha1.IsolationPool) != (c.reason == "") {
				t.Errorf("the mode is %s, for the reason %q", s.IsolationMode, s.IsolationReason)
			}
			h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)

			// The checkpoint alone must lead to the same.
			h.restart()
			h.plugin.Connected.Store(!c.noNRI)
			h.pass(time.Second)
			if adjustment := h.createContainer(pod, ""); (adjustment.GetLinux().GetCgroupsPath() != "") != (c.reason == "") ||
				adjustment.GetLinux().GetResources().GetMemory().GetLimit().GetValue() != 2*gi {
				t.Errorf("got %v", adjustment)
			}
		})
	}
}

func tetragon(hostNetwork bool) *corev1.Pod {
	pod := service("tetragon", 100)
	pod.Labels["app.kubernetes.io/name"], pod.Spec.HostNetwork = "tetragon", hostNetwork
	return pod
}
