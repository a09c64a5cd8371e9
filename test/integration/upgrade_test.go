package integration

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// upgradeCeiling is the cores that reclaimed pods may use together: half of the node, by the chart's values.
const upgradeCeiling = 16

// upgrade is one node, and what has been made on it so far.
type upgrade struct {
	cluster

	ns                           string
	node                         *corev1.Node
	kernel                       *sandbox.Cgroups // has the CPU
	files                        *cgrouptest.Node // has the memory
	scheduler, controller, agent *sandbox.Process

	steps    int
	limited  []*corev1.Pod // one reclaimed pod from each step
	service  *corev1.Pod   // runs during an agent's first step
	departed []*corev1.Pod // the earlier ones, which only the history still knows
	boosted  *corev1.Pod   // the last step's
	undo     []string      // the last step's records
	watchers sync.WaitGroup
	over     atomic.Bool // ends the watchers
	removed  sync.Map    // by UID, the pods that are no longer watched
}

func TestUpgrade(t *testing.T) {
	release := os.Getenv("GLEANER_RELEASE")
	if release == "" {
		t.Skip("`make test-upgrade` runs this, with Helm and the last release")
	}
	old, today := filepath.Join(release, "bin"), sandbox.Path("bin", "sandbox")
	_, err := sandbox.Build(t.Context(), sandbox.SchedulerPackage)
	must(t, err)
	kernel, err := sandbox.NewCgroups()
	must(t, err)
	t.Cleanup(func() { must(t, kernel.Close()) })
	if kernel.Version != 1 {
		t.Fatal("this needs cgroup v1, where plain files can stand in for the memory hierarchy")
	}
	files := cgrouptest.New(t, cgrouptest.Cgroupfs(1))
	must(t, os.Symlink(filepath.Join(files.Root, "memory"), filepath.Join(kernel.Root, "memory")))
	u := &upgrade{cluster: newClusterWith(t, sandbox.Options{Bare: true}), kernel: kernel, files: files}
	t.Cleanup(u.watchers.Wait)
	u.ns, u.node = u.namespace(t), u.addNode(t, "worker", "32", "64Gi")
	u.kubelets(t)
	const values = "--set=policy.spec.settings.dryRun=false,policy.spec.settings.thresholds.cpuSuppressPercent=50"

	u.helm(t, "install", "gleaner", filepath.Join(release, "manifests", "chart"), "--create-namespace")
	u.helm(t, "upgrade", "gleaner", filepath.Join(release, "manifests", "chart"), values)
	u.controller, err = u.NewController(t.Context(), "--leader-elect")
	must(t, err)
	u.agent, err = u.NewAgent(t.Context(), u.node.Name, kernel.Root, "--proc-root="+files.Proc)
	must(t, err)
	u.runControlPlane(t, old)
	u.runAgent(t, old)
	u.check(t, "the release")
	stored := u.gated(t, "stored")

	u.helm(t, "upgrade", "gleaner", sandbox.Path("manifests", "chart"), values)
	u.check(t, "today's chart, with the release's components")
	u.runController(t, today)
	u.check(t, "today's controller, beside the release's scheduler")
	u.runScheduler(t, today)
	u.lend(t, stored)
	waiting := u.expectWaitingForAgent(t)
	u.runAgent(t, today)
	u.expectLimited(t, waiting)
	u.check(t, "today's agent, on the release's files")

	u.prepareToGoBack(t)
	u.helm(t, "rollback", "gleaner")
	u.runControlPlane(t, old)
	u.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Admission = v1alpha1.AdmissionConvert })
	u.check(t, "the release's scheduler and controller, beside today's agent")
	u.runAgent(t, old)
	u.check(t, "the release's agent, on today's files")

	u.expectSwitchesToLast(t, values)

	u.stopAgent(t)
	u.expectCleanup(t)
}

// expectWaitingForAgent returns a pod of today's form, which the release's agent would not limit.
func (u *upgrade) expectWaitingForAgent(t *testing.T) *corev1.Pod {
	t.Helper()
	u.admitsEventually(t, optedInPod(u.ns, "probe", "1", "1Gi"), func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") })
	pod := u.gated(t, "waiting")
	u.update(t, pod, func() { pod.Spec.SchedulingGates = nil })
	eventually(t, func() error { return cliResult{stdout: u.waitUnschedulable(t, pod)}.lacks("too old for this pod") })
	return pod
}

// prepareToGoBack does what the manual asks before a rollback.
func (u *upgrade) prepareToGoBack(t *testing.T) {
	t.Helper()
	u.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Admission = v1alpha1.AdmissionPassthrough })
	u.admitsEventually(t, optedInPod(u.ns, "probe", "1", "1Gi"), leftOnline(corev1.DefaultSchedulerName))
	u.limited = slices.DeleteFunc(u.limited, func(pod *corev1.Pod) bool {
		if reclaimed.ByName(pod) {
			return false
		}
		u.removed.Store(pod.UID, true)
		u.remove(t, pod)
		must(t, u.kernel.Remove(sandbox.PodGroup(pod)))
		u.files.Remove(sandbox.PodGroup(pod))
		u.undo = slices.DeleteFunc(u.undo, func(record string) bool { return strings.Contains(record, string(pod.UID)) })
		return true
	})
}

