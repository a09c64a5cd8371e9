package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func testFailedAttempts(t *testing.T, c cluster) {
	for name, fault := range map[string]func(scene) podEdit{
		"has an error in its device selector": scene.brokenDeviceSelector,
		"names a claim that does not exist":   func(scene) podEdit { return claiming("absent") },
		"has its binding rejected":            scene.rejectedBinding,
	} {
		t.Run("room passes on when the first in line "+name, func(t *testing.T) {
			s := c.scene(t)
			s.lend("0")
			broken := fault(s)
			s.sync()
			first := s.batch("broken", "1", s.priority(-500), broken)
			s.batches("job", 2, "1")
			s.expectRunning("job", 0, 2)
			s.offer("a", "1")
			s.expectRunning("job", 1, 1)
			s.finish("job", 1)
			s.expectRunning("job", 1, 0)
			must(t, s.boundInAll(first.Name, 0))
		})
	}

	t.Run("news still reaches pods that are alike when the one that was tried is deleted", func(t *testing.T) {
		s := c.scene(t)
		s.lend("4")
		s.sync()
		follows := func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: sameHostAs("role", "leader")}}
		}
		tried := s.batch("tried", "1", follows)
		s.expectRefusal(tried, "affinity")
		twin := s.batch("twin", "1", follows)
		s.expectRefusal(twin, "affinity")
		s.remove(t, tried)
		s.sync()
		s.batch("leader", "1", s.on("a"), func(pod *corev1.Pod) { pod.Labels["role"] = "leader" })
		s.expectOn(twin, "a")
	})
}

func claiming(claim string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: &claim}}
	}
}

// brokenDeviceSelector gives node a one device, and claims it by an attribute that it lacks. That is an error, not a refusal.
func (s scene) brokenDeviceSelector() podEdit {
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: s.ns}}
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: s.ns}, Spec: resourcev1.ResourceSliceSpec{
		Driver:   "example.com",
		NodeName: new(s.nodeName("a")),
		Pool:     resourcev1.ResourcePool{Name: s.ns, ResourceSliceCount: 1},
		Devices:  []resourcev1.Device{{Name: "gpu"}},
	}}
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "gpu"}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{
		DeviceClassName: class.Name,
		Selectors:       []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.attributes["example.com"].model == "large"`}}},
	}}}
	s.create(s.t, class, slice, claim)
	return claiming(claim.Name)
}

const noBindingPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-binding}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]
  validations: [{expression: "request.name != 'unbindable'", message: this pod may not be bound}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-binding}
spec: {policyName: no-binding, validationActions: [Deny]}
`

// rejectedBinding gives a pod the name that admission refuses to bind.
func (s scene) rejectedBinding() podEdit {
	must(s.t, s.Apply(s.t.Context(), []byte(noBindingPolicy)))
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "unbindable"}, Target: corev1.ObjectReference{Name: s.nodeName("a")}}
	eventually(s.t, func() error { // admission reads a cache
		err := s.Clientset.CoreV1().Pods(s.ns).Bind(s.t.Context(), binding, metav1.CreateOptions{})
		if err == nil || !strings.Contains(err.Error(), "may not be bound") {
			return errors.Join(errors.New("the policy is not in force"), err)
		}
		return nil
	})
	return func(pod *corev1.Pod) { pod.Name = binding.Name }
}

func noGrace(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(0)) }

// A preemptor that misses its event waits five minutes, which is longer than these tests do.
func testPreemptorsGoOn(t *testing.T, c cluster) {
	closed := func(status *v1alpha1.NodeHeadroomStatus) { status.Conditions[0].Status = metav1.ConditionFalse }
	// preempting has a pod preempt on node a, where its victim is still exiting.
	preempting := func(s scene) (preemptor, victim *corev1.Pod) {
		victim = s.batch("lowly", "2", s.on("a"), s.priority(-2000))
		s.sync()
		preemptor = s.batch("urgent", "2", highPriority)
		eventually(s.t, func() error { return s.onlyPreempted("lowly") })
		s.sync()
		return preemptor, victim
	}

	t.Run("a preemptor whose node closes preempts on another", func(t *testing.T) {
		s := c.scene(t)
		s.lend("2", "2")
		s.batch("resident", "2", s.on("b"))
		preemptor, victim := preempting(s)
		s.offer("a", "2", closed)
		s.sync()
		s.remove(t, victim)
		s.expectVictims("resident")
		s.expectOn(preemptor, "b")
	})

	t.Run("or takes the room that has come free there", func(t *testing.T) {
		s := c.scene(t)
		s.lend("2", "0")
		preemptor, _ := preempting(s)
		s.offer("b", "2")
		s.offer("a", "2", closed)
		s.expectOn(preemptor, "b")
	})

	// Such a victim may be gone before its preemptor is back in the queue, so each case has several rounds.
	t.Run("a preemptor starts when its victims have no grace period", func(t *testing.T) {
		s := c.scene(t)
		s.lend("24")
		s.batches("resident", 24, "1", s.on("a"), noGrace)
		s.sync()
		s.batches("backlog", 2, "1")
		for round, cpu := range []string{"1", "2", "3", "1", "2", "3"} {
			s.expectOn(s.batch(fmt.Sprint("urgent", round), cpu, highPriority), "a")
		}
		s.batches("urgent-burst", 6, "2", highPriority)
		s.expectRunning("urgent", 12, 0)
		s.expectRunning("backlog", 0, 2)
	})

	t.Run("so do many at once, each of which has several victims", func(t *testing.T) {
		s := c.scene(t)
		s.lend("16", "16", "16")
		s.batches("resident", 48, "1", noGrace)
		s.expect("resident", map[string]int{"a": 16, "b": 16, "c": 16})
		s.batches("urgent", 12, "4", highPriority)
		s.expect("urgent", map[string]int{"a": 4, "b": 4, "c": 4})
	})

	t.Run("and so does a gang", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		s.batches("resident", 8, "1", s.on("a"), noGrace)
		s.sync()
		for round := range 4 {
			name := fmt.Sprint("urgent", round, "-gang")
			s.batches(name, 2, "1", s.gang(name, 2), highPriority)
			s.expectRunning(name, 2, 0)
			s.expectRunning("resident", 6-2*round, 0)
		}
	})
}
