package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// withDeadline is a pod as an owner makes it from a template.
func withDeadline(namespace, name, owner, after string) *corev1.Pod {
	pod := optedInPod(namespace, name, "1", "1Gi")
	pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedLow
	pod.Annotations = map[string]string{v1alpha1.AnnotationFallbackAfter: after, v1alpha1.AnnotationSuppressionTolerance: "2"}
	if owner != "" {
		pod.Finalizers = []string{"test.gleaner.dev/keep"} // so that its eviction can be seen
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: owner, UID: types.UID(owner), Controller: new(true)}}
	}
	return pod
}

func (c cluster) waitEvicted(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		if c.get(t, pod); pod.DeletionTimestamp == nil || !reclaimed.Evicted(pod) {
			return fmt.Errorf("pod %s has not been evicted", pod.Name)
		}
		return nil
	})
}

// waitEvent returns the messages of the pod's events with this reason, once there is one.
func (c cluster) waitEvent(t *testing.T, pod *corev1.Pod, reason string) (messages []string) {
	t.Helper()
	eventually(t, func() error {
		var events corev1.EventList
		must(t, c.Client.List(t.Context(), &events, client.InNamespace(pod.Namespace), client.MatchingFields{"involvedObject.name": pod.Name, "reason": reason}))
		if len(events.Items) == 0 {
			return fmt.Errorf("pod %s has no event %s", pod.Name, reason)
		}
		for _, event := range events.Items {
			messages = append(messages, event.Message)
		}
		return nil
	})
	return messages
}

