package integration

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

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
)

// withDeadline is a pod as an owner makes it from a template.
func withDeadline(namespace, name, owner, after string) *corev1.Pod {
	pod := optedInPod(namespace, name, "1", "1Gi")
	pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedLow
	pod.Annotations = map[string]string{v1alpha1.AnnotationFallbackAfter: after, v1alpha1.AnnotationSuppressionTolerance: "2"}
	if owner != "" {
		pod.Finalizers = []string{batchv1.JobTrackingFinalizer}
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

	t.Run("a malformed deadline is refused", func(t *testing.T) {
		for _, text := range []string{"30", "soon", "-1m", "0s", ""} {
			c.refusesEventually(t, withDeadline(ns, "malformed", "job", text), `such as "30m"`)
		}
	})

	t.Run("whoever applies a Job that the removal would fail is warned", func(t *testing.T) {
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
		for name, test := range map[string]struct {
			spec  batchv1.JobSpec
			fails bool
		}{
			"defaults":   {batchv1.JobSpec{}, false},
			"no-retries": {batchv1.JobSpec{BackoffLimit: new(int32(0))}, true},
			"many-pods":  {batchv1.JobSpec{Parallelism: new(int32(7))}, true},
			"ignores":    {batchv1.JobSpec{BackoffLimit: new(int32(0)), PodFailurePolicy: onDisruption("Ignore")}, false},
			"fails":      {batchv1.JobSpec{PodFailurePolicy: onDisruption("FailJob")}, true},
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
					if must(t, warned.Create(t.Context(), object.DeepCopyObject().(client.Object), client.DryRunAll)); strings.Contains(said.String(), "would fail the Job") != test.fails {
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