// expectSwitchesToLast throws today's switches beside the release's agent, and then upgrades the chart and rolls it back.
func (u *upgrade) expectSwitchesToLast(t *testing.T, values string) {
	t.Helper()
	// The annotation is all that a drain sets.
	u.update(t, u.node, func() { metav1.SetMetaDataAnnotation(&u.node.ObjectMeta, v1alpha1.AnnotationDraining, "true") })
	eventually(t, func() error { return u.gleaner(t, "top").lacks(v1alpha1.ReasonDraining) })
	u.gleaner(t, "pause").says(t, 0)
	u.helm(t, "upgrade", "gleaner", sandbox.Path("manifests", "chart"), values)
	u.requirePaused(t, "cluster")
	u.helm(t, "rollback", "gleaner")
	u.requirePaused(t, "cluster")
	u.requireDrained(t, u.node.Name)
}

func (u *upgrade) helm(t *testing.T, args ...string) {
	t.Helper()
	command := slices.Concat(strings.Fields(os.Getenv("GLEANER_HELM")), args, []string{"--namespace=" + sandbox.Namespace, "--kubeconfig=" + u.Kubeconfig})
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = sandbox.Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("helm %s: %v: %s", args[0], err, output)
	}
}

// runControlPlane replaces the controller and the scheduler with those in a folder.
func (u *upgrade) runControlPlane(t *testing.T, binaries string) {
	t.Helper()
	u.runController(t, binaries)
	u.runScheduler(t, binaries)
}

func (u *upgrade) runController(t *testing.T, binaries string) {
	t.Helper()
	u.controller.Stop()
	u.controller.Binary = filepath.Join(binaries, "controller")
	must(t, u.controller.Start(t.Context()))
	must(t, u.WaitForWebhook(t.Context()))
}

// runScheduler gives it the installed chart's configuration.
func (u *upgrade) runScheduler(t *testing.T, binaries string) {
	t.Helper()
	if u.scheduler != nil {
		u.scheduler.Stop()
	}
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-scheduler"}}
	u.get(t, config)
	u.scheduler = u.schedulerWith(t, sandbox.SchedulerOptions{
		Binary: filepath.Join(binaries, "scheduler"), Config: []byte(config.Data["config.yaml"]), Args: []string{"--leader-elect=true"},
	})
}

func (u *upgrade) runAgent(t *testing.T, binaries string) {
	t.Helper()
	if u.agent.Running() {
		u.stopAgent(t)
	}
	// An agent's first report waits until it has measured the pods that it found, which puts them in the history.
	u.service = sandbox.Pod(u.ns, fmt.Sprint("service-", u.steps), "100m", "")
	u.service.Spec.NodeName = u.node.Name
	u.create(t, u.service)
	u.addCgroups(t, u.service)
	u.waitRunning(t, u.service)
	u.agent.Binary = filepath.Join(binaries, "agent")
	must(t, u.agent.Start(t.Context()))
}

// stopAgent checks the history that the agent saves as it exits. It can name a service that left before it started only if it read the last one's.
func (u *upgrade) stopAgent(t *testing.T) {
	t.Helper()
	u.agent.Stop()
	history, err := os.ReadFile(filepath.Join(u.agent.Flag("state-dir"), "history-cpu"))
	must(t, err)
	for _, pod := range u.departed {
		if !bytes.Contains(history, []byte(pod.UID)) {
			t.Errorf("the history that %s saved lacks %s", u.agent.Binary, pod.Name)
		}
	}
	if damaged, _ := filepath.Glob(filepath.Join(u.agent.Flag("state-dir"), "*.damaged")); len(damaged) > 0 {
		t.Errorf("%s could not read %v", u.agent.Binary, damaged)
	}
}

// check has every component do its work once more, on top of what the earlier steps have left.
func (u *upgrade) check(t *testing.T, step string) {
	t.Helper()
	t.Log("running", step)
	u.steps++
	boosted := lastingBoost(u.ns, fmt.Sprint("boosted-", u.steps))
	if u.boosted != nil {
		u.waitBoost(t, u.boosted, "1500m/3", true)
		u.setReady(t, u.boosted, time.Hour)
		u.waitBoost(t, u.boosted, "500m/1", false)
	}
	throughGleaner(boosted)
	u.boosted = u.createBoosted(t, boosted)
	u.addCgroups(t, boosted)
	u.waitRunning(t, boosted)
	u.waitReport(t)
	if u.service != nil {
		u.remove(t, u.service)
		must(t, u.kernel.Remove(sandbox.PodGroup(u.service)))
		u.files.Remove(sandbox.PodGroup(u.service))
		u.departed, u.service = append(u.departed, u.service), nil
	}

	u.lend(t, u.gated(t, fmt.Sprint("job-", u.steps)))
	for _, pod := range u.limited {
		if u.get(t, pod); reclaimed.Disrupted(pod) {
			t.Errorf("pod %s was evicted", pod.Name)
		}
	}
	undo, err := os.ReadFile(filepath.Join(u.agent.Flag("state-dir"), "undo.jsonl"))
	must(t, err)
	records := slices.Collect(strings.Lines(string(undo)))
	for _, record := range u.undo {
		if !slices.Contains(records, record) {
			t.Errorf("the undo file has lost %s", record)
		}
	}
	u.undo = records
}

