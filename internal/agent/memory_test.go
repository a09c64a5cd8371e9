package agent

import (
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestCacheNeverCausesAnEvictionAndTmpfsDoes(t *testing.T) {
	for name, c := range map[string]struct {
		online, job cgrouptest.Memory
		used        int64
		evicted     bool
	}{
		"online inactive cache":   {online: cgrouptest.Memory{Anonymous: 3 * gi, Inactive: 11 * gi}, job: cgrouptest.Memory{Anonymous: gi}, used: 4 * gi},
		"a reclaimed pod's cache": {online: cgrouptest.Memory{Anonymous: 3 * gi}, job: cgrouptest.Memory{Anonymous: gi, Active: 11 * gi}, used: 15 * gi},
		"tmpfs":                   {online: cgrouptest.Memory{Anonymous: 13 * gi}, job: cgrouptest.Memory{Anonymous: gi}, used: 14 * gi, evicted: true},
	} {
		t.Run(name, func(t *testing.T) {
			forEachLayout(t, func(t *testing.T, h *harness) {
				h.setPolicy("settings: {enableReclaim: true, thresholds: {memoryEvictPercent: 80}}")
				h.files.SetMemory(h.runPod("burstable", service("web", 1000)), c.online)
				h.files.SetMemory(h.runPod("besteffort", batch("job", 1000, 8*gi)), c.job)
				h.pass(2 * time.Second)
				h.writer.Background.Wait()
				if memory := h.decision.Outlook.Memory; memory.OnlineUse+memory.ReclaimedUse != c.used || (len(h.mail.Evictions) > 0) != c.evicted {
					t.Errorf("%+v, with the evictions %+v", memory, h.mail.Evictions)
				}
			})
		})
	}
}

func TestReclaimsOnlyReclaimedPodsCache(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", batch("job", 1000, 8*gi))
	h.setPolicy("settings: {thresholds: {memoryEvictPercent: 80}}")
	h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 5 * gi, Active: 4 * gi})
	h.files.SetMemory(job, cgrouptest.Memory{Active: 4 * gi, Inactive: 2 * gi})
	h.pass(2 * tickEvery)
	h.writer.Background.Wait()
	h.expectFile(job, "memory.reclaim", 3*gi)
	if got := h.files.Read(web, "memory.reclaim"); got != "" {
		t.Errorf("reclaimed %s from the service", got)
	}
}

func TestKillsWithoutTheAPIServerEvenAfterARestart(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	web, ordinary := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", service("ordinary", 0))
	large, small := h.runPod("besteffort", batch("large", 1000, 3*gi)), h.runPod("besteffort", batch("small", 1000, gi))
	h.files.SetMemory(large, cgrouptest.Memory{Anonymous: 4 * gi})
	h.files.SetMemory(small, cgrouptest.Memory{Anonymous: gi})
	h.pass(2 * time.Second)
	h.restart()
	h.pass(time.Second)

	h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 11*gi - gi/4})
	h.pass(tickEvery)
	for group, want := range map[string]string{large: "1", small: "", web: "", ordinary: ""} {
		if got := h.files.Read(group, "cgroup.kill"); got != want {
			t.Errorf("%s/cgroup.kill is %q, want %q", group, got, want)
		}
	}
	if events := h.mail.Events; len(events) != 1 || events[0].Reason != v1alpha1.EventKilledForMemory || len(h.mail.Evictions) != 1 {
		t.Errorf("got the events %+v and the evictions %+v", events, h.mail.Evictions)
	}
}

func TestInactiveCacheAloneIsLeftBe(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job := h.runPod("besteffort", batch("job", 1000, 8*gi))
	h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 14 * gi})
	h.files.SetMemory(job, cgrouptest.Memory{Inactive: gi})
	h.pass(2 * time.Second)
	h.writer.Background.Wait()
	if got := h.files.Read(job, "memory.reclaim"); got != "" {
		t.Errorf("reclaimed %s, which lowers no working set", got)
	}
}

