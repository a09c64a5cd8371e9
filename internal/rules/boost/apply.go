package boost

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// ErrLater marks a refusal by Limits.Admits that holds only until the pod has started on its node.
var ErrLater = errors.New("the rest is granted once the pod has started, as far as there is room")

// Limits are what the cluster allows a boost.
type Limits struct {
	// MaxCPU caps each boosted request and limit, in millicores. Zero is no cap.
	MaxCPU int64
	// Admits says why the pod, as it now stands, may not be created or resized.
	Admits func(*corev1.Pod) error
	// Autoscaler names a HorizontalPodAutoscaler that scales the pod by its CPU use over its request, if one does.
	Autoscaler string
}

// Apply boosts the pod as far as is safe, and records that on it. The warnings say what was reduced or skipped, and why.
func (r *Request) Apply(pod *corev1.Pod, limits Limits) (warnings []string, err error) {
	if err := forget(pod); err != nil {
		return nil, err
	}
	// A pod that is admitted only with its boost could never be resized back.
	if err := cmp.Or(r.obstacle(pod), limits.Admits(pod)); err != nil {
		return []string{"startup boost skipped: " + err.Error()}, nil
	}
	record := &Record{
		CPU:      map[string]cpu{},
		Duration: metav1.Duration{Duration: r.duration},
		Timeout:  metav1.Duration{Duration: r.timeout},
		original: reclaimed.Original{},
	}
	for container := range reclaimed.Containers(pod) {
		record.original.Record(container)
	}
	if warnings = r.grant(pod, record, limits); len(record.CPU) == 0 && !record.Partial {
		return warnings, nil
	}
	if r.duration >= r.timeout {
		warnings = append(warnings, fmt.Sprintf("startup boost reduced: its timeout of %s ends it before its duration does", r.timeout))
	}
	// An autoscaler counts a pod once it is Ready, and would take a boosted one for idle.
	if limits.Autoscaler != "" && r.duration > 0 && !r.limitOnly {
		record.Duration.Duration = 0
		warnings = append(warnings, fmt.Sprintf("startup boost reduced: it ends at Ready, or HorizontalPodAutoscaler %q could scale down for the raised request; "+
			"use mode LimitOnly or an AverageValue target", limits.Autoscaler))
	}
	record.WriteTo(pod)
	record.original.WriteTo(pod)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, Label, "true")
	return warnings, nil
}

// Regrant sizes the boost of a pod that exists anew, in its spec and in the record. It goes by the pod's request,
// and not by the record, so that a forged one gains nothing.
func (r *Record) Regrant(pod *corev1.Pod, limits Limits) (warnings []string) {
	before := map[string]cpu{}
	for container := range reclaimed.Containers(pod) {
		if r.isBoosted(container.Name, container.Resources) {
			before[container.Name] = cpuOf(container.Resources)
		}
	}
	r.Undo(pod)
	r.CPU, r.Before = map[string]cpu{}, before
	request, _ := Requested(pod)
	if request == nil || request.obstacle(pod) != nil {
		return []string{"startup boost reduced: the pod no longer asks for one that can be granted"}
	}
	return request.grant(pod, r, limits)
}

// grant boosts, in order, the containers that have their original CPU, and records what each gets.
func (r *Request) grant(pod *corev1.Pod, record *Record, limits Limits) (warnings []string) {
	for container := range reclaimed.Containers(pod) {
		before, outcome := cpuOf(container.Resources), "skipped"
		if !slices.Contains(r.containers, container.Name) || before != cpuOf(record.original[container.Name]) {
			continue
		}
		heldBack := r.boost(pod, container, limits)
		if after := cpuOf(container.Resources); after != before {
			record.CPU[container.Name], outcome = after, "reduced"
		}
		if errors.Is(heldBack, ErrLater) {
			record.Partial, outcome = true, "reduced"
		}
		if heldBack != nil {
			warnings = append(warnings, fmt.Sprintf("startup boost of container %q %s: %v", container.Name, outcome, heldBack))
		}
	}
	return warnings
}

// forget takes back the boost of an earlier pass, or of the pod that this one is a copy of.
func forget(pod *corev1.Pod) error {
	if _, boosted := pod.Annotations[AnnotationApplied]; !boosted || reclaimed.Is(pod) {
		return nil
	}
	record, err := Recorded(pod)
	if err != nil {
		return err
	}
	record.Undo(pod)
	delete(pod.Labels, Label)
	delete(pod.Annotations, AnnotationApplied)
	delete(pod.Annotations, v1alpha1.AnnotationOriginalResources)
	return nil
}