func (u *upgrade) addCgroups(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	u.files.AddPod(strings.ToLower(string(pod.Status.QOSClass)), string(pod.UID), sandbox.ContainerID(pod, "main"))
	must(t, u.kernel.AddPod(pod))
}

func (u *upgrade) waitRunning(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		if u.get(t, pod); pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("pod %s is not running: %q", pod.Name, sandbox.WhyWaiting(pod))
		}
		return nil
	})
}

// waitReport waits for a report that lends and counts every online pod, and so was written in this step.
func (u *upgrade) waitReport(t *testing.T) {
	t.Helper()
	var want int64
	for _, pod := range u.pods(t, u.ns) {
		want += reclaimed.OnlineRequests(&pod).CPU
	}
	eventually(t, func() error {
		var report v1alpha1.NodeHeadroom
		err := u.Client.Get(t.Context(), client.ObjectKeyFromObject(u.node), &report)
		if status := report.Status; err == nil && (status.OnlineRequests.Cpu().MilliValue() != want || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionLending)) {
			return fmt.Errorf("the report counts %s of online requests, want %dm, and has the conditions %v", status.OnlineRequests.Cpu(), want, status.Conditions)
		}
		return err
	})
}

// gated stores a reclaimed pod, whose gate keeps it waiting until it has cgroups.
func (u *upgrade) gated(t *testing.T, name string) *corev1.Pod {
	t.Helper()
	pod := optedInPod(u.ns, name, "1", "1Gi")
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/cgroups"}}
	u.admitsEventually(t, pod, func(admitted *corev1.Pod, _ string) error {
		if !reclaimed.Is(admitted) {
			return errors.New("the pod is not converted")
		}
		return nil
	})
	u.create(t, pod)
	u.addCgroups(t, pod)
	return pod
}

func (u *upgrade) lend(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	u.update(t, pod, func() { pod.Spec.SchedulingGates = nil })
	u.expectLimited(t, pod)
}

// expectLimited waits until the pod runs, and watches its limits from when it has them until the agent's last exit.
func (u *upgrade) expectLimited(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	u.waitRunning(t, pod)
	u.limited = append(u.limited, pod)
	eventually(t, func() error { return u.holds(u.limited...) })

	watched := pod.DeepCopy()
	u.watchers.Go(func() {
		for ; t.Context().Err() == nil && !u.over.Load(); time.Sleep(10 * time.Millisecond) {
			err := u.holds(watched)
			if _, removed := u.removed.Load(watched.UID); removed {
				return
			}
			if err != nil {
				t.Errorf("a limit lapsed: %v", err)
				return
			}
		}
	})
}

// holds checks that the pods have idle priority and a memory limit, and that their quotas together keep to the ceiling.
func (u *upgrade) holds(pods ...*corev1.Pod) error {
	var sum float64
	for _, pod := range pods {
		got, err := u.limits(pod)
		if sum += got.cores; err != nil || !got.idle || !got.memory || sum > upgradeCeiling {
			return errors.Join(fmt.Errorf("pod %s has the limits %+v, and brings the quotas to %v cores", pod.Name, got, sum), err)
		}
	}
	return nil
}

type podLimits struct {
	cores        float64
	idle, memory bool
}

func (u *upgrade) limits(pod *corev1.Pod) (podLimits, error) {
	cores, quotaErr := u.kernel.Quota(sandbox.PodGroup(pod))
	idle, idleErr := u.kernel.Read(sandbox.ContainerGroup(pod, "main"), "cpu.idle")
	unlimited := slices.Contains([]string{u.files.MemoryLimit("/"), "-1"}, u.files.MemoryLimit(sandbox.PodGroup(pod)))
	return podLimits{cores, idle == "1", !unlimited}, errors.Join(quotaErr, idleErr)
}

// expectCleanup checks that the undo records which three agents have kept still lead back to what the kubelet made.
func (u *upgrade) expectCleanup(t *testing.T) {
	t.Helper()
	u.over.Store(true)
	u.watchers.Wait()
	if output, err := exec.Command(u.agent.Binary, append([]string{"cleanup"}, u.agent.Args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, pod := range u.limited {
		if got, err := u.limits(pod); got != (podLimits{cores: math.Inf(1)}) || err != nil {
			t.Errorf("after the cleanup, pod %s has the limits %+v (%v)", pod.Name, got, err)
		}
	}
}
