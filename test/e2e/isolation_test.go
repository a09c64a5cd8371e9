//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func suppressesAJob(t *testing.T, s *scene) {
	service, ordinary := s.onlinePod("service", "500m", "64Mi", burnOnSignal), s.onlinePod("ordinary", "", "", idle)
	s.start(t, service, ordinary)
	serviceCgroups, ordinaryCgroups := path.Dir(s.containerCgroup(t, service)), path.Dir(s.containerCgroup(t, ordinary))
	bystanders := s.settings(t, serviceCgroups, ordinaryCgroups)

	job := jobOf(s.batchPod("job", "200m", "64Mi", burn))
	s.create(t, job)
	pod := s.podOf(t, job)
	if pod.Status.QOSClass != corev1.PodQOSBestEffort {
		t.Fatalf("the Job's pod is %s", pod.Status.QOSClass)
	}
	budget := s.budgetCgroup(t, pod)
	s.waitForValue(t, s.idleCgroup(t, pod), "cpu.idle", "1")

	eventually(t, "the Job uses the idle CPU", s.harvests(t, budget))
	s.raise(t, "busy")
	s.waitUntilGivenWay(t, budget, serviceCgroups)

	must(t, same(bystanders, s.settings(t, serviceCgroups, ordinaryCgroups)))
	for _, dir := range []string{s.containerCgroup(t, ordinary), ordinaryCgroups, path.Dir(ordinaryCgroups)} {
		if got := s.sh(t, "cd "+dir+"; echo $(cat cpu.max cpu.idle cpu.weight memory.high memory.max)"); got != "max 100000 0 1 max max" {
			t.Errorf("an ordinary BestEffort pod runs under %s, which has %s", dir, got)
		}
	}

	s.calm(t)
	eventually(t, "the Job gets the CPU back", s.harvests(t, budget))
	s.checkAlive(t, pod, service, ordinary)
}

// harvests checks that reclaimed pods use much of the idle CPU, within the ceiling of 0.9 of the one core.
func (s *scene) harvests(t *testing.T, budget string) func() error {
	return func() error {
		used, allowed := s.cpu(t, budget)
		return expect(used > 0.4 && allowed <= 0.9, "it uses %.2f cores of %.2f", used, allowed)
	}
}

// waitUntilGivenWay is for a service that can use the whole core, which leaves the Job the least quota, 0.05.
func (s *scene) waitUntilGivenWay(t *testing.T, budget, service string) {
	t.Helper()
	eventually(t, "the Job gives way", func() error {
		used, allowed := s.cpu(t, budget)
		served, _ := s.cpu(t, service)
		return errors.Join(expect(used < 0.1 && allowed < 0.1, "it uses %.2f cores of %.2f", used, allowed),
			expect(served > 0.5, "the service gets %.2f cores", served))
	})
}

// idleCgroup returns the cgroup that should give a reclaimed pod the lowest priority.
func (s *scene) idleCgroup(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	if s.mode == v1alpha1.IsolationPool {
		return s.pool()
	}
	return s.containerCgroup(t, pod)
}

// A JVM or a Go runtime sizes itself from these files as it starts, and other programs from the downward API.
func containerSeesItsLimits(t *testing.T, s *scene) {
	s.checkSeesItsLimits(t, s.limitReader("pooled"))
	eventually(t, "its cgroup in the pool is removed", func() error {
		left := s.sh(t, "find "+s.pool()+" -mindepth 1 -type d")
		return expect(left == "", "%s remains", left)
	})

	s.checkSeesWhatIsLent(t)

	// A pause keeps the scheduler from sending pods. One that comes all the same is limited like any other.
	resume := s.pauseLending(t)
	defer resume()
	bound := s.limitReader("while-paused")
	bound.Spec.NodeName = nodeName
	s.checkSeesItsLimits(t, bound)
	resume()

	s.patchPolicy(t, types.MergePatchType, `{"spec": {"settings": {"isolationMode": "InPlace"}}}`)
	s.waitForLending(t, v1alpha1.IsolationInPlace)
	s.checkSeesItsLimits(t, s.limitReader("in-place"))
}

