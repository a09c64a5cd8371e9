package admission

import (
	"cmp"
	"fmt"
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	downward "k8s.io/kubernetes/pkg/api/v1/resource"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// downwardValuePrefix starts the annotations that carry numbers into downward-API files, which cannot hold a literal.
const downwardValuePrefix = "downward.gleaner.dev/"

// keepDownwardAPI replaces references to native cpu and memory, which are now zero, with the values in force.
func keepDownwardAPI(pod *corev1.Pod, original reclaimed.Original, maxLimitRatio float64) {
	inForce := map[string]*corev1.Container{}
	for container := range reclaimed.Containers(pod) {
		inForce[container.Name] = &corev1.Container{Resources: corev1.ResourceRequirements{
			Requests: original.Stated(container).List(),
			Limits:   original.ContainerLimits(container, maxLimitRatio).List(),
		}}
	}
	for container := range reclaimed.Containers(pod) {
		for i, env := range container.Env {
			if env.ValueFrom == nil || env.ValueFrom.ResourceFieldRef == nil {
				continue
			}
			ref := env.ValueFrom.ResourceFieldRef
			if value, known := downwardValue(ref, inForce[cmp.Or(ref.ContainerName, container.Name)]); known {
				container.Env[i] = corev1.EnvVar{Name: env.Name, Value: value}
			}
		}
	}
	for file := range resourceFiles(pod) {
		if value, known := downwardValue(file.ResourceFieldRef, inForce[file.ResourceFieldRef.ContainerName]); known {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, downwardValuePrefix+value, value)
			file.ResourceFieldRef = nil
			file.FieldRef = &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: fmt.Sprintf("metadata.annotations['%s']", downwardValuePrefix+value)}
		}
	}
}

// downwardValue leaves an absent limit to the kubelet, which gives the node's allocatable for a zero as for none.
func downwardValue(ref *corev1.ResourceFieldSelector, container *corev1.Container) (value string, known bool) {
	kind, name, _ := strings.Cut(ref.Resource, ".")
	for _, l := range lendables() {
		if container == nil || name != string(l.native) {
			continue
		}
		if kind == "limits" && l.amount(container.Resources.Limits[l.native]) == reclaimed.Saturated {
			return "", false
		}
		value, err := downward.ExtractContainerResourceValue(ref, container)
		return value, err == nil
	}
	return "", false
}

// resourceFiles yields the downward-API files that show a resource.
func resourceFiles(pod *corev1.Pod) iter.Seq[*corev1.DownwardAPIVolumeFile] {
	var lists [][]corev1.DownwardAPIVolumeFile
	for _, volume := range pod.Spec.Volumes {
		if volume.DownwardAPI != nil {
			lists = append(lists, volume.DownwardAPI.Items)
		}
		if volume.Projected != nil {
			for _, source := range volume.Projected.Sources {
				if source.DownwardAPI != nil {
					lists = append(lists, source.DownwardAPI.Items)
				}
			}
		}
	}
	return func(yield func(*corev1.DownwardAPIVolumeFile) bool) {
		for _, files := range lists {
			for i := range files {
				if files[i].ResourceFieldRef != nil && !yield(&files[i]) {
					return
				}
			}
		}
	}
}

// keepMemoryVolumes holds a memory emptyDir to the pod's memory limit, as the kubelet does when it can see one.
func keepMemoryVolumes(pod *corev1.Pod, original reclaimed.Original, maxLimitRatio float64) (warnings []string) {
	limit := original.PodLimits(pod, maxLimitRatio).Memory
	for _, volume := range pod.Spec.Volumes {
		dir := volume.EmptyDir
		if dir == nil || dir.Medium != corev1.StorageMediumMemory || limit == reclaimed.Saturated {
			continue
		}
		asked := dir.SizeLimit
		if asked == nil || asked.IsZero() {
			dir.SizeLimit = new(reclaimed.MemoryQuantity(limit))
		} else if reclaimed.Value(*asked) > limit {
			dir.SizeLimit = new(reclaimed.MemoryQuantity(limit))
			warnings = append(warnings, fmt.Sprintf("volume %q: its sizeLimit of %s is lowered to %s, the pod's memory limit", volume.Name, asked, dir.SizeLimit))
		}
	}
	return warnings
}

func memoryWarnings(pod *corev1.Pod, original reclaimed.Original, maxLimitRatio float64) (warnings []string) {
	for container := range reclaimed.Containers(pod) {
		asked := original[container.Name].Limits[corev1.ResourceMemory]
		if enforced := original.ContainerLimits(container, maxLimitRatio).Memory; enforced < reclaimed.Value(asked) {
			warnings = append(warnings, fmt.Sprintf("container %q: its memory limit of %s is capped at %s, which is maxLimitRatio (%g) × its request",
				container.Name, &asked, new(reclaimed.MemoryQuantity(enforced)), maxLimitRatio))
		}
	}
	return warnings
}