func TestTheCacheOfPodsThatHaveGoneIsNotOnline(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	_, pooled := h.addSandbox(pool, batch("job", 1000, 4*gi))
	h.files.SetMemory(h.files.Add(h.files.ContainerGroup(pooled, "id")), cgrouptest.Memory{Anonymous: 3 * gi})
	h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 4 * gi})
	h.files.SetMemory(pool, cgrouptest.Memory{Active: 8 * gi})
	h.pass(time.Second)
	h.writer.Background.Wait()
	if online := h.decision.Outlook.Memory.OnlineUse; online != 4*gi || len(h.mail.Evictions) > 0 || h.files.Read(pool, "memory.reclaim") == "" {
		t.Errorf("online use is %d, with the evictions %v and %q reclaimed", online, h.mail.Evictions, h.files.Read(pool, "memory.reclaim"))
	}
}

func TestAMemoryLimitIsTheUsersOrWhatTheNodeLends(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	lent := func(name, recorded string) string {
		pod := testPod(name, nil)
		pod.Labels[v1alpha1.LabelReclaimed], pod.Annotations[v1alpha1.AnnotationOriginalResources] = "true", recorded
		reclaimed.WriteLent(pod, reclaimed.Resources{CPU: 1000, Memory: gi})
		return h.runPod("besteffort", pod)
	}
	stated, bare := lent("stated", `{"main":{"limits":{"memory":"8Gi"}}}`), lent("bare", `{"main":{}}`)
	web := h.runPod("burstable", service("web", 1000))
	h.files.SetMemory(bare, cgrouptest.Memory{Anonymous: 3 * gi})
	for _, online := range []int64{2 * gi, 9 * gi} {
		h.files.SetMemory(web, cgrouptest.Memory{Anonymous: online})
		h.pass(3 * time.Second)
		h.writer.Background.Wait()
		h.expectFile(stated, "memory.max", 8*gi)
		if limit, _ := strconv.ParseInt(h.files.MemoryLimit(bare), 10, 64); limit <= 15*gi-online || limit >= 16*gi-online {
			t.Errorf("beside %d online, a pod with no limit has %d", online, limit)
		}
	}
	h.pass(time.Minute + 10*time.Second)
	if status := h.mail.Status; len(h.mail.Evictions) > 0 || len(status.Overuse) != 1 || status.Overuse[0].Memory.Value() != gi || status.Services.Pods != 1 {
		t.Errorf("the evictions are %v, and the report %+v", h.mail.Evictions, status)
	}
}

func TestALowerRatioWaitsForAPodToShrink(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	job := h.runPod("besteffort", batch("job", 1000, 2*gi))
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 3 * gi})
	h.pass(time.Second)
	h.setPolicy(`settings: {memoryHeadroom: {maxLimitRatio: "1"}}`)
	h.pass(time.Second)
	h.expectFile(job, "memory.max", 4*gi)
	if len(h.mail.Evictions) > 0 {
		t.Fatalf("evicted %v", h.mail.Evictions)
	}
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: gi})
	h.pass(time.Second)
	h.expectFile(job, "memory.max", 2*gi)
}

func TestAPodFoundAboveItsLimitIsEvictedAndGrowsNoFurther(t *testing.T) {
	for name, recorded := range map[string]string{"its own": `{"main":{"limits":{"memory":"1Gi"}}}`, "the policy's": "{}"} {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Systemd()), batch("job", 1000, gi/2)
			h.setPolicy(`settings: {memoryHeadroom: {maxLimitRatio: "2"}}`)
			pod.Annotations[v1alpha1.AnnotationOriginalResources] = recorded
			job, cached := h.runPod("besteffort", pod), h.runPod("besteffort", batch("cached", 1000, gi/2))
			h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 10 * gi})
			h.files.SetMemory(cached, cgrouptest.Memory{Active: gi, Inactive: 2 * gi})
			h.pass(time.Second)
			if e := h.mail.Evictions; len(e) != 1 || e[0].Message != "this pod holds 10240Mi, and its memory limit is 1024Mi: it grew past its own limit" {
				t.Fatalf("the evictions are %+v", e)
			}
			h.writer.Background.Wait()
			h.expectFile(cached, "memory.max", gi)

			h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 11 * gi})
			h.restart()
			h.pass(time.Second)
			if h.expectFile(job, "memory.max", 11*gi); len(h.mail.Evictions) != 1 {
				t.Errorf("after a restart the evictions are %+v", h.mail.Evictions)
			}
		})
	}
}

