// Package admission holds the webhooks: it converts and validates pods that opt in, adopts others, keeps their Jobs' retries, applies startup boosts,
// validates the policy, and confines the agents' evictions.
package admission

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// lendable is a native resource and its lent counterpart.
type lendable struct {
	native, lent corev1.ResourceName
	// amount reads a native quantity in the lent resource's unit, and quantity is its inverse.
	amount   func(resource.Quantity) int64
	quantity func(int64) resource.Quantity
	format   resource.Format
	// fallback is what a container is lent that requests none.
	fallback int64
}

func lendables() [2]lendable {
	return [...]lendable{
		{corev1.ResourceCPU, v1alpha1.ResourceMilliCPU, reclaimed.MilliValue, reclaimed.CPUQuantity, resource.DecimalSI, reclaimed.DefaultCPU},
		{corev1.ResourceMemory, v1alpha1.ResourceMemory, reclaimed.Value, reclaimed.MemoryQuantity, resource.BinarySI, reclaimed.DefaultMemory},
	}
}

// terms are what a conversion depends on, besides the pod.
type terms struct {
	maxLimitRatio float64 // zero is no cap
	// byName has the pod request the lent resources, in place of nothing.
	byName bool
}

// convert makes the pod a reclaimed one. A second pass changes only what was added since the first.
func convert(pod *corev1.Pod, t terms) (warnings []string, err error) {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return nil, err
	}
	if err := convertPodLevel(pod, original); err != nil {
		return nil, fmt.Errorf("pod-level resources: %w", err)
	}
	for container := range reclaimed.Containers(pod) {
		replaced, err := convertContainer(container, original)
		if err != nil {
			return nil, fmt.Errorf("container %q: %w", container.Name, err)
		}
		warnings = append(warnings, replaced...)
	}
	warnings = append(warnings, defaultWarnings(pod, original)...)
	if len(original) > 0 {
		original.WriteTo(pod)
	}
	if t.byName {
		requestByName(pod, original)
	} else {
		reclaimed.WriteLent(pod, sizeOf(pod, original))
	}
	if _, written := pod.Labels[v1alpha1.LabelReclaimed]; !written { // another value stays, to be refused
		metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelReclaimed, "true")
	}
	if ptr.Deref(pod.Spec.Priority, 0) >= reclaimed.PriorityBound {
		warnings = append(warnings, reclaimed.SetPriorityClass(pod, v1alpha1.PriorityClassReclaimed)...)
	}
	if why := reclaimed.WhyUnconfined(pod); why != "" {
		warnings = append(warnings, "the pod can escape its limits, and so may slow the services on its node: "+why)
	}
	keepDownwardAPI(pod, original, t.maxLimitRatio)
	return slices.Concat(warnings, keepNoNode(pod), keepMemoryVolumes(pod, original, t.maxLimitRatio), memoryWarnings(pod, original, t.maxLimitRatio)), nil
}

// sizeOf is what is lent to a pod that requests nothing.
func sizeOf(pod *corev1.Pod, original reclaimed.Original) reclaimed.Resources {
	return original.Size(pod).Add(reclaimed.FromList(pod.Spec.Overhead))
}

// defaultWarnings names the containers that are lent the default.
func defaultWarnings(pod *corev1.Pod, original reclaimed.Original) (warnings []string) {
	for _, l := range lendables() {
		var names []string
		for container := range reclaimed.Containers(pod) {
			if l.of(original.ContainerSize(container)) != l.of(original.Stated(container)) {
				names = append(names, container.Name)
			}
		}
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf("the pod requests no %s for containers %q, so each is lent %s", l.native, names, new(l.quantity(l.fallback))))
		}
	}
	return warnings
}

// keepNoNode takes off what would have Karpenter keep a node for the pod, and warns of what it cannot take off.
func keepNoNode(pod *corev1.Pod) (warnings []string) {
	if metav1.HasAnnotation(pod.ObjectMeta, reclaimed.AnnotationDoNotDisrupt) {
		delete(pod.Annotations, reclaimed.AnnotationDoNotDisrupt)
		warnings = []string{reclaimed.AnnotationDoNotDisrupt + " is dropped: a reclaimed pod can be evicted at any time, and keeps no node"}
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" && reclaimed.ByName(pod) {
		warnings = append(warnings, "a DaemonSet that requests lent resources by name can stop Karpenter from adding nodes, since no instance type lists them")
	}
	return warnings
}

