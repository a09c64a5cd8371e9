package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/replicaset"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ownerControllers runs Kubernetes' own Job and ReplicaSet controllers until the test ends.
func (c cluster) ownerControllers(t *testing.T) {
	ctx := t.Context()
	factory := informers.NewSharedInformerFactory(c.Clientset, 0)
	jobs, err := job.NewController(ctx, c.Clientset, factory.Core().V1().Pods(), factory.Batch().V1().Jobs(), nil, nil)
	must(t, err)
	sets := replicaset.NewReplicaSetController(ctx, factory.Apps().V1().ReplicaSets(), factory.Core().V1().Pods(), c.Clientset, replicaset.BurstReplicas)
	factory.Start(ctx.Done())
	go jobs.Run(ctx, 1)
	go sets.Run(ctx, 1)
}

// template is for pods of one core with a deadline, which select the scene's nodes.
func (s scene) template(name, after string, edits ...podEdit) corev1.PodTemplateSpec {
	pod := withDeadline(s.ns, "", "", after)
	pod.Labels, pod.Spec.NodeSelector = map[string]string{"app": name}, map[string]string{sceneLabel: s.id}
	delete(pod.Annotations, v1alpha1.AnnotationSuppressionTolerance)
	for _, edit := range edits {
		edit(pod)
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
}

// job may not retry, and has no podFailurePolicy.
func (s scene) job(name string, pods int32, template corev1.PodTemplateSpec, edits ...func(*batchv1.JobSpec)) *batchv1.Job {
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	created := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: name},
		Spec:       batchv1.JobSpec{Parallelism: &pods, Completions: &pods, BackoffLimit: new(int32(0)), Template: template},
	}
	for _, edit := range edits {
		edit(&created.Spec)
	}
	s.create(s.t, created)
	s.t.Cleanup(func() { s.remove(s.t, created) })
	return created
}

// expectKinds waits until the pods with this prefix are so many of each kind.
func (s scene) expectKinds(prefix string, want map[string]int) {
	s.t.Helper()
	eventually(s.t, func() error {
		got := map[string]int{}
		for _, pod := range s.pods(s.t, s.ns) {
			switch {
			case !strings.HasPrefix(pod.Name, prefix):
			case reclaimed.FellBack(&pod):
				got["ordinary"]++
			default:
				got["reclaimed"]++
			}
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("pods %q* are %v, want %v", prefix, got, want)
		}
		return nil
	})
}

func TestFallbackUnderRealOwners(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	controller := c.controller(t)
	c.scheduler(t)
	c.ownerControllers(t)

	// Had the Job counted seven removals, it would fail, or else wait ten minutes before it replaced them.
	t.Run("a Job that may not retry gets all its ordinary pods, with no back-off", func(t *testing.T) {
		s := c.scene(t)
		for _, created := range []*batchv1.Job{
			s.job("plain", 7, s.template("plain", "1s")),
			s.job("indexed", 7, s.template("indexed", "1s"), func(spec *batchv1.JobSpec) {
				spec.CompletionMode, spec.BackoffLimit, spec.BackoffLimitPerIndex = new(batchv1.IndexedCompletion), nil, new(int32(0))
			}),
		} {
			s.expectKinds(created.Name, map[string]int{"ordinary": 7})
			if c.get(t, created); created.Status.Failed > 0 || len(created.Status.Conditions) > 0 {
				t.Errorf("Job %s has the status %+v", created.Name, created.Status)
			}
		}
	})

	t.Run("so does a ReplicaSet", func(t *testing.T) {
		s := c.scene(t)
		template := s.template("set", "1s")
		set := &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "set"},
			Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(3)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
		}
		c.create(t, set)
		defer c.remove(t, set)
		s.expectKinds("set", map[string]int{"ordinary": 3})
	})

	t.Run("two gangs fall back whole, and only one starts where there is room for six pods", func(t *testing.T) {
		s := c.scene(t)
		s.node("a", func(node *corev1.Node) {
			node.Status.Allocatable[corev1.ResourceCPU] = reclaimed.CPUQuantity(6000)
		})
		for _, name := range []string{"gang-x", "gang-y"} {
			s.job(name, 4, s.template(name, "1s", s.gang(name, 4)))
		}
		s.expectKinds("gang", map[string]int{"ordinary": 8})
		s.expect("gang", map[string]int{"a": 4, "refused": 4})
		if x := s.placement("gang-x"); len(x) != 1 {
			t.Errorf("one gang is placed %v", x)
		}
	})

	t.Run("a gang waits for the member whose gate is lifted last, and then starts on lent room", func(t *testing.T) {
		s := c.scene(t)
		s.lend("8")
		member := s.gang("gated", 4)
		s.job("gated-early", 3, s.template("early", "1s", member))
		s.job("gated-late", 1, s.template("late", "1h", member, func(pod *corev1.Pod) {
			pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
		}))
		s.expectKinds("gated", map[string]int{"reclaimed": 4})
		s.job("later", 1, s.template("later", "2s", func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{sceneLabel: "none"} }))
		s.expectKinds("later", map[string]int{"ordinary": 1})
		for _, pod := range s.pods(t, s.ns) {
			if len(pod.Spec.SchedulingGates) > 0 {
				c.update(t, &pod, func() { pod.Spec.SchedulingGates = nil })
			}
		}
		s.expect("gated", map[string]int{"a": 4})
		s.expectKinds("gated", map[string]int{"reclaimed": 4})
	})

	t.Run("a gang that cannot fall back whole stays, and is told why", func(t *testing.T) {
		s := c.scene(t)
		member := s.gang("mixed", 2)
		patient := s.batch("patient", "1", member, ownedBy("other"))
		s.job("hurried", 1, s.template("hurried", "1s", member))
		if said := c.waitEvent(t, patient, "FallbackImpossible"); !strings.Contains(said[0], "pod patient has no deadline") {
			t.Errorf("it was told %q", said)
		}
		s.expectKinds("hurried", map[string]int{"reclaimed": 1})
	})
	neverForbidden(t, controller)
}
