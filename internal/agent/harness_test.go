package agent

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const gi = 1 << 30

// harness ticks an agent by hand on a node of 4 cores and 16 GiB, and plays the API server's part.
type harness struct {
	*agent

	t          *testing.T
	files      *cgrouptest.Node
	time       *clocktesting.FakeClock
	load       map[string]int64 // millicores, by cgroup
	generation int64
	mail       kube.Mail // all that this agent has sent
}

func newHarness(t *testing.T, layout cgrouptest.Layout) *harness {
	files := cgrouptest.New(t, layout)
	h := &harness{t: t, files: files, time: clocktesting.NewFakeClock(time.Unix(1e9, 0)), load: map[string]int64{}}
	h.start(Options{StateDir: t.TempDir(), Cgroups: cgroup.Options{Root: files.Root, ProcRoot: files.Proc}})
	h.setNode(nil)
	h.setPolicy("settings: {enableReclaim: true}")
	h.cluster.MarkSynced()
	return h
}

// start replaces the agent as after a crash. The new one has heard nothing from the API server.
func (h *harness) start(o Options) {
	a := newAgent(o, h.time)
	h.agent, h.mail = a, kube.Mail{}
	h.t.Cleanup(func() { _ = a.stop() }) // waits for the last save
}

func (h *harness) save() { h.saver.Flush(h.checkpoints.next(h.view, h.snapshot, h.lender), h.lender) }

// tick is one turn of the loop, and of the outbox's.
func (h *harness) tick() {
	h.agent.tick()
	h.plugin.Answer(h.place)
	mail := h.outbox.Take()
	h.mail.Status, h.mail.Events, h.mail.Evictions = mail.Status, append(h.mail.Events, mail.Events...), append(h.mail.Evictions, mail.Evictions...)
}

func (h *harness) restart() {
	h.save()
	h.start(h.options)
}

func (h *harness) setNode(annotations map[string]string) {
	size := reclaimed.Resources{CPU: 4000, Memory: 16 * gi}.List()
	h.cluster.SetNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}, Status: corev1.NodeStatus{Capacity: size, Allocatable: size}}, true)
}

func (h *harness) setPolicy(spec string) {
	h.generation++
	object := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Generation: h.generation}}
	if err := yaml.UnmarshalStrict([]byte(spec), &object.Spec); err != nil {
		h.t.Fatal(err)
	}
	h.cluster.SetPolicy(object, nil)
}

func testPod(name string, requests corev1.ResourceList) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "test", Name: name, UID: types.UID("0a1b-2c3d-" + name), Labels: map[string]string{}, Annotations: map[string]string{},
		},
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: requests}}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

func service(name string, millicores int64) *corev1.Pod {
	return testPod(name, reclaimed.Resources{CPU: millicores}.List())
}

// batch is limited to twice its memory request.
func batch(name string, millicores, memory int64) *corev1.Pod {
	pod := testPod(name, corev1.ResourceList{
		v1alpha1.ResourceMilliCPU: *resource.NewQuantity(millicores, resource.DecimalSI),
		v1alpha1.ResourceMemory:   *resource.NewQuantity(memory, resource.BinarySI),
	})
	pod.Labels[v1alpha1.LabelReclaimed] = "true"
	reclaimed.Original{"main": {Limits: corev1.ResourceList{corev1.ResourceMemory: reclaimed.MemoryQuantity(2 * memory)}}}.WriteTo(pod)
	return pod
}

// runPod starts a pod in the kubelet's cgroups, and returns its cgroup. Its container's ID is its name.
func (h *harness) runPod(qos string, pod *corev1.Pod) string {
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: "containerd://" + pod.Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	if qos == "" {
		pod.Status.QOSClass = corev1.PodQOSGuaranteed
	}
	h.cluster.SetPod(pod, true)
	return h.files.AddPod(qos, string(pod.UID), pod.Name)
}

func (h *harness) pass(duration time.Duration) {
	for range duration / tickEvery {
		for group, millicores := range h.load {
			h.files.Burn(group, tickEvery*time.Duration(millicores)/1000)
		}
		h.time.Step(tickEvery)
		h.tick()
	}
}

func (h *harness) expectQuota(group string, want int64) {
	h.t.Helper()
	if got := h.files.Quota(group); got != want {
		h.t.Fatalf("%s has a quota of %d, want %d", group, got, want)
	}
}

func (h *harness) expectFile(group, file string, want int64) {
	h.t.Helper()
	if got := h.files.Read(group, file); got != fmt.Sprint(want) {
		h.t.Fatalf("%s/%s is %q, want %d", group, file, got, want)
	}
}

func (h *harness) expectCondition(kind, reason string) *metav1.Condition {
	h.t.Helper()
	got := meta.FindStatusCondition(h.mail.Status.Conditions, kind)
	if got.Reason != reason {
		h.t.Fatalf("got %+v, want the reason %s", got, reason)
	}
	return got
}

func (h *harness) offered() reclaimed.Resources {
	return reclaimed.FromList(h.mail.Status.Offered)
}

func forEachLayout(t *testing.T, test func(*testing.T, *harness)) {
	for name, layout := range cgrouptest.Layouts() {
		t.Run(name, func(t *testing.T) { test(t, newHarness(t, layout)) })
	}
}