func TestAContainerOutsideItsPodsCgroupStopsLendingAndIsStillEvicted(t *testing.T) {
	for name, c := range map[string]struct {
		arrange    func(h *harness, pod string) (holder string)
		unconfined bool
	}{
		"found elsewhere": {unconfined: true, arrange: func(h *harness, _ string) string {
			return h.files.Add("/system.slice/kubepods-besteffort-pod0a1b.slice:cri-containerd:c0ffee")
		}},
		"in the runtime's own cgroup": {unconfined: true, arrange: func(h *harness, pod string) string {
			h.files.Remove(h.files.ContainerGroup(pod, "sandbox"))
			return h.files.Add("/system.slice/containerd.service")
		}},
		"but a sandboxed runtime's is inside": {arrange: func(h *harness, pod string) string { return h.files.ContainerGroup(pod, "sandbox") }},
	} {
		t.Run(name, func(t *testing.T) {
			h, pod := newHarness(t, cgrouptest.Cgroupfs(2)), batch("job", 1000, 4*gi)
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: "containerd://c0ffee", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			h.cluster.SetPod(pod, true)
			h.files.SetMemory(c.arrange(h, h.files.AddPod("besteffort", string(pod.UID))), cgrouptest.Memory{Anonymous: 4 * gi})
			h.pass(8 * time.Second)
			if !c.unconfined {
				h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonLending)
			} else if got := h.expectCondition(v1alpha1.ConditionLending, v1alpha1.ReasonNotEnforcing); !strings.Contains(got.Message, "test/job outside") {
				t.Errorf("the message is %q", got.Message)
			}
			if len(h.mail.Evictions) > 0 {
				t.Fatalf("with memory to spare it evicted %v", h.mail.Evictions)
			}
			h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Anonymous: 11 * gi})
			if h.pass(time.Second); len(h.mail.Evictions) != 1 {
				t.Errorf("the evictions are %v", h.mail.Evictions)
			}
		})
	}
}

func TestWhatIsSwappedOutIsNotLent(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	web, job := h.runPod("burstable", service("web", 1000)), h.runPod("besteffort", batch("job", 1000, 8*gi))
	h.files.Swapped = 4 * gi
	h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 6 * gi})
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 4 * gi})
	if h.pass(2 * time.Second); h.decision.Outlook.Memory.OnlineUse != 10*gi || len(h.mail.Evictions) > 0 {
		t.Fatalf("%+v, with the evictions %+v", h.decision.Outlook.Memory, h.mail.Evictions)
	}
	// The job grows, and the kernel makes room at the service's cost.
	h.files.Swapped = 4*gi + gi/2
	h.files.SetMemory(web, cgrouptest.Memory{Anonymous: 6*gi - gi/2})
	h.files.SetMemory(job, cgrouptest.Memory{Anonymous: 4*gi + gi/2})
	if h.pass(time.Second); len(h.mail.Evictions) != 1 {
		t.Errorf("the evictions are %+v", h.mail.Evictions)
	}
}

func TestCacheThatMemoryQoSGuaranteesCountsAsUsed(t *testing.T) {
	for name, c := range map[string]struct{ least, used int64 }{
		"no guarantee":           {0, 2 * gi},
		"below the working set":  {gi, 2 * gi},
		"some of the cache":      {5 * gi, 5 * gi},
		"more than the pod uses": {12 * gi, 8 * gi},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Systemd())
			database := h.runPod("", service("database", 1000))
			h.files.SetMemory(database, cgrouptest.Memory{Anonymous: 2 * gi, Inactive: 6 * gi})
			h.files.SetMemory(h.runPod("burstable", service("web", 1000)), cgrouptest.Memory{Inactive: 4 * gi})
			for _, group := range []string{h.files.Kubepods, database} {
				h.files.Write(group, "memory.min", strconv.FormatInt(c.least, 10))
			}
			h.pass(2 * time.Second)
			if used, cache := h.decision.Outlook.Memory.OnlineUse, h.snapshot.Sample.OnlineCache; used != c.used || cache != 12*gi-c.used {
				t.Errorf("online use is %d, want %d, beside %d of cache", used, c.used, cache)
			}
		})
	}
}
