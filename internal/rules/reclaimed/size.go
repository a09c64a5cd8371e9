package reclaimed

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// What is lent to a container that requests none, in millicores and bytes.
const (
	DefaultCPU    = 100
	DefaultMemory = 128 << 20
)

func defaultSize() Resources { return Resources{CPU: DefaultCPU, Memory: DefaultMemory} }

// readLent gives the default size to a pod whose annotation cannot be read.
func readLent(pod *corev1.Pod) Resources {
	var written struct {
		CPU    *Quantity `json:"cpu"`
		Memory *Quantity `json:"memory"`
	}
	if json.Unmarshal([]byte(pod.Annotations[v1alpha1.AnnotationLent]), &written) != nil || written.CPU == nil || written.Memory == nil {
		return defaultSize()
	}
	size := Resources{CPU: MilliValue(written.CPU.Quantity), Memory: Value(written.Memory.Quantity)}
	if size == (Resources{}) {
		return defaultSize()
	}
	return size
}

// WriteLent records what is lent to the whole pod.
func WriteLent(pod *corev1.Pod, size Resources) {
	text := fmt.Sprintf(`{"cpu":"%s","memory":"%s"}`, new(CPUQuantity(size.CPU)), new(MemoryQuantity(size.Memory)))
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationLent, text)
}

// Stated returns what a container requests as it was written. A limit without a request counts as one.
func (o Original) Stated(container *corev1.Container) Resources {
	own := o[container.Name]
	return ContainerRequests(container).Or(FromList(own.Requests)).Or(FromList(own.Limits))
}

// ContainerSize is Stated, with the default for a resource that neither the container nor the pod states.
func (o Original) ContainerSize(container *corev1.Container) Resources {
	shared := FromList(o[PodLevel].Requests).Or(FromList(o[PodLevel].Limits))
	unstated := defaultSize()
	if shared.CPU > 0 {
		unstated.CPU = 0
	}
	if shared.Memory > 0 {
		unstated.Memory = 0
	}
	return o.Stated(container).Or(unstated)
}

// Size returns what the pod requests as it was written, without its overhead. As in Kubernetes, a pod-level limit
// counts as the request only where neither the pod nor a container has one.
func (o Original) Size(pod *corev1.Pod) Resources {
	containers, shared := aggregate(pod, o.ContainerSize), FromList(o[PodLevel].Requests)
	return containers.Most(shared).Or(FromList(o[PodLevel].Limits))
}

// aggregate adds up an amount of each container as Kubernetes does, in which init containers run one after another.
func aggregate(pod *corev1.Pod, amount func(*corev1.Container) Resources) Resources {
	copied := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: slices.Clone(pod.Spec.InitContainers), Containers: slices.Clone(pod.Spec.Containers)}}
	for container := range Containers(copied) {
		container.Resources = corev1.ResourceRequirements{Requests: amount(container).List()}
	}
	return FromList(resourcehelper.AggregateContainerRequests(copied, resourcehelper.PodResourcesOptions{}))
}

// Requested returns what a pod requests as it was written, with its overhead, whether or not it has been converted.
// unstated says whether some container is lent the default CPU.
func Requested(pod *corev1.Pod) (requests Resources, unstated bool) {
	original := Original{}
	if Is(pod) {
		original, _ = OriginalResources(pod) // one that is malformed counts as absent
	} else {
		for container := range Containers(pod) {
			original.Record(container)
		}
		if shared := pod.Spec.Resources; shared != nil {
			original.Record(&corev1.Container{Name: PodLevel, Resources: *shared})
		}
	}
	for container := range Containers(pod) {
		unstated = unstated || original.ContainerSize(container).CPU != original.Stated(container).CPU
	}
	return original.Size(pod).Add(FromList(pod.Spec.Overhead)), unstated
}
