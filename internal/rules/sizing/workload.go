package sizing

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

var (
	// A CronJob's Jobs end in the minute for which they are scheduled.
	scheduledAt = regexp.MustCompile(`-[0-9]{8,}$`)
	// Argo names a workflow after its template or its schedule, and numbers the groups, items and retries of its steps.
	argoInstance = regexp.MustCompile(`-([a-z0-9]{5}|[0-9]{8,})$`)
	argoNumbers  = regexp.MustCompile(`\[[0-9]+\]|\(.*\)`)
)

// Workload names, within its namespace, the work of which the pod is one run.
func Workload(pod *corev1.Pod) string {
	if name := pod.Labels[v1alpha1.LabelWorkload]; name != "" {
		return name
	}
	// An engine's owner is one instance of a workflow, whose steps are not alike.
	if step := stepOf(pod); step != "" {
		return step
	}
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner == nil:
		requests, _ := reclaimed.Requested(pod)
		var images []string
		for container := range reclaimed.Containers(pod) {
			images = append(images, container.Image)
		}
		return fmt.Sprintf("%s with %s and %s", strings.Join(images, ","), new(reclaimed.CPUQuantity(requests.CPU)), new(reclaimed.MemoryQuantity(requests.Memory)))
	case owner.Kind == "ReplicaSet" && pod.Labels["pod-template-hash"] != "":
		return "Deployment/" + strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	default:
		return OfOwner(owner.Kind, owner.Name)
	}
}

// OfOwner names the workload of an owner's pods.
func OfOwner(kind, name string) string {
	if kind == "Job" && scheduledAt.MatchString(name) {
		return "CronJob/" + scheduledAt.ReplaceAllString(name, "")
	}
	return kind + "/" + name
}

func stepOf(pod *corev1.Pod) string {
	labels, annotations := pod.Labels, pod.Annotations
	switch argo := labels["workflows.argoproj.io/workflow"]; {
	case labels["dag_id"] != "" && labels["task_id"] != "":
		return "Airflow/" + labels["dag_id"] + "/" + labels["task_id"]
	case argo != "":
		step := strings.TrimPrefix(annotations["workflows.argoproj.io/node-name"], argo)
		return "Argo/" + argoInstance.ReplaceAllString(argo, "") + argoNumbers.ReplaceAllString(step, "")
	case labels["spark-app-name"] != "":
		return "Spark/" + labels["spark-app-name"] + "/" + labels["spark-role"]
	case labels["tekton.dev/pipelineTask"]+labels["tekton.dev/task"] != "":
		return "Tekton/" + labels["tekton.dev/pipeline"] + "/" + labels["tekton.dev/pipelineTask"] + "/" + labels["tekton.dev/task"]
	case labels["nextflow.io/processName"] != "":
		return "Nextflow/" + labels["nextflow.io/processName"]
	case annotations["job.runner.gitlab.com/name"] != "":
		return "GitLab/" + annotations["project.runner.gitlab.com/id"] + "/" + annotations["job.runner.gitlab.com/name"]
	default:
		return ""
	}
}

// Source is a pod's AnnotationSizedFrom.
type Source struct {
	Workload string `json:"workload"`
	// Key stands for the workload in reports and records.
	Key  string `json:"key"`
	Runs int    `json:"runs"`
}

// SourceFor begins that of a new pod. An operator's pods of different roles have one owner, and are told apart by their first container.
func SourceFor(pod *corev1.Pod) Source {
	name, hash := Workload(pod), fnv.New64a()
	fmt.Fprintln(hash, name)
	if len(pod.Spec.Containers) > 0 && pod.Labels[v1alpha1.LabelWorkload] == "" {
		fmt.Fprintln(hash, pod.Spec.Containers[0].Name)
	}
	return Source{Workload: fmt.Sprintf("%.120s", name), Key: strconv.FormatUint(hash.Sum64(), 36)}
}

// SourceOf reports false for a pod that is lent what it requests, whatever it uses.
func SourceOf(pod *corev1.Pod) (source Source, sized bool) {
	const longestKey = 13
	text := pod.Annotations[v1alpha1.AnnotationSizedFrom]
	sized = text != "" && json.Unmarshal([]byte(text), &source) == nil
	return source, sized && source.Key != "" && len(source.Key) <= longestKey
}

// WriteTo stores it in the pod's annotation.
func (s Source) WriteTo(pod *corev1.Pod) {
	encoded, _ := json.Marshal(s) // strings and numbers always encode
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationSizedFrom, string(encoded))
}