// obstacle says why no container of the pod can be boosted.
func (r *Request) obstacle(pod *corev1.Pod) error {
	switch other := otherTool(pod); {
	case reclaimed.Is(pod):
		return errors.New("it is for online pods, and this pod is reclaimed")
	case other != "":
		return fmt.Errorf("another tool sizes this pod (annotation %s)", other)
	case reclaimed.IsMirror(pod) || pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows:
		return errors.New("static pods and Windows pods cannot be resized")
	case resourcehelper.IsPodLevelResourcesSet(pod):
		return errors.New("the pod has pod-level resources")
	case guaranteed(pod) && r.limitOnly:
		return errors.New("LimitOnly would change the QoS class of a Guaranteed pod")
	case guaranteed(pod) && hasWholeCores(pod):
		return errors.New("a Guaranteed pod with whole cores may have its CPUs pinned, and then cannot be resized")
	}
	return nil
}

// boost raises one container's CPU, and says why if that is less than was asked.
func (r *Request) boost(pod *corev1.Pod, container *corev1.Container, limits Limits) (heldBack error) {
	if err := r.containerObstacle(pod, container); err != nil {
		return err
	}
	original, wasGuaranteed := cpuOf(container.Resources), guaranteed(pod)
	asked := r.raise(original)
	target := asked
	if limits.MaxCPU > 0 {
		target = asked.within(original, limits.MaxCPU)
	}
	if target != asked {
		heldBack = errors.New("the controller's --max-boost-cpu caps it")
	}
	heldBack = cmp.Or(setSafely(pod, container, target, wasGuaranteed), heldBack)
	refusal := limits.Admits(pod)
	if refusal == nil {
		return heldBack
	}
	admits := func(candidate cpu) bool {
		_ = setSafely(pod, container, candidate, wasGuaranteed) // the refusal is the reason to give
		return limits.Admits(pod) == nil
	}
	bisect(0, max(target.request, target.limit), func(ceiling int64) bool { return admits(target.within(original, ceiling)) })
	// What holds the request back need not hold the limit.
	if reached := cpuOf(container.Resources); !wasGuaranteed {
		bisect(reached.limit, target.limit, func(limit int64) bool { return admits(cpu{reached.request, limit}) })
	}
	return refusal
}

// bisect searches for the highest value that try accepts, and tries that last. It falls back on low.
func bisect(low, high int64, try func(int64) bool) {
	for low < high {
		if middle := high - (high-low)/2; try(middle) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	try(low)
}

// setSafely gives the container this CPU, or a millicore less where it could not be resized back, and then says why.
func setSafely(pod *corev1.Pod, container *corev1.Container, raised cpu, wasGuaranteed bool) error {
	raised.setOn(container)
	switch {
	case !wasGuaranteed && guaranteed(pod):
		cpu{raised.request - 1, raised.limit}.setOn(container)
		return errors.New("its request stays below its limit, so that the QoS class does not change")
	case wasGuaranteed && hasWholeCores(pod):
		cpu{raised.request - 1, raised.limit - 1}.setOn(container)
		return errors.New("it stays below a whole number of cores, which could get its CPUs pinned")
	}
	return nil
}

func (r *Request) containerObstacle(pod *corev1.Pod, container *corev1.Container) error {
	current := cpuOf(container.Resources)
	isSidecar := ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	restarts := corev1.ContainerResizePolicy{ResourceName: corev1.ResourceCPU, RestartPolicy: corev1.RestartContainer}
	switch {
	case !isSidecar && slices.Contains(containerNames(pod.Spec.InitContainers), container.Name):
		return errors.New("of the init containers, only sidecars can be resized")
	case slices.Contains(container.ResizePolicy, restarts):
		return errors.New("its resizePolicy would restart it when the boost ends")
	case current == cpu{}:
		return errors.New("it has no CPU request, and adding one could change the QoS class and cannot be undone")
	case current.limit > 0 && current.request > current.limit:
		return errors.New("its CPU request is above its limit")
	case current.limit == 0 && r.limitOnly:
		return errors.New("it has no CPU limit for LimitOnly to raise")
	}
	return nil
}

func guaranteed(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		limits := reclaimed.FromList(container.Resources.Limits)
		if limits.CPU == 0 || limits.Memory == 0 || limits != reclaimed.FromList(container.Resources.Requests) {
			return false
		}
	}
	return true
}

// hasWholeCores looks at the containers that go on running: the static CPU manager pins those of a Guaranteed pod.
func hasWholeCores(pod *corev1.Pod) bool {
	whole := func(container corev1.Container) bool { return cpuOf(container.Resources).request%1000 == 0 }
	return slices.ContainsFunc(pod.Spec.Containers, whole) || slices.ContainsFunc(pod.Spec.InitContainers, func(container corev1.Container) bool {
		return container.RestartPolicy != nil && whole(container)
	})
}