// requestByName gives the first container what the pod requests beyond its containers, since lent resources cannot be set at pod level.
func requestByName(pod *corev1.Pod, original reclaimed.Original) {
	delete(pod.Annotations, v1alpha1.AnnotationLent)
	size := sizeOf(pod, original)
	lend := func(container *corev1.Container, amounts reclaimed.Resources) {
		for _, l := range lendables() {
			if amount := l.of(amounts); amount > 0 {
				l.lend(&container.Resources, amount)
			}
		}
	}
	for container := range reclaimed.Containers(pod) {
		lend(container, original.ContainerSize(container))
	}
	if _, shared := original[reclaimed.PodLevel]; !shared || len(pod.Spec.Containers) == 0 {
		return
	}
	rest := size.Sub(reclaimed.FromList(pod.Spec.Overhead))
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, other := range slices.Concat(sidecars, pod.Spec.Containers[1:]) {
		rest = rest.Sub(reclaimed.ContainerRequests(&other))
	}
	lend(&pod.Spec.Containers[0], rest)
}

// convertPodLevel moves the pod's own cpu and memory to the record.
func convertPodLevel(pod *corev1.Pod, original reclaimed.Original) error {
	shared := pod.Spec.Resources
	if shared == nil {
		return nil
	}
	ensureLists(shared)
	for _, l := range lendables() {
		if err := l.checkNative(shared); err != nil {
			return err
		}
	}
	if hasNative(shared) {
		for _, l := range lendables() {
			l.reconcile(shared, original[reclaimed.PodLevel], true)
		}
		original.Record(&corev1.Container{Name: reclaimed.PodLevel, Resources: *shared})
	}
	for _, l := range lendables() {
		delete(shared.Requests, l.native)
		delete(shared.Limits, l.native)
	}
	if len(shared.Requests)+len(shared.Limits) == 0 {
		pod.Spec.Resources = nil
	}
	return nil
}

// convertContainer moves the container's cpu and memory to the record.
func convertContainer(container *corev1.Container, original reclaimed.Original) (warnings []string, err error) {
	resources := &container.Resources
	ensureLists(resources)
	recorded, converted := original[container.Name]
	named := reclaimed.ContainerRequests(container) != reclaimed.Resources{}
	for _, l := range lendables() {
		if err := l.checkNative(resources); err != nil {
			return nil, err
		}
	}
	if hasNative(resources) || !named && !converted {
		for _, l := range lendables() {
			written := resources.Requests[l.native]
			l.reconcile(resources, recorded, converted)
			if kept := resources.Requests[l.native]; !written.IsZero() && !written.Equal(kept) {
				warnings = append(warnings, fmt.Sprintf("container %q: its request for %s replaces its %s request of %s", container.Name, l.lent, l.native, &written))
			}
		}
		original.Record(container)
	}
	for _, l := range lendables() {
		if amount := l.amount(resources.Requests[l.native]); named && amount > 0 {
			l.lend(resources, amount)
		}
		// An explicit zero keeps LimitRange defaults from coming back, and satisfies a quota on the native name.
		resources.Requests[l.native], resources.Limits[l.native] = resource.Quantity{}, resource.Quantity{}
	}
	return warnings, nil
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

func (l lendable) of(amounts reclaimed.Resources) int64 {
	if l.native == corev1.ResourceCPU {
		return amounts.CPU
	}
	return amounts.Memory
}

// lend writes the limit too: an extended resource's must equal its request.
func (l lendable) lend(resources *corev1.ResourceRequirements, amount int64) {
	quantity := *resource.NewQuantity(amount, l.format)
	resources.Requests[l.lent], resources.Limits[l.lent] = quantity, quantity
}

func ensureLists(resources *corev1.ResourceRequirements) {
	if resources.Requests == nil {
		resources.Requests = corev1.ResourceList{}
	}
	if resources.Limits == nil {
		resources.Limits = corev1.ResourceList{}
	}
}
