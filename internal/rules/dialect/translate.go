package dialect

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Translate rewrites the pod as its owner would have written it for Gleaner, with ordinary cpu and memory.
func (d *Dialect) Translate(pod *corev1.Pod) (warnings []string, err error) {
	lost := d.lost(pod)
	for container := range reclaimed.Containers(pod) {
		for _, name := range d.cpu {
			moveToNative(&container.Resources, name, corev1.ResourceCPU, reclaimed.CPUQuantity)
		}
		for _, name := range d.memory {
			moveToNative(&container.Resources, name, corev1.ResourceMemory, reclaimed.MemoryQuantity)
		}
	}
	warnings, err = d.translateRest(pod)
	return append(lost, warnings...), err
}

func moveToNative(resources *corev1.ResourceRequirements, from, to corev1.ResourceName, quantity func(int64) resource.Quantity) {
	// With the peer's request and no limit of the peer's, a native limit can only be a LimitRange's default.
	if _, requested := resources.Requests[from]; requested {
		delete(resources.Limits, to)
	}
	for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		amount, given := list[from]
		if !given {
			continue
		}
		delete(list, from)
		if amount.Sign() > 0 { // a negative amount stays, to be refused
			amount = quantity(reclaimed.Value(amount))
		}
		list[to] = amount
	}
}

// lost says what the pod's owner wrote that the translation ignores or overwrites.
func (d *Dialect) lost(pod *corev1.Pod) (warnings []string) {
	for _, key := range d.unread {
		if pod.Labels[key] != "" || pod.Annotations[key] != "" {
			warnings = append(warnings, key+" has no effect: Gleaner does not read it")
		}
	}
	for container := range reclaimed.Containers(pod) {
		requests := container.Resources.Requests
		native := reclaimed.FromList(requests).Add(reclaimed.FromList(container.Resources.Limits))
		for _, name := range slices.Concat(d.cpu, d.memory) {
			isCPU := slices.Contains(d.cpu, name)
			if _, given := requests[name]; given && (isCPU && native.CPU > 0 || !isCPU && native.Memory > 0) {
				warnings = append(warnings, fmt.Sprintf("container %q: %s replaces its native request and limit", container.Name, name))
			}
		}
	}
	return warnings
}

// translateKoordinatorPriority keeps mid above batch, and batch above free. Batch takes the conversion's own default.
func translateKoordinatorPriority(pod *corev1.Pod) ([]string, error) {
	class, labelled := pod.Labels["koordinator.sh/priority-class"]
	if priority := pod.Spec.Priority; priority != nil && *priority < 0 {
		return nil, nil
	} else if priority != nil && !labelled {
		class = map[int32]string{3: "koord-free", 7: "koord-mid"}[*priority/1000]
	}
	switch class {
	case "koord-free":
		return reclaimed.SetPriorityClass(pod, v1alpha1.PriorityClassReclaimedLow), nil
	case "koord-mid":
		return reclaimed.SetPriorityClass(pod, v1alpha1.PriorityClassReclaimedHigh), nil
	}
	return nil, nil
}

const katalystCPUEnhancement = "katalyst.kubewharf.io/cpu_enhancement"

// translateKatalystTolerance refuses what Katalyst would silently read as its cap. Gleaner's own annotation wins.
func translateKatalystTolerance(pod *corev1.Pod) (warnings []string, err error) {
	text := pod.Annotations[katalystCPUEnhancement]
	if _, own := pod.Annotations[v1alpha1.AnnotationSuppressionTolerance]; own || text == "" {
		return nil, nil
	}
	const example = `{"suppression_tolerance_rate":"1.5"}`
	var enhancement map[string]string
	if err := json.Unmarshal([]byte(text), &enhancement); err != nil {
		return nil, fmt.Errorf("%s does not parse as a JSON object of strings, such as %s: %w", katalystCPUEnhancement, example, err)
	}
	stated, given := enhancement["suppression_tolerance_rate"]
	if !given {
		return nil, nil
	}
	rate, err := strconv.ParseFloat(stated, 64)
	switch {
	case err != nil || math.IsNaN(rate):
		return nil, fmt.Errorf("%s: suppression_tolerance_rate %q does not parse as a number, as in %s", katalystCPUEnhancement, stated, example)
	case math.IsInf(rate, 1):
		return nil, nil
	case rate < 1:
		rate, warnings = 1, []string{fmt.Sprintf("suppression_tolerance_rate %q is below 1, and becomes 1", stated)}
	}
	pod.Annotations[v1alpha1.AnnotationSuppressionTolerance] = strconv.FormatFloat(rate, 'g', -1, 64)
	return warnings, nil
}
