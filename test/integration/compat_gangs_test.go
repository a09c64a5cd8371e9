package integration

import (
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/test/sandbox"
)

// peerGroup creates a peer's PodGroup named job, and a CRD that takes it.
func (s scene) peerGroup(group, version string) {
	must(s.t, s.Apply(s.t.Context(), fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.%[1]s, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: %[1]s
  names: {kind: PodGroup, plural: podgroups}
  scope: Namespaced
  versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, group, version)))
	s.untypedGroup(group+"/"+version, "job", map[string]any{"minMember": 3})
}

func (s scene) untypedGroup(apiVersion, name string, spec map[string]any) {
	eventually(s.t, func() error {
		return s.Client.Create(s.t.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": apiVersion, "kind": "PodGroup", "metadata": map[string]any{"namespace": s.ns, "name": name}, "spec": spec,
		}})
	})
}

func (s scene) setPhase(phase corev1.PodPhase, names ...string) {
	for _, name := range names {
		must(s.t, s.Client.Status().Patch(s.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: name}},
			client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{"phase":%q}}`, phase))))
	}
}

// replaceAndReuse takes a gang of three through the loss of a member, and then through a second run with room for one.
func (s scene) replaceAndReuse(member podEdit, reached func(podgroup.PodGroupPhase)) {
	s.lend("3")
	s.batches("first", 3, "1", member)
	s.expect("first", map[string]int{"a": 3})
	s.setPhase(corev1.PodRunning, "first0", "first1", "first2")
	reached(podgroup.PodGroupRunning)
	s.setPhase(corev1.PodFailed, "first0")
	reached(podgroup.PodGroupFailed)
	s.setPhase(corev1.PodSucceeded, "first1", "first2")
	s.offer("a", "1")
	s.expectOn(s.batch("replacement", "1", member), "a")
	s.setPhase(corev1.PodRunning, "replacement")
	reached(podgroup.PodGroupRunning)
	s.setPhase(corev1.PodSucceeded, "replacement")
	reached(podgroup.PodGroupFinished)

	s.expectRefusal(s.batch("second-early", "1", member), "fewer pods")
	reached(podgroup.PodGroupPending)
	s.batches("second", 2, "1", member)
	s.expectAllRefused("second", "has no room")
	s.expect("second", map[string]int{"refused": 3})
}

func TestGangsThroughTheController(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t, "--compat=katalyst,koordinator,volcano")
	c.scheduler(t)
	type marks = map[string]string
	const coscheduling, koordinator = "pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh"

	for name, way := range map[string]struct {
		labels, notes, ownerNotes marks
		group, version            string
	}{
		"Koordinator's annotations": {labels: marks{"koordinator.sh/qosClass": "BE"}, notes: marks{koordinator + "/name": "job", koordinator + "/min-available": "3"}},
		"the lightweight labels":    {labels: marks{"koordinator.sh/qosClass": "BE", coscheduling + "/name": "job", coscheduling + "/min-available": "3"}},
		"Koordinator's PodGroup":    {labels: marks{"koordinator.sh/qosClass": "BE", coscheduling: "job"}, group: "scheduling.sigs.k8s.io", version: "v1alpha1"},
		"Volcano's PodGroup":        {notes: marks{"volcano.sh/qos-level": "BE", "scheduling.k8s.io/group-name": "job"}, group: "scheduling.volcano.sh", version: "v1beta1"},
		"Volcano's mark on a Job":   {notes: marks{"volcano.sh/qos-level": "BE"}, ownerNotes: marks{"scheduling.volcano.sh/group-min-member": "3"}},
		"Gödel's PodGroup": {
			notes: marks{"katalyst.kubewharf.io/qos_level": "reclaimed_cores", "godel.bytedance.com/pod-group-name": "job"},
			group: "scheduling.godel.kubewharf.io", version: "v1alpha1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := c.scene(t)
			s.lend("2")
			job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "job", Annotations: way.ownerNotes}}
			job.Spec.Template.Spec = sandbox.Pod(s.ns, "", "", "").Spec
			job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
			s.create(t, job)
			for i := range 3 {
				if i == 2 && way.group != "" {
					s.expectAllRefused("job", "not found")
					s.peerGroup(way.group, way.version)
				}
				pod := sandbox.Pod(s.ns, fmt.Sprint("job", i), "1", "64Mi")
				pod.Spec.SchedulerName, pod.Labels, pod.Annotations = "peer", way.labels, way.notes
				pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
				pod = pod.DeepCopy()
				c.admitsEventually(t, pod, func(admitted *corev1.Pod, _ string) error { return lentAs(admitted, "1", "64Mi") })
				s.submit(pod, nil)
			}
			s.expectAllRefused("job", "has no room for its minMember of 3")
			s.offer("a", "3")
			s.expect("job", map[string]int{"a": 3})
		})
	}

	t.Run("a peer's straggler is replaced, and the next run is whole again", func(t *testing.T) {
		c.scene(t).replaceAndReuse(func(pod *corev1.Pod) {
			pod.Annotations[koordinator+"/name"], pod.Annotations[koordinator+"/min-available"] = "job", "3"
		}, func(podgroup.PodGroupPhase) {})
	})

	t.Run("so is a PodGroup's, whose phase follows its pods beside unreadable ones", func(t *testing.T) {
		s := c.scene(t)
		c.installGangCRD(t)
		for name, amount := range map[string]string{"refused": "1e1.5", "slow": "1e-999999999"} {
			s.untypedGroup(podgroup.SchemeGroupVersion.String(), name, map[string]any{"minMember": 1, "minResources": map[string]any{"cpu": amount}})
		}
		s.replaceAndReuse(s.gang("job", 3), func(want podgroup.PodGroupPhase) {
			eventually(t, func() error {
				group := &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "job"}}
				if s.get(t, group); group.Status.Phase != want {
					return fmt.Errorf("the status is %+v, want %s", group.Status, want)
				}
				return nil
			})
		})
		s.batch("member", "1", memberOf("slow"))
		c.gleaner(t, "explain", "-n", s.ns, "member").says(t, 0, `cannot be read: "1e-999999999"`)
	})
	neverForbidden(t, controller)
}
