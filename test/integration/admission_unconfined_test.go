package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func privileged(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Containers[len(pod.Spec.Containers)-1].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	return pod
}

// keptOrdinary checks that a one-core pod is online with the default priority, and that it was told why.
func keptOrdinary(scheduler, why string) func(*corev1.Pod, string) error {
	return func(pod *corev1.Pod, warnings string) error {
		if !strings.Contains(warnings, why) || !strings.Contains(pod.Annotations[v1alpha1.AnnotationUnconfined], why) || ptr.Deref(pod.Spec.Priority, 0) != 0 {
			return fmt.Errorf("the pod has the warnings %q, the annotations %v and the class %q", warnings, pod.Annotations, pod.Spec.PriorityClassName)
		}
		return leftOnline(scheduler)(pod, warnings)
	}
}

func TestAPodThatCannotBeConfinedRunsAsAnOrdinaryOne(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t, "--compat=koordinator")
	isPrivileged := keptOrdinary(corev1.DefaultSchedulerName, "is privileged")
	converted := func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") }

	t.Run("however it opts in", func(t *testing.T) {
		namespace := c.fresh(t)
		onHost := optedInPod(namespace, "on-host", "1", "1Gi")
		onHost.Spec.HostNetwork = true
		c.admitsEventually(t, onHost, keptOrdinary(corev1.DefaultSchedulerName, "hostNetwork"))

		classed := optedInPod(namespace, "classed", "1", "1Gi")
		classed.Labels = map[string]string{v1alpha1.LabelClass: v1alpha1.ClassReclaimed}
		classed.Annotations = map[string]string{v1alpha1.AnnotationSuppressionTolerance: "2"}
		classed.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedLow
		c.create(t, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "koord-batch"}, Value: 5000})
		peer := sandbox.Pod(namespace, "peer", "1", "1Gi")
		peer.Labels = map[string]string{"koordinator.sh/qosClass": "BE"}
		peer.Spec.SchedulerName, peer.Spec.PriorityClassName = "koord-scheduler", "koord-batch"
		for _, pod := range []*corev1.Pod{classed, peer, sandbox.ReclaimedPod(namespace, "by-name", "1", "1Gi")} {
			c.admitsEventually(t, privileged(pod), isPrivileged)
		}
	})

	t.Run("a gang's member stays with the scheduler that knows its gang", func(t *testing.T) {
		member := privileged(optedInPod(c.fresh(t), "member", "1", "1Gi"))
		member.Labels = map[string]string{podgroup.PodGroupLabel: "gang"}
		c.admitsEventually(t, member, keptOrdinary(v1alpha1.SchedulerName, "is privileged"))
	})

	t.Run("a privileged sidecar that is injected later undoes the conversion", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLaterWebhook(t, namespace, func(pod *corev1.Pod) {
			injectProxy(pod)
			privileged(pod)
		})
		c.admitsEventually(t, optedInPod(namespace, "job", "1", "1Gi"), keptOrdinary(corev1.DefaultSchedulerName, `"proxy" is privileged`))
	})

	t.Run("a webhook that hides it until after the last pass is refused", func(t *testing.T) {
		namespace := c.fresh(t)
		c.addLaterWebhook(t, namespace, func(pod *corev1.Pod) {
			if len(pod.Spec.Containers) > 1 {
				privileged(pod)
			}
			injectProxy(pod)
		})
		c.refusesEventually(t, optedInPod(namespace, "job", "1", "1Gi"), "must stay within its limits")
	})

	t.Run("the annotation alone keeps no pod ordinary", func(t *testing.T) {
		pod := optedInPod(c.fresh(t), "job", "1", "1Gi")
		pod.Annotations = map[string]string{v1alpha1.AnnotationUnconfined: "copied"}
		c.admitsEventually(t, pod, converted)
	})

	t.Run("its owner is told when it applies the Job, by an event, and by explain", func(t *testing.T) {
		namespace := c.fresh(t)
		pod := privileged(optedInPod(namespace, "build-1", "1", "1Gi"))
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "build"}}
		job.Spec.Template.Spec = *pod.Spec.DeepCopy()
		job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
		cronJob := &batchv1.CronJob{ObjectMeta: job.ObjectMeta, Spec: batchv1.CronJobSpec{Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: job.Spec}}}
		for resource, object := range map[string]client.Object{"jobs": job, "cronjobs": cronJob} {
			eventually(t, func() error {
				result := c.Clientset.BatchV1().RESTClient().Post().Namespace(namespace).Resource(resource).Param("dryRun", metav1.DryRunAll).Body(object).Do(t.Context())
				if warnings := fmt.Sprint(result.Warnings()); !strings.Contains(warnings, "is privileged") {
					return errors.Join(fmt.Errorf("%s get the warnings %s", resource, warnings), result.Error())
				}
				return nil
			})
		}

		c.create(t, job)
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
		c.create(t, pod)
		eventually(t, func() error {
			var events corev1.EventList
			err := c.Client.List(t.Context(), &events, client.InNamespace(namespace), client.MatchingFields{"involvedObject.uid": string(job.UID), "reason": "Unconfined"})
			if len(events.Items) == 0 {
				return errors.Join(errors.New("the Job has no event"), err)
			}
			return nil
		})
		c.gleaner(t, "explain", "-n", namespace, "job/build").says(t, 0, "1 Online", `cannot confine it: container "main" is privileged`, "allowUnconfined")
	})

	t.Run("a reclaimed pod can be debugged, but not with privilege", func(t *testing.T) {
		namespace := c.fresh(t)
		job, service := optedInPod(namespace, "job", "1", "1Gi"), sandbox.Pod(namespace, "service", "1", "1Gi")
		c.create(t, job, service)
		debug := func(pod *corev1.Pod, privileged bool) error {
			pod = pod.DeepCopy()
			pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
				Name: "debug", Image: "busybox", SecurityContext: &corev1.SecurityContext{Privileged: &privileged},
			}}}
			_, err := c.Clientset.CoreV1().Pods(namespace).UpdateEphemeralContainers(t.Context(), pod.Name, pod, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		}
		must(t, errors.Join(debug(job, false), debug(service, true), refusedWith(debug(job, true), `container "debug" is privileged`)))
	})

	t.Run("unless the policy allows it", func(t *testing.T) {
		pod := privileged(optedInPod(c.fresh(t), "job", "1", "1Gi"))
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.AllowUnconfined = true })
		c.admitsEventually(t, pod, converted)
		c.create(t, pod)
		c.gleaner(t, "explain", "-n", pod.Namespace, "job").says(t, 0, "can escape its limits")
		must(t, c.gleaner(t, "doctor").lacks("can escape their limits", pod.Namespace+"/job"))
	})

	neverForbidden(t, controller)
}
