//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func boostSpeedsUpAStart(t *testing.T, s *scene) {
	batch := s.batchPod("batch", "200m", "64Mi", burn)
	s.start(t, batch)

	_, plain := s.timeStart(t, "plain", nil)
	pod, boosted := s.timeStart(t, "boosted", map[string]string{v1alpha1.AnnotationStartupBoost: "5x"})
	t.Logf("Ready after %s without the boost, and %s with it", plain, boosted)
	if boosted*3 > plain*2 {
		t.Error("the boost saved less than a third of the time")
	}

	s.waitForValue(t, s.containerCgroup(t, pod), "cpu.max", "20000 100000")
	eventually(t, "the kubelet reports the original request", func() error {
		now := pod.DeepCopy()
		s.refresh(t, now)
		return expect(now.Status.Resources.Requests.Cpu().MilliValue() <= 100, "it reports %v", now.Status.Resources)
	})
	s.checkAlive(t, pod, batch)

	grantOnTheNode(t, s)
}

// grantOnTheNode starts a pod that skips the scheduler, and so has its request raised only once it runs.
func grantOnTheNode(t *testing.T, s *scene) {
	pod := limited(s.onlinePod("placed", "100m", "32Mi", idle), "200m", "")
	pod.Spec.NodeName = nodeName
	pod.Annotations = map[string]string{v1alpha1.AnnotationStartupBoost: "3x", v1alpha1.AnnotationStartupBoostDuration: "9m"}
	s.start(t, pod)
	eventually(t, "the kubelet has applied the raised request", func() error {
		now := pod.DeepCopy()
		s.refresh(t, now)
		applied := now.Status.ContainerStatuses[0].Resources
		return expect(applied != nil && applied.Requests.Cpu().MilliValue() == 300, "it reports %v", applied)
	})
	s.waitForValue(t, s.containerCgroup(t, pod), "cpu.max", "60000 100000")
	s.checkAlive(t, pod)
}

// timeStart runs a pod that needs six seconds of CPU to become Ready, and returns how long that took.
func (s *scene) timeStart(t *testing.T, name string, annotations map[string]string) (*corev1.Pod, time.Duration) {
	pod := limited(s.onlinePod(name, "100m", "64Mi", `
		until read -r _ used </sys/fs/cgroup/cpu.stat && [ $used -gt 6000000 ]; do :; done; httpd -f -p 80`), "200m", "")
	pod.Annotations = annotations
	probe := &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10}
	probe.TCPSocket = &corev1.TCPSocketAction{}
	probe.TCPSocket.Port.IntVal = 80
	pod.Spec.Containers[0].ReadinessProbe = probe
	s.create(t, pod)
	eventually(t, name+" is Ready", func() error {
		s.refresh(t, pod)
		return expect(podutil.IsPodReady(pod), "it is %s", pod.Status.Phase)
	})
	return pod, podutil.GetPodReadyCondition(pod.Status).LastTransitionTime.Sub(pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time)
}
