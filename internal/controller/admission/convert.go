// Package admission holds the webhooks: it converts and validates pods that opt in, applies startup boosts,
// validates the policy, and confines the agents' evictions.
package admission

import (
	"fmt"
	"maps"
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
	// fallback is what a container requests that states none.
	fallback int64
}

func lendables() [2]lendable {
	return [...]lendable{
		{corev1.ResourceCPU, v1alpha1.ResourceMilliCPU, reclaimed.MilliValue, reclaimed.CPUQuantity, resource.DecimalSI, reclaimed.DefaultCPU},
		{corev1.ResourceMemory, v1alpha1.ResourceMemory, reclaimed.Value, reclaimed.MemoryQuantity, resource.BinarySI, reclaimed.DefaultMemory},
	}
}

// convert makes the pod a reclaimed one. A second pass changes only what was added since the first.
func convert(pod *corev1.Pod, maxLimitRatio float64) (warnings []string, err error) {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		return nil, err
	}
	seen, shared := maps.Clone(original), ptr.Deref(pod.Spec.Resources.DeepCopy(), corev1.ResourceRequirements{})
	warnings = spreadPodResources(pod)
	for container := range reclaimed.Containers(pod) {
		replaced, err := convertContainer(container, original)
		if err != nil {
			return nil, fmt.Errorf("container %q: %w", container.Name, err)
		}
		warnings = append(warnings, replaced...)
	}
	for _, l := range lendables() {
		// A pod-level amount speaks for every container.
		if l.isSetIn(&shared) {
			continue
		}
		if names := l.fillIn(pod, seen); len(names) > 0 {
			warning := fmt.Sprintf("the pod requests no %s for containers %q, so each requests %s", l.native, names, new(l.quantity(l.fallback)))
			if l.native == corev1.ResourceMemory {
				warning += fmt.Sprintf(", and is capped at %g × that", maxLimitRatio)
			}
			warnings = append(warnings, warning)
		}
	}
	if len(original) > 0 {
		original.WriteTo(pod)
	}
	if _, written := pod.Labels[v1alpha1.LabelReclaimed]; !written { // another value stays, to be refused
		metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelReclaimed, "true")
	}
	if ptr.Deref(pod.Spec.Priority, 0) >= reclaimed.PriorityBound {
		warnings = append(warnings, reclaimed.SetPriorityClass(pod, v1alpha1.PriorityClassReclaimed)...)
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		warnings = append(warnings, "a DaemonSet that runs on lent resources can stop Karpenter from adding nodes, since no instance type lists them")
	}
	if why := reclaimed.WhyUnconfined(pod); why != "" {
		warnings = append(warnings, "the pod can escape its limits, and so may slow the services on its node: "+why)
	}
	keepDownwardAPI(pod, original, maxLimitRatio)
	return slices.Concat(warnings, keepMemoryVolumes(pod, original, maxLimitRatio), memoryWarnings(pod, original, maxLimitRatio)), nil
}

// fillIn gives the fallback to the containers that request none of the resource, and names them.
// One that an earlier pass left without shares a pod-level amount, provided that the pod requests any.
func (l lendable) fillIn(pod *corev1.Pod, seen reclaimed.Original) (names []string) {
	requests := func(container *corev1.Container) bool {
		return reclaimed.Value(container.Resources.Requests[l.lent]) > 0
	}
	containers := slices.Collect(reclaimed.Containers(pod))
	anyRequests := slices.ContainsFunc(containers, requests)
	for _, container := range containers {
		_, converted := seen[container.Name]
		if amount := container.Resources.Requests[l.lent]; amount.IsZero() && (!converted || !anyRequests) {
			l.lend(&container.Resources, l.fallback)
			names = append(names, container.Name)
		}
	}
	return names
}

func convertContainer(container *corev1.Container, original reclaimed.Original) (warnings []string, err error) {
	resources := &container.Resources
	ensureLists(resources)
	recorded, converted := original[container.Name]
	lent := reclaimed.ContainerRequests(container) != reclaimed.Resources{}
	for _, l := range lendables() {
		if err := l.checkNative(resources); err != nil {
			return nil, err
		}
	}
	if hasNative(resources) || !lent && !converted {
		if lent {
			for _, l := range lendables() {
				written := resources.Requests[l.native]
				l.reconcile(resources, recorded, converted)
				if kept := resources.Requests[l.native]; !written.IsZero() && !written.Equal(kept) {
					warnings = append(warnings, fmt.Sprintf("container %q: its request for %s replaces its %s request of %s", container.Name, l.lent, l.native, &written))
				}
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

// spreadPodResources moves pod-level cpu and memory to the containers, since lent resources cannot be set at pod level.
func spreadPodResources(pod *corev1.Pod) (warnings []string) {
	shared := pod.Spec.Resources
	if shared == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	for _, l := range lendables() {
		if l.isSetIn(shared) {
			l.spread(pod)
			warnings = []string{"pod-level resources move to the containers: the first requests what the others leave, and each with a request takes the pod's limit"}
		}
		delete(shared.Requests, l.native)
		delete(shared.Limits, l.native)
	}
	if len(shared.Requests)+len(shared.Limits) == 0 {
		pod.Spec.Resources = nil
	}
	return warnings
}

func (l lendable) spread(pod *corev1.Pod) {
	request, limit := l.amount(pod.Spec.Resources.Requests[l.native]), l.amount(pod.Spec.Resources.Limits[l.native])
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	var others int64
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers[1:]) {
		others = reclaimed.Sum(others, l.amount(container.Resources.Requests[l.native]))
	}
	first := &pod.Spec.Containers[0].Resources
	ensureLists(first)
	own := l.amount(first.Requests[l.native])
	if request == 0 && own == 0 && others == 0 {
		request = limit
	}
	if request-others > own {
		first.Requests[l.native] = l.quantity(request - others)
		l.raiseLimitToRequest(first)
	}
	for container := range reclaimed.Containers(pod) {
		// On a container with no request, the limit would count as one.
		if resources := &container.Resources; limit > 0 && l.isSetIn(resources) && l.amount(resources.Limits[l.native]) == 0 {
			ensureLists(resources)
			resources.Limits[l.native] = l.quantity(limit)
		}
	}
}
