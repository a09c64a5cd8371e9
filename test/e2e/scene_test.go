//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// scene is one scenario's use of the node: a namespace of its own, emptied when it ends.
type scene struct {
	*node
	namespace string
	mode      v1alpha1.IsolationMode
	// since is when it began, by the guest's clock.
	since string
}

func newScene(t *testing.T, n *node) *scene {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-"}}
	must(t, n.AddNamespace(t.Context(), namespace))
	s := &scene{node: n, namespace: namespace.Name, since: n.sh(t, "rm -rf /run/signals; mkdir /run/signals; mkfifo /run/signals/silence; date +%s")}
	t.Cleanup(func() {
		if t.Failed() {
			n.saveLogs(t, t.Name())
		}
		must(t, n.Client.Delete(context.Background(), namespace))
		eventually(t, "its pods are gone", func() error {
			var pods corev1.PodList
			must(t, n.Client.List(context.Background(), &pods, client.InNamespace(s.namespace)))
			return expect(len(pods.Items) == 0, "%d remain", len(pods.Items))
		})
	})
	return s
}

// What the test's containers do. A signal is a file on the node, so that it needs no API server.
const (
	idle = "sleep 2147483647"
	burn = "while :; do :; done"
	// pause waits for a second without starting a process, which is dear on an emulated CPU.
	pause = "read -t 1 <>/signals/silence"
	// burnOnSignal uses one core for as long as the signal "busy" is raised.
	burnOnSignal = "while :; do " + pause + "; while [ -e /signals/busy ]; do :; done; done"
)

func awaitSignal(name string) string {
	return "until [ -e /signals/" + name + " ]; do " + pause + "; done"
}

// holdMemory fills anonymous memory as fast as it can, and raises a signal. dd keeps its buffer while the pipe is full.
func holdMemory(mebibytes int, signal string) string {
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | (head -c 1 >/dev/null; touch /signals/%s; %s)", mebibytes, signal, idle)
}

func (s *scene) raise(t *testing.T, signal string) { s.sh(t, "touch /run/signals/"+signal) }

// calm lowers the signal "busy".
func (s *scene) calm(t *testing.T) { s.sh(t, "rm /run/signals/busy") }

func (s *scene) waitForSignal(t *testing.T, signal string) {
	t.Helper()
	eventually(t, "a pod signals "+signal, func() error {
		_, err := s.try("test -e /run/signals/" + signal)
		return err
	})
}

// onlinePod returns a pod that runs a shell script and is never restarted, so that any death shows.
func (s *scene) onlinePod(name, cpu, memory, script string) *corev1.Pod {
	pod := sandbox.Pod(s.namespace, name, cpu, memory)
	pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds = corev1.RestartPolicyNever, ptr.To[int64](1)
	pod.Spec.AutomountServiceAccountToken = ptr.To(false)
	pod.Spec.Volumes = []corev1.Volume{{Name: "signals", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run/signals"}}}}
	container := &pod.Spec.Containers[0]
	container.Image, container.ImagePullPolicy = "localhost/busybox:1", corev1.PullNever
	container.Command = []string{"sh", "-c", script}
	container.VolumeMounts = []corev1.VolumeMount{{Name: "signals", MountPath: "/signals"}}
	return pod
}

// batchPod is the same pod with the one line that opts in.
func (s *scene) batchPod(name, cpu, memory, script string) *corev1.Pod {
	pod := s.onlinePod(name, cpu, memory, script)
	pod.Spec.SchedulerName = v1alpha1.SchedulerName
	return pod
}

func limited(pod *corev1.Pod, cpu, memory string) *corev1.Pod {
	pod.Spec.Containers[0].Resources.Limits = sandbox.Resources(cpu, memory)
	return pod
}

// serveProbes starts the script of a pod that is probed.
const serveProbes = `trap "exit 0" TERM; httpd -p 8080 -h /etc; `

func probed(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.TerminationGracePeriodSeconds = new(int64(60))
	pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/hostname", Port: intstr.FromInt(8080)}}, PeriodSeconds: 3, InitialDelaySeconds: 5,
	}
	return pod
}

func jobOf(pod *corev1.Pod) *batchv1.Job {
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		Spec: batchv1.JobSpec{
			BackoffLimit: ptr.To[int32](0),
			Template:     corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec},
		},
	}
}

func (s *scene) create(t *testing.T, object client.Object) {
	t.Helper()
	if pod, isPod := object.(*corev1.Pod); isPod {
		must(t, s.CreatePod(t.Context(), pod))
	} else {
		must(t, s.Client.Create(t.Context(), object))
	}
}