func (s *scene) limitReader(name string) *corev1.Pod {
	pod := limited(s.batchPod(name, "200m", "100Mi", `cd /sys/fs/cgroup; read -r cpu <cpu.max; read -r memory <memory.max
		echo -n $cpu $memory $LIMIT >/dev/termination-log`), "700m", "150Mi")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "LIMIT", ValueFrom: &corev1.EnvVarSource{
		ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.memory", Divisor: resource.MustParse("1Mi")},
	}}}
	return pod
}

func (s *scene) checkSeesItsLimits(t *testing.T, reader *corev1.Pod) {
	t.Helper()
	s.create(t, reader)
	s.waitForPhase(t, reader, corev1.PodSucceeded)
	if got, want := reader.Status.ContainerStatuses[0].State.Terminated.Message, "70000 100000 157286400 150"; got != want {
		t.Errorf("%s saw %q, want %q", reader.Name, got, want)
	}
}

// checkSeesWhatIsLent runs one pod with pod-level limits, and one that states nothing.
func (s *scene) checkSeesWhatIsLent(t *testing.T) {
	shared, bare := s.limitReader("pod-level"), s.limitReader("bare")
	shared.Spec.Resources = &corev1.ResourceRequirements{Limits: shared.Spec.Containers[0].Resources.Limits}
	shared.Spec.Containers[0].Resources, bare.Spec.Containers[0].Resources = corev1.ResourceRequirements{}, corev1.ResourceRequirements{}
	s.checkSeesItsLimits(t, shared)

	s.create(t, bare)
	s.waitForPhase(t, bare, corev1.PodSucceeded)
	var cpu, period string
	var limit, allocatable int64
	saw := bare.Status.ContainerStatuses[0].State.Terminated.Message
	if _, err := fmt.Sscan(saw, &cpu, &period, &limit, &allocatable); err != nil || limit>>20 < allocatable/2 || limit>>20 > allocatable {
		t.Errorf("a container that states nothing saw %q, and should have most of the node's memory (%v)", saw, err)
	}
}

// pauseLending pauses the node as an operator would.
func (s *scene) pauseLending(t *testing.T) (resume func()) {
	s.kubectl(t, "annotate", "node", nodeName, v1alpha1.AnnotationPaused+"=true")
	s.waitForReport(t, v1alpha1.ReasonPaused)
	return func() { s.kubectl(t, "annotate", "node", nodeName, v1alpha1.AnnotationPaused+"-") }
}

func hungAgentBlocksNoContainer(t *testing.T, s *scene) {
	pooled := s.batchPod("pooled", "200m", "64Mi", idle)
	s.start(t, pooled)

	s.sh(t, "pkill -STOP -x agent")
	defer s.sh(t, "pkill -CONT -x agent || true")
	service, stray := s.onlinePod("service", "100m", "64Mi", idle), limited(s.batchPod("stray", "200m", "64Mi", idle), "", "100Mi")
	s.start(t, service, stray)
	s.sh(t, "pkill -CONT -x agent")

	// The node now has both kinds of reclaimed container.
	s.budgetCgroup(t, pooled)
	s.mode = v1alpha1.IsolationInPlace
	s.waitForValue(t, s.budgetCgroup(t, stray), "memory.max", "104857600")
	s.waitForValue(t, s.idleCgroup(t, stray), "cpu.idle", "1")
	s.mode = v1alpha1.IsolationPool
	s.checkAdmits(t, "later")
	s.checkAlive(t, pooled, service, stray)
}

// checkAdmits checks that a new reclaimed pod starts where the mode says.
func (s *scene) checkAdmits(t *testing.T, name string) {
	t.Helper()
	s.waitForLending(t, s.mode)
	pod := s.batchPod(name, "100m", "32Mi", idle)
	s.start(t, pod)
	s.budgetCgroup(t, pod)
}
