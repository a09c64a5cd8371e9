// Package admission holds the webhooks: it converts and validates pods that opt in, applies startup boosts,
// validates the policy, and confines the agents' evictions.
package admission

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// What each container requests in a pod that would request nothing.
const (
	defaultMilliCPU = 100
	defaultMemory   = 128 << 20
)

// lendable is a native resource and its lent counterpart.
type lendable struct {
	native, lent corev1.ResourceName
	// amount reads a native quantity in the lent resource's unit, and quantity is its inverse.
	amount   func(resource.Quantity) int64
	quantity func(int64) resource.Quantity
	format   resource.Format
}

func lendables() [2]lendable {
	return [...]lendable{
		{corev1.ResourceCPU, v1alpha1.ResourceMilliCPU, reclaimed.MilliValue, reclaimed.CPUQuantity, resource.DecimalSI},
		{corev1.ResourceMemory, v1alpha1.ResourceMemory, reclaimed.Value, reclaimed.MemoryQuantity, resource.BinarySI},
	}
}

// convert makes the pod a reclaimed one. A second pass changes only what was added since the first.
func convert(pod *corev1.Pod, maxLimitRatio float64) (warnings []string, err error) {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return nil, err
	}
	warnings = spreadPodResources(pod)
	for container := range reclaimed.Containers(pod) {
		if err := convertContainer(container, original); err != nil {
			return nil, fmt.Errorf("container %q: %w", container.Name, err)
		}
	}
	if !reclaimed.Is(pod) {
		for i := range pod.Spec.Containers {
			for j, amount := range [...]int64{defaultMilliCPU, defaultMemory} {
				lendables()[j].lend(&pod.Spec.Containers[i].Resources, amount)
			}
		}
		warnings = append(warnings, fmt.Sprintf("the pod requests nothing, so each container requests %dm CPU and %dMi of memory, and its memory is capped at %g × that",
			defaultMilliCPU, defaultMemory>>20, maxLimitRatio))
	}
	if len(original) > 0 {
		original.WriteTo(pod)
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelReclaimed, "true")
	if ptr.Deref(pod.Spec.Priority, 0) >= reclaimed.PriorityBound {
		reclaimed.SetPriorityClass(pod, v1alpha1.PriorityClassReclaimed)
	}
	keepDownwardAPI(pod, original, maxLimitRatio)
	keepMemoryVolumes(pod, original, maxLimitRatio)
	return append(warnings, memoryWarnings(pod, original, maxLimitRatio)...), nil
}

func convertContainer(container *corev1.Container, original reclaimed.Original) error {
	resources := &container.Resources
	ensureLists(resources)
	recorded, converted := original[container.Name]
	lent := reclaimed.ContainerRequests(container) != reclaimed.Resources{}
	for _, l := range lendables() {
		if err := l.checkNative(resources); err != nil {
			return err
		}
	}
	if hasNative(resources) || !lent && !converted {
		if lent {
			for _, l := range lendables() {
				l.reconcile(resources, recorded, converted)
			}
		}
		original.Record(container)
	}
	for _, l := range lendables() {
		amount := l.amount(resources.Requests[l.native])
		if amount == 0 {
			amount = l.amount(resources.Limits[l.native])
		}
		if amount > 0 {
			l.lend(resources, amount)
		}
		// An explicit zero keeps LimitRange defaults from coming back, and satisfies a quota on the native name.
		resources.Requests[l.native], resources.Limits[l.native] = resource.Quantity{}, resource.Quantity{}
	}
	return nil
}

// reconcile settles the native values of a container that has both kinds of request.
func (l lendable) reconcile(resources *corev1.ResourceRequirements, recorded corev1.ResourceRequirements, converted bool) {
	lent := reclaimed.Value(resources.Requests[l.lent])
	switch {
	case converted:
		// Another webhook wrote over some of our zeros, and meant it.
		fillZero(resources.Requests, recorded.Requests, l.native)
		fillZero(resources.Limits, recorded.Limits, l.native)
	case lent > 0:
		// The owner asked for lent resources by name, so the native request is likely a LimitRange's default.
		resources.Requests[l.native] = l.quantity(lent)
	}
	l.raiseLimitToRequest(resources)
}

func fillZero(list, from corev1.ResourceList, name corev1.ResourceName) {
	if quantity := list[name]; !quantity.IsZero() {
		return
	}
	delete(list, name)
	if quantity, recorded := from[name]; recorded {
		list[name] = quantity
	}
}

func (l lendable) raiseLimitToRequest(resources *corev1.ResourceRequirements) {
	if limit := l.amount(resources.Limits[l.native]); limit > 0 && limit < l.amount(resources.Requests[l.native]) {
		resources.Limits[l.native] = resources.Requests[l.native]
	}
}

// checkNative refuses what the API server would have, had the zeros not hidden it, and what is too large to lend.
func (l lendable) checkNative(resources *corev1.ResourceRequirements) error {
	request, limit := resources.Requests[l.native], resources.Limits[l.native]
	for _, quantity := range []resource.Quantity{request, limit} {
		// The API server counts an extended resource in thousandths.
		if quantity.Sign() < 0 || l.amount(quantity) > resource.MaxMilliValue {
			return fmt.Errorf("%s %s is negative or too large", l.native, &quantity)
		}
	}
	if !limit.IsZero() && l.amount(request) > l.amount(limit) {
		return fmt.Errorf("%s request %s must be less than or equal to its limit of %s", l.native, &request, &limit)
	}
	return nil
}

func hasNative(resources *corev1.ResourceRequirements) bool {
	return reclaimed.FromList(resources.Requests).Add(reclaimed.FromList(resources.Limits)) != reclaimed.Resources{}
}

func (l lendable) isSetIn(resources *corev1.ResourceRequirements) bool {
	return l.amount(resources.Requests[l.native]) > 0 || l.amount(resources.Limits[l.native]) > 0
}

// lend writes the limit too: an extended resource's must equal its request.
func (l lendable) lend(resources *corev1.ResourceRequirements, amount int64) {
	quantity := *resource.NewQuantity(amount, l.format)
	resources.Requests[l.lent], resources.Limits[l.lent] = quantity, quantity
}

// passThrough sends the pod to the default scheduler as an ordinary one.
func passThrough(pod *corev1.Pod) error {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return err
	}
	if reclaimed.Is(pod) {
		for container := range reclaimed.Containers(pod) {
			restoreNative(&container.Resources, original[container.Name])
		}
		delete(pod.Annotations, v1alpha1.AnnotationOriginalResources)
	}
	pod.Spec.SchedulerName = corev1.DefaultSchedulerName
	delete(pod.Labels, v1alpha1.LabelReclaimed)
	delete(pod.Annotations, v1alpha1.AnnotationSuppressionTolerance)
	return nil
}

// restoreNative replaces lent requests, which the default scheduler finds on no node.
func restoreNative(resources *corev1.ResourceRequirements, recorded corev1.ResourceRequirements) {
	ensureLists(resources)
	for _, l := range lendables() {
		fillZero(resources.Requests, recorded.Requests, l.native)
		fillZero(resources.Limits, recorded.Limits, l.native)
		l.reconcile(resources, recorded, false)
		delete(resources.Requests, l.lent)
		delete(resources.Limits, l.lent)
	}
}

func ensureLists(resources *corev1.ResourceRequirements) {
	if resources.Requests == nil {
		resources.Requests = corev1.ResourceList{}
	}
	if resources.Limits == nil {
		resources.Limits = corev1.ResourceList{}
	}
}
