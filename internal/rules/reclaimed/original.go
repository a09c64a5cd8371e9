package reclaimed

import (
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/runtime"
	strictjson "sigs.k8s.io/json"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Original holds, by container name, the cpu and memory that a pod had before Gleaner changed them.
type Original map[string]corev1.ResourceRequirements

// PodLevel is the key of the pod's own resources. No container can have this name.
const PodLevel = "(pod)"

// OriginalResources reads the pod's record. It is empty if nothing was recorded; a malformed one is an error.
func OriginalResources(pod *corev1.Pod) (Original, error) {
	text, recorded := pod.Annotations[v1alpha1.AnnotationOriginalResources]
	if !recorded {
		return Original{}, nil
	}
	original, err := parseOriginal(text)
	if err != nil {
		return nil, fmt.Errorf("malformed %s: %w", v1alpha1.AnnotationOriginalResources, err)
	}
	return original, nil
}

func parseOriginal(text string) (Original, error) {
	// Pointers show up a null, and strictness a misspelt key. Either would otherwise read as zero.
	type amounts map[corev1.ResourceName]*Quantity
	var entries map[string]*struct {
		Requests amounts `json:"requests"`
		Limits   amounts `json:"limits"`
	}
	strictErrs, err := strictjson.UnmarshalStrict([]byte(text), &entries)
	if err := errors.Join(append(strictErrs, err)...); err != nil {
		return nil, err
	}
	if entries == nil {
		return nil, errors.New("it must be a JSON object")
	}
	for container, entry := range entries {
		if entry == nil {
			return nil, fmt.Errorf("container %q must be a JSON object", container)
		}
		for _, list := range []amounts{entry.Requests, entry.Limits} {
			for name, quantity := range list {
				if !isRecorded(name) || quantity == nil || quantity.Sign() < 0 {
					return nil, fmt.Errorf("container %q has %s %s, and only cpu and memory of zero or more are recorded", container, name, quantity)
				}
			}
		}
	}
	var original Original
	err = json.Unmarshal([]byte(text), &original)
	return original, err
}

// Record notes the container's present cpu and memory, replacing any earlier entry.
func (o Original) Record(container *corev1.Container) {
	o[container.Name] = corev1.ResourceRequirements{
		Requests: recordedPart(container.Resources.Requests),
		Limits:   recordedPart(container.Resources.Limits),
	}
}

// WriteTo stores the record in the pod's annotation.
func (o Original) WriteTo(pod *corev1.Pod) {
	encoded, err := json.Marshal(o)
	runtime.Must(err) // quantities and strings always encode
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationOriginalResources, string(encoded))
}

func recordedPart(list corev1.ResourceList) corev1.ResourceList {
	part := corev1.ResourceList{}
	for name, quantity := range list {
		if isRecorded(name) {
			part[name] = quantity.DeepCopy()
		}
	}
	return part
}

func isRecorded(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory
}
