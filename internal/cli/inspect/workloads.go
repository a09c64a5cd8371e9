package inspect

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Workload is an object of one of Kubernetes' own kinds that makes pods.
type Workload struct {
	*metav1.ObjectMeta
	Kind     string
	Template *corev1.PodTemplateSpec
	// Job is that of a Job or a CronJob.
	Job *batchv1.JobSpec
}

// Derived reports whether the object's owner is a Workload, which speaks for it.
func Derived(object *metav1.ObjectMeta) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner != nil && slices.Contains([]string{"apps/v1", "batch/v1"}, owner.APIVersion)
}

// EachWorkload visits those of every namespace, but for Jobs that have ended.
func EachWorkload(ctx context.Context, c client.Reader, visit func(Workload)) error {
	return errors.Join(
		EachPage(ctx, c, func(page *appsv1.DeploymentList) {
			for _, w := range page.Items {
				visit(Workload{&w.ObjectMeta, "Deployment", &w.Spec.Template, nil})
			}
		}),
		EachPage(ctx, c, func(page *appsv1.ReplicaSetList) {
			for _, w := range page.Items {
				visit(Workload{&w.ObjectMeta, "ReplicaSet", &w.Spec.Template, nil})
			}
		}),
		EachPage(ctx, c, func(page *appsv1.StatefulSetList) {
			for _, w := range page.Items {
				visit(Workload{&w.ObjectMeta, "StatefulSet", &w.Spec.Template, nil})
			}
		}),
		EachPage(ctx, c, func(page *appsv1.DaemonSetList) {
			for _, w := range page.Items {
				visit(Workload{&w.ObjectMeta, "DaemonSet", &w.Spec.Template, nil})
			}
		}),
		EachPage(ctx, c, func(page *batchv1.CronJobList) {
			for _, w := range page.Items {
				visit(Workload{&w.ObjectMeta, "CronJob", &w.Spec.JobTemplate.Spec.Template, &w.Spec.JobTemplate.Spec})
			}
		}),
		EachPage(ctx, c, func(page *batchv1.JobList) {
			for _, w := range page.Items {
				if !slices.ContainsFunc(w.Status.Conditions, isJobEnd) {
					visit(Workload{&w.ObjectMeta, "Job", &w.Spec.Template, &w.Spec})
				}
			}
		}),
	)
}

func isJobEnd(condition batchv1.JobCondition) bool {
	return (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) && condition.Status == corev1.ConditionTrue
}