func TestFallback(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	controller := c.controller(t)
	ns := c.namespace(t)

	t.Run("each pod that is removed has one ordinary replacement, across a restart", func(t *testing.T) {
		placed, bare, patient := withDeadline(ns, "placed", "job", "1s"), withDeadline(ns, "bare", "", "1s"), withDeadline(ns, "patient", "job", "1h")
		placed.Spec.NodeName = "somewhere"
		late := []*corev1.Pod{withDeadline(ns, "late-1", "job", "2s"), withDeadline(ns, "late-2", "job", "2s")}
		c.create(t, placed, bare, patient, late[0], late[1])
		for _, pod := range late {
			c.waitEvicted(t, pod)
		}
		c.waitEvent(t, bare, "FallbackImpossible")
		showsMetric(t, controller, fmt.Sprintf(`gleaner_controller_team_fallbacks_total{team=%q} 2`, ns))
		for _, pod := range []*corev1.Pod{placed, bare, patient} {
			if c.get(t, pod); pod.DeletionTimestamp != nil {
				t.Errorf("pod %s was removed", pod.Name)
			}
		}
		neverForbidden(t, controller)
		controller.Kill()
		must(t, controller.Start(t.Context()))
		must(t, c.WaitForWebhook(t.Context()))

		must(t, c.Client.Create(t.Context(), withDeadline(ns, "rehearsed", "job", "1h"), client.DryRunAll))
		stranger := withDeadline(ns, "stranger", "other-job", "1h")
		if c.create(t, stranger); !reclaimed.Is(stranger) {
			t.Error("another owner's pod fell back")
		}
		var all sync.WaitGroup
		next, errs := make([]*corev1.Pod, 6), make([]error, 6)
		for i := range next {
			next[i] = withDeadline(ns, fmt.Sprint("next-", i), "job", "1h")
			all.Go(func() { errs[i] = c.Client.Create(t.Context(), next[i]) })
		}
		all.Wait()
		must(t, errors.Join(errs...))
		ordinary := 0
		for _, pod := range next {
			if !reclaimed.Is(pod) {
				ordinary++
				must(t, leftOnline(corev1.DefaultSchedulerName)(pod, ""))
				if *pod.Spec.Priority != 0 || pod.Labels[v1alpha1.LabelFellBack] != "true" {
					t.Errorf("a replacement has priority %d and labels %v", *pod.Spec.Priority, pod.Labels)
				}
			}
		}
		var tickets coordinationv1.LeaseList
		must(t, c.Client.List(t.Context(), &tickets, client.HasLabels{ticket.LabelOwner}))
		if ordinary != 2 || len(tickets.Items) != 0 {
			t.Errorf("%d pods are ordinary and %d tickets are left, want 2 and none", ordinary, len(tickets.Items))
		}
		c.gleaner(t, "explain", "-n", ns, "job/job").says(t, 0, "has 10 pods: 2 Evicted, 2 FellBack, 5 Pending, 1 Placed", "found no room within its gleaner.dev/fallback-after")
	})

	t.Run("the ordinary pod is the replacement of the one that was removed, and not its owner's next step", func(t *testing.T) {
		step := func(name, cpu, index, after string) *corev1.Pod {
			pod := withDeadline(ns, name, "workflow", after)
			pod.Spec.Containers[0].Resources = sandbox.Pod("", "", cpu, "1Gi").Spec.Containers[0].Resources
			pod.Annotations[batchv1.JobCompletionIndexAnnotation] = index
			c.create(t, pod)
			return pod
		}
		c.waitEvicted(t, step("large", "16", "0", "1ms"))
		small, other, retry := step("small", "100m", "0", "1h"), step("other-index", "16", "1", "1h"), step("retry", "16", "0", "1h")
		if reclaimed.FellBack(small) || reclaimed.FellBack(other) || !reclaimed.FellBack(retry) {
			t.Errorf("the small step has the labels %v, another index %v, and the retry %v", small.Labels, other.Labels, retry.Labels)
		}
	})

	t.Run("the ticket of a pod that was stored without a key is good for any pod of its owner", func(t *testing.T) {
		stored := withDeadline(ns, "stored", "earlier", "1h")
		c.create(t, stored)
		c.update(t, stored, func() {
			delete(stored.Annotations, reclaimed.AnnotationFallbackKey)
			stored.Annotations[v1alpha1.AnnotationFallbackAfter] = "1ms"
		})
		c.waitEvicted(t, stored)
		next := withDeadline(ns, "after-stored", "earlier", "1h")
		if c.create(t, next); !reclaimed.FellBack(next) {
			t.Errorf("its labels are %v", next.Labels)
		}
	})

	t.Run("a deadline counts from the lifting of a gate, and waits while room is reserved", func(t *testing.T) {
		gated := func(name, after string) *corev1.Pod {
			pod := withDeadline(ns, name, name, after)
			pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
			c.create(t, pod)
			return pod
		}
		lifted, nominated := gated("lifted", "2s"), gated("nominated", "1ms")
		c.updateStatus(t, nominated, func(status *corev1.PodStatus) { status.NominatedNodeName = "somewhere" })
		c.update(t, nominated, func() { nominated.Spec.SchedulingGates = nil })
		later := withDeadline(ns, "later", "later", "3s")
		c.create(t, later)
		c.waitEvicted(t, later)
		c.gleaner(t, "explain", "-n", ns, "lifted").says(t, 0, "does not count the time behind a scheduling gate")
		c.gleaner(t, "explain", "-n", ns, "nominated").says(t, 0, "so it stays past its deadline")

		liftedAt := time.Now().Truncate(time.Second)
		c.update(t, lifted, func() { lifted.Spec.SchedulingGates = nil })
		c.updateStatus(t, nominated, func(status *corev1.PodStatus) { status.NominatedNodeName = "" })
		c.waitEvicted(t, nominated)
		c.waitEvicted(t, lifted)
		if waited := lifted.DeletionTimestamp.Sub(liftedAt); waited < 2*time.Second {
			t.Errorf("it was removed %s after its gate was lifted", waited)
		}
	})

	t.Run("a pod that is placed while it is being removed is counted by its Job again", func(t *testing.T) {
		probe, pod := sandbox.Pod(ns, "probe", "", ""), withDeadline(ns, "just-in-time", "racing", "1ms")
		c.create(t, probe)
		defer c.refuseEvictions(t, probe)()
		pod.Finalizers = []string{batchv1.JobTrackingFinalizer}
		c.create(t, pod)
		waitTracked := func(want bool) {
			eventually(t, func() error {
				if c.get(t, pod); slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) != want {
					return fmt.Errorf("its finalizers are %v", pod.Finalizers)
				}
				return nil
			})
		}
		waitTracked(false)
		must(t, c.Client.SubResource("binding").Create(t.Context(), pod, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "somewhere"}}))
		waitTracked(true)
	})

	t.Run("a malformed deadline is refused", func(t *testing.T) {
		for _, text := range []string{"30", "soon", "-1m", "0s", ""} {
			c.refusesEventually(t, withDeadline(ns, "malformed", "job", text), `such as "30m"`)
		}
	})

	t.Run("whoever applies a Job whose retries a removal would use is warned", func(t *testing.T) {
		var said strings.Builder
		config := rest.CopyConfig(c.Config)
		config.WarningHandler = rest.NewWarningWriter(&said, rest.WarningWriterOptions{})
		warned, err := client.New(config, client.Options{})
		must(t, err)
		onDisruption := func(action batchv1.PodFailurePolicyAction) *batchv1.PodFailurePolicy {
			return &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
			}}}
		}
		byIndex := func(retries int32, policy *batchv1.PodFailurePolicy) batchv1.JobSpec {
			return batchv1.JobSpec{CompletionMode: new(batchv1.IndexedCompletion), Completions: new(int32(7)), BackoffLimitPerIndex: &retries, PodFailurePolicy: policy}
		}
		for name, test := range map[string]struct {
			spec   batchv1.JobSpec
			warned bool
		}{
			"defaults":      {batchv1.JobSpec{}, false},
			"no-retries":    {batchv1.JobSpec{BackoffLimit: new(int32(0))}, false},
			"none-by-index": {byIndex(0, nil), false},
			"by-index":      {byIndex(1, nil), false}, // admission adds the rule
			"ignores":       {byIndex(1, onDisruption("Ignore")), false},
			"fails":         {byIndex(1, onDisruption("FailJob")), true},
		} {
			pod, meta := withDeadline(ns, "", "", "1h"), metav1.ObjectMeta{Namespace: ns, Name: name}
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			test.spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec}
			for _, object := range []client.Object{
				&batchv1.Job{ObjectMeta: meta, Spec: test.spec},
				&batchv1.CronJob{ObjectMeta: meta, Spec: batchv1.CronJobSpec{Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: test.spec}}},
			} {
				eventually(t, func() error { // the webhook fails open
					said.Reset()
					if must(t, warned.Create(t.Context(), object.DeepCopyObject().(client.Object), client.DryRunAll)); strings.Contains(said.String(), "uses a retry") != test.warned {
						return fmt.Errorf("%T %s got the warnings %q", object, name, said.String())
					}
					return nil
				})
			}
		}
	})

	t.Run("a Ray head stays online, and so does a pod with the label, whatever else its template says", func(t *testing.T) {
		for key, value := range map[string]string{"ray.io/node-type": "head", v1alpha1.LabelClass: v1alpha1.ClassOnline} {
			pod := withDeadline(ns, "online", "", "1h")
			pod.Labels = map[string]string{key: value}
			c.admitsEventually(t, pod, func(admitted *corev1.Pod, warnings string) error {
				if *admitted.Spec.Priority != 0 || !strings.Contains(warnings, "is for reclaimed pods") || !strings.Contains(warnings, "is dropped") {
					return fmt.Errorf("its priority is %d, and the warnings are %q", *admitted.Spec.Priority, warnings)
				}
				return leftOnline(v1alpha1.SchedulerName)(admitted, "")
			})
		}
	})
}