func (s *scene) refresh(t *testing.T, object client.Object) {
	t.Helper()
	must(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
}

// start creates the pods and waits until they run.
func (s *scene) start(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		s.create(t, pod)
	}
	for _, pod := range pods {
		s.waitForPhase(t, pod, corev1.PodRunning)
	}
}

func (s *scene) waitForPhase(t *testing.T, pod *corev1.Pod, phase corev1.PodPhase) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s is %s", pod.Name, phase), func() error {
		s.refresh(t, pod)
		if pod.Status.Phase == corev1.PodFailed && phase != corev1.PodFailed {
			t.Fatalf("%s failed: %+v", pod.Name, pod.Status)
		}
		return expect(pod.Status.Phase == phase, "it is %s. %s", pod.Status.Phase, sandbox.WhyWaiting(pod))
	})
}

func (s *scene) remove(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	must(t, s.Client.Delete(t.Context(), pod))
	s.waitUntilGone(t, pod)
}

func (s *scene) waitUntilGone(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eventually(t, pod.Name+" is gone", func() error {
		err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), &corev1.Pod{})
		must(t, client.IgnoreNotFound(err))
		return expect(err != nil, "it exists")
	})
}

// runningPod waits until one of a workload's pods runs, and returns it.
func (s *scene) runningPod(t *testing.T, labels client.MatchingLabels) *corev1.Pod {
	t.Helper()
	var running *corev1.Pod
	eventually(t, fmt.Sprintf("a pod with %v runs", labels), func() error {
		var pods corev1.PodList
		must(t, s.Client.List(t.Context(), &pods, client.InNamespace(s.namespace), labels))
		for _, pod := range pods.Items {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				running = &pod
			}
		}
		return expect(running != nil, "none of %d does", len(pods.Items))
	})
	return running
}

func (s *scene) podOf(t *testing.T, job *batchv1.Job) *corev1.Pod {
	t.Helper()
	return s.runningPod(t, client.MatchingLabels{batchv1.JobNameLabel: job.Name})
}

// checkAlive fails unless each pod still runs the container that it had, by the API and by the node.
func (s *scene) checkAlive(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, before := range pods {
		now := before.DeepCopy()
		s.refresh(t, now)
		if now.Status.Phase != corev1.PodRunning || now.DeletionTimestamp != nil || containerID(now) != containerID(before) {
			t.Fatalf("%s was lost: %+v", now.Name, now.Status)
		}
		if s.read(t, s.containerCgroup(t, now), "cgroup.procs") == "" {
			t.Fatalf("%s has no processes", now.Name)
		}
	}
}

// checkNoPhantomRequests looks at what the kubelet reads back from pods' cgroups, which every scheduler charges.
func (s *scene) checkNoPhantomRequests(t *testing.T) {
	t.Helper()
	var pods corev1.PodList
	must(t, s.Client.List(t.Context(), &pods))
	for _, pod := range pods.Items {
		if pod.Status.Resources == nil || pod.Status.Phase != corev1.PodRunning {
			continue
		}
		const smallestWeight = 2 // millicores
		asked, charged := pod.Spec.Containers[0].Resources.Requests.Cpu(), pod.Status.Resources.Requests.Cpu()
		if charged.MilliValue() > max(asked.MilliValue(), smallestWeight) {
			t.Errorf("%s requests %s of CPU, and its status says %s", pod.Name, asked, charged)
		}
	}
}

// Errors about the runtime or the API server being away are the scenarios' own doing. These would be the agent's.
var kubeletTrouble = regexp.MustCompile(`(?m)^E\d{4} .*(?i:cgroup|cpu\.weight|ContainerManager|OutOf).*$|^.*(must evict pod|Main process exited).*$`)

// A kubelet logs these by itself: at every start, that containerd 1.7 cannot tell its cgroup driver, and now and then,
// that it cannot read the cgroup of a pod which it has just removed, or that systemd left during a call, as its re-exec does.
var kubeletNoise = regexp.MustCompile(`RuntimeConfig|"failed to read memory cgroup .*no such (file or directory|device)|Message recipient disconnected from message bus`)

func (s *scene) checkKubelet(t *testing.T) {
	t.Helper()
	journal := s.sh(t, "systemctl is-active kubelet; journalctl --no-pager -o cat -u kubelet --since @"+s.since)
	for _, line := range kubeletTrouble.FindAllString(journal, -1) {
		if !kubeletNoise.MatchString(line) {
			t.Errorf("the kubelet logged: %s", line)
		}
	}
}
