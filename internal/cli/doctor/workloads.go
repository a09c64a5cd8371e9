package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func (e *examination) checkLimitRanges(ctx context.Context) error {
	var refusing []string
	if err := inspect.EachPage(ctx, e, func(page *corev1.LimitRangeList) {
		for _, limitRange := range page.Items {
			if reclaimed.RefusedBy(&limitRange) {
				refusing = append(refusing, limitRange.Namespace+"/"+limitRange.Name)
			}
		}
	}); err != nil {
		return err
	}
	if len(refusing) > 0 {
		e.report(Warning, "these refuse reclaimed pods, whose native requests are 0",
			"remove their min and maxLimitRequestRatio for cpu and memory, or run reclaimed pods in other namespaces", refusing...)
	}
	e.passIfSilent("none refuses reclaimed pods")
	return nil
}

// eachPod visits the pods that have to do with Gleaner. Listing all pods is most of doctor's time, so it does that once.
func (e *examination) eachPod(ctx context.Context, visit func(*corev1.Pod)) error {
	if e.pods == nil {
		pods := []corev1.Pod{}
		if err := inspect.EachPod(ctx, e, "", func(pod *corev1.Pod) {
			if reclaimed.Is(pod) || pod.Labels[v1alpha1.LabelAdoptedBy] != "" || e.dependsOnGleaner(&pod.Spec) {
				pod.ManagedFields, pod.Status = nil, corev1.PodStatus{}
				pods = append(pods, *pod)
			}
		}); err != nil {
			return err
		}
		e.pods = pods
	}
	for i := range e.pods {
		visit(&e.pods[i])
	}
	return nil
}

// checkConfinement lists the reclaimed pods that can escape their limits, which admission no longer sees.
func (e *examination) checkConfinement(ctx context.Context) error {
	var unconfined []string
	if err := e.eachPod(ctx, func(pod *corev1.Pod) {
		if reclaimed.Is(pod) && reclaimed.WhyUnconfined(pod) != "" {
			unconfined = append(unconfined, pod.Namespace+"/"+pod.Name)
		}
	}); err != nil {
		return err
	}
	if len(unconfined) > 0 {
		e.report(Warning, "these reclaimed pods can escape their limits, and kubectl gleaner explain says how",
			"delete them: unless the policy has allowUnconfined, their replacements run as ordinary pods", unconfined...)
	}
	e.passIfSilent("every reclaimed pod can be limited")
	return nil
}

// checkWorkloads lists what could not make pods without Gleaner.
func (e *examination) checkWorkloads(ctx context.Context) error {
	found, adopted := sets.New[string](), sets.New[string]()
	visit := func(kind string, object *metav1.ObjectMeta, pod *corev1.PodSpec) {
		if !e.dependsOnGleaner(pod) || inspect.Derived(object) {
			return
		}
		name := object.Name
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil { // an operator's object is named for its pods
			kind, name = owner.Kind, owner.Name
		}
		found.Insert(kind + " " + object.Namespace + "/" + name)
	}
	if err := errors.Join(
		inspect.EachWorkload(ctx, e, func(w inspect.Workload) { visit(w.Kind, w.ObjectMeta, &w.Template.Spec) }),
		e.eachPod(ctx, func(pod *corev1.Pod) {
			if rule := pod.Labels[v1alpha1.LabelAdoptedBy]; rule != "" {
				adopted.Insert(sizing.Workload(pod) + " in " + pod.Namespace + " by " + rule)
			} else {
				visit("Pod", &pod.ObjectMeta, &pod.Spec)
			}
		}),
	); err != nil {
		return err
	}
	if adopted.Len() > 0 && e.component("scheduler") != nil {
		e.report(OK, "these have adopted pods, and their next ones would be ordinary without Gleaner", "", sets.List(adopted)...)
	} else if adopted.Len() > 0 {
		e.report(Error, "these still have adopted pods", "delete the pods that have the label "+v1alpha1.LabelAdoptedBy+", and their owners make ordinary ones", sets.List(adopted)...)
	}
	const remove = "remove schedulerName, and any priority class or resource of Gleaner's, from these; delete a Job or a pod and create it again"
	switch {
	case found.Len() == 0:
		e.passIfSilent("none names Gleaner's scheduler, or has adopted pods")
	case e.component("scheduler") != nil:
		e.report(OK, "these use Gleaner, and would stay Pending without it", "", sets.List(found)...)
	default:
		e.report(Error, "these still name Gleaner's scheduler, priority classes or resources, so their pods cannot start", remove, sets.List(found)...)
	}
	return nil
}

func (e *examination) dependsOnGleaner(pod *corev1.PodSpec) bool {
	for container := range reclaimed.Containers(&corev1.Pod{Spec: *pod}) {
		// A template may give the limits alone.
		_, cpu := container.Resources.Limits[v1alpha1.ResourceMilliCPU]
		if _, memory := container.Resources.Limits[v1alpha1.ResourceMemory]; cpu || memory {
			return true
		}
	}
	return slices.Contains(e.scheduler.Names, pod.SchedulerName) || strings.HasPrefix(pod.PriorityClassName, v1alpha1.PriorityClassReclaimed)
}
