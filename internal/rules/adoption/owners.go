package adoption

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// waitsInDeadline keeps a wait for lent room to a tenth of a Job's deadline.
	waitsInDeadline = 10

	retried = "it is a retry, and its owner has only so many"
)

var tektonRetry = regexp.MustCompile(`-retry[0-9]+$`)

// whyNoSecondRun says why the pod's owner might not survive its eviction. An owner of an unknown kind is trusted, since the rule names it.
func whyNoSecondRun(rule *v1alpha1.AdoptionRule, pod *corev1.Pod, owner Owner) string {
	switch ref := metav1.GetControllerOfNoCopy(pod); {
	case ref == nil:
		return ""
	case ref.Kind == "DaemonSet":
		return "a DaemonSet's pod must run on its node, whatever that lends"
	case ref.Kind == "Job" && owner.Job == nil:
		return "its Job cannot be read"
	case ref.Kind == "Job":
		return whyJobFails(owner.Job, pod, FallbackAfter(rule))
	case ref.Kind == "Workflow":
		return whyArgoFails(pod)
	case ref.Kind == "TaskRun" && owner.Retries == 0:
		return "an eviction would fail its TaskRun, which has no retries"
	case ref.Kind == "TaskRun" && tektonRetry.MatchString(pod.Name):
		return retried
	default:
		return ""
	}
}

func whyJobFails(job *batchv1.Job, pod *corev1.Pod, wait time.Duration) string {
	const defaultRetries = 6
	spec := &job.Spec
	retries, atRisk := ptr.Deref(spec.BackoffLimit, defaultRetries), ptr.Deref(spec.Parallelism, 1)
	atRisk, spent := min(atRisk, ptr.Deref(spec.Completions, atRisk)), job.Status.Failed > 0
	if spec.BackoffLimitPerIndex != nil {
		retries, atRisk, spent = *spec.BackoffLimitPerIndex, 1, reclaimed.CarriesRetries(pod)
	}
	if own, _ := reclaimed.FallbackAfter(pod.Annotations); own > 0 {
		wait = own
	}
	switch deadline := spec.ActiveDeadlineSeconds; {
	case retries == 0:
		return "its Job allows no retry, so a second run may not be safe"
	case deadline != nil && float64(*deadline) < waitsInDeadline*wait.Seconds():
		return fmt.Sprintf("its Job's activeDeadlineSeconds is less than %d times the %s that it may wait", waitsInDeadline, wait)
	case reclaimed.IgnoresDisruptions(spec):
		return ""
	case spec.PodFailurePolicy != nil:
		return "its Job's podFailurePolicy does not ignore the condition DisruptionTarget"
	case spent:
		return retried
	case retries/2 < atRisk:
		return "evictions could use more than half of its Job's backoffLimit, and only a new Job with restartPolicy: Never can ignore them"
	default:
		return ""
	}
}

// whyArgoFails reads the step's template from the pod. Argo takes a deleted pod for an error, which it does not retry by default.
func whyArgoFails(pod *corev1.Pod) string {
	var template struct {
		RetryStrategy struct {
			Limit                   *intstr.IntOrString
			RetryPolicy, Expression string
		}
	}
	for container := range reclaimed.Containers(pod) {
		for _, env := range container.Env {
			if env.Name == "ARGO_TEMPLATE" {
				_ = json.Unmarshal([]byte(env.Value), &template) // one that cannot be read has no retries
			}
		}
	}
	switch retry := template.RetryStrategy; {
	case retry.RetryPolicy != "Always" && retry.RetryPolicy != "OnError" || retry.Expression != "" || retry.Limit != nil && retry.Limit.IntValue() < 1:
		return "an eviction would fail its step, whose retryStrategy needs the retryPolicy Always or OnError"
	case !strings.HasSuffix(pod.Annotations["workflows.argoproj.io/node-name"], "(0)"):
		return retried
	default:
		return ""
	}
}