func TestAGangThatStaysShortIsReleased(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	controller := c.controller(t, "--gang-release-after=1s")
	s := c.scene(t)
	start := func(name string) (pods []*corev1.Pod) {
		member := s.gang(name, 3)
		return append(pods, s.service(name+"-driver", "1", member, s.on("a")), s.batch(name+"-1", "1", member, s.on("a")), s.batch(name+"-2", "1", member, s.on("a")))
	}
	finishing, cleaned, broken := start("finishing"), start("cleaned"), start("broken")
	must(t, c.FinishPod(t.Context(), finishing[1]))
	s.batch("finishing-extra", "1", memberOf("finishing"))
	must(t, c.FinishPod(t.Context(), cleaned[1]))
	s.remove(t, cleaned[1])
	must(t, c.Client.SubResource("eviction").Create(t.Context(), broken[1], &policyv1.Eviction{}))
	s.remove(t, broken[1])

	c.waitEvicted(t, broken[2])
	c.waitEvent(t, broken[2], reclaimed.EventGangReleased)
	showsMetric(t, controller, fmt.Sprintf(`gleaner_controller_team_evictions_total{team=%q} 2`, s.ns))
	for _, pod := range []*corev1.Pod{broken[0], finishing[2], cleaned[2]} {
		if c.get(t, pod); pod.DeletionTimestamp != nil {
			t.Errorf("pod %s was evicted", pod.Name)
		}
	}
	neverForbidden(t, controller)
}
