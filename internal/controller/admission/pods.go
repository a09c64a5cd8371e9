package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// convertPod does to a new pod what its marks and the policy ask for.
func (w *Webhooks) convertPod(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	adoption.Disown(pod)
	optedIn := w.optsIn(pod)
	if !optedIn && !w.namesOurScheduler(pod) || reclaimed.IsMirror(pod) {
		if pod.Labels[v1alpha1.LabelClass] == v1alpha1.ClassReclaimed {
			warnings = []string{fmt.Sprintf("label %s does not opt a pod in, and this one stays online: set schedulerName: %s", v1alpha1.LabelClass, w.SchedulerNames[0])}
		}
		return warnings, nil
	}
	spec, err := w.policySpec(ctx)
	if err != nil {
		return nil, err
	}
	unconfined, peer := whyRefusedLoan(pod, spec), w.Dialects.Reclaiming(pod)
	byName, passes := reclaimed.ByName(pod) || w.EarlierScheduler(), w.whyPassThrough(ctx, spec, pod.Namespace)
	if peer != nil && optedIn {
		if warnings, err = peer.Translate(pod); err != nil {
			return nil, err
		}
		converts := passes == "" && unconfined == ""
		if named := pod.Spec.SchedulerName; !w.namesOurScheduler(pod) && converts {
			pod.Spec.SchedulerName = w.SchedulerNames[0]
			warnings = append(warnings, fmt.Sprintf("scheduler %q is replaced by %q, which sees lent resources", named, pod.Spec.SchedulerName))
		}
	}
	// Online pods that name our scheduler pass through too: it may be down, or about to be removed.
	if passes != "" {
		warnings = append(warnings, passes+": the pod goes, unconverted, to the default scheduler")
		return append(warnings, reclaimed.DropPriorityClass(pod)...), passThrough(pod)
	}
	ofGang, err := w.joinGang(ctx, pod)
	if warnings = append(warnings, ofGang...); err != nil {
		return nil, err
	}
	if !optedIn {
		return append(warnings, keepOnline(pod)...), nil
	}
	if unconfined != "" {
		more, err := w.keepOrdinary(pod, unconfined, peer != nil)
		return append(warnings, more...), err
	}
	delete(pod.Annotations, v1alpha1.AnnotationUnconfined)
	due, err := w.fallsBack(ctx, pod)
	if err != nil {
		return nil, err
	}
	if due {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelFellBack, "true")
		more, err := w.makeOrdinary(pod, peer != nil)
		return append(warnings, more...), err
	}
	delete(pod.Labels, v1alpha1.LabelFellBack)
	warnings = append(warnings, deadlineWarnings(pod)...)
	if err := w.checkLimitRanges(ctx, pod.Namespace); err != nil {
		return nil, err
	}
	if autoscaler := w.autoscalerOf(ctx, pod, corev1.ResourceCPU, corev1.ResourceMemory); autoscaler != nil {
		warnings = append(warnings, reclaimed.WhyCannotScale(autoscaler))
	}
	if !w.namesOurScheduler(pod) {
		warnings = append(warnings, "only Gleaner's scheduler sees lent resources, so the pod may stay Pending: set schedulerName: "+w.SchedulerNames[0])
	}
	more, err := convert(pod, terms{maxLimitRatio: maxLimitRatio(spec), byName: byName})
	if err != nil {
		return nil, err
	}
	return slices.Concat(warnings, more, w.lendByUse(pod, spec)), nil
}

// makeOrdinary has a pod that opted in run on the cpu and memory that it requests.
func (w *Webhooks) makeOrdinary(pod *corev1.Pod, ofPeer bool) (warnings []string, err error) {
	warnings = reclaimed.DropPriorityClass(pod)
	// A peer's class for batch work is in the thousands, with which an ordinary pod would preempt services.
	if ofPeer {
		warnings = append(warnings, reclaimed.DropRaisedPriority(pod)...)
	}
	ours := w.SchedulerNames[0]
	if w.namesOurScheduler(pod) {
		ours = pod.Spec.SchedulerName
	}
	if err := passThrough(pod); err != nil {
		return nil, err
	}
	// The default scheduler would start a member without the rest of its gang.
	if reclaimed.GangName(pod) != "" {
		pod.Spec.SchedulerName = ours
	}
	return warnings, nil
}

// keepOnline takes off what a template says for the sake of its reclaimed pods, so that one label is enough to opt out.
func keepOnline(pod *corev1.Pod) (warnings []string) {
	if reclaimed.Is(pod) {
		return nil // to be refused
	}
	if metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationSuppressionTolerance) {
		delete(pod.Annotations, v1alpha1.AnnotationSuppressionTolerance)
		warnings = []string{v1alpha1.AnnotationSuppressionTolerance + " is dropped: this pod is online, and is never suppressed"}
	}
	return append(warnings, reclaimed.DropPriorityClass(pod)...)
}

// optsIn reports whether the pod is to be reclaimed.
func (w *Webhooks) optsIn(pod *corev1.Pod) bool {
	class := pod.Labels[v1alpha1.LabelClass]
	switch {
	case class == v1alpha1.ClassOnline || reclaimed.FellBack(pod) || reclaimed.KeptOrdinary(pod):
		return false
	case reclaimed.Is(pod) || w.Dialects.Reclaiming(pod) != nil:
		return true
	case pod.Labels[v1alpha1.LabelReclaimed] == "true" && w.namesOurScheduler(pod):
		return true // another webhook has added to it since the first pass
	case class != v1alpha1.ClassReclaimed && (reclaimed.IsDriver(pod) || w.Dialects.GiveLevel(pod)):
		return false
	}
	return w.namesOurScheduler(pod)
}

func (w *Webhooks) namesOurScheduler(pod *corev1.Pod) bool {
	return slices.Contains(w.SchedulerNames, pod.Spec.SchedulerName)
}

// checkLimitRanges explains what the API server would otherwise refuse for a "request of 0" that the owner never wrote.
func (w *Webhooks) checkLimitRanges(ctx context.Context, namespace string) error {
	var ranges corev1.LimitRangeList
	if err := w.Cache.List(ctx, &ranges, client.InNamespace(namespace)); err != nil {
		return apierrors.NewInternalError(fmt.Errorf("listing LimitRanges: %w", err))
	}
	for i := range ranges.Items {
		if reclaimed.RefusedBy(&ranges.Items[i]) {
			return fmt.Errorf("LimitRange %q sets a min or maxLimitRequestRatio for cpu or memory, which a reclaimed pod's native requests of 0 cannot meet: "+
				"remove those, or run the pod in another namespace", ranges.Items[i].Name)
		}
	}
	return nil
}

// policySpec is empty where there is no policy, which converts in every namespace.
func (w *Webhooks) policySpec(ctx context.Context) (*v1alpha1.ReclaimPolicySpec, error) {
	spec, _, err := watched.Policy(ctx, w.Policies)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return spec, nil
}

// whyPassThrough says why the namespace's pods are not converted now. It is empty if they are.
func (w *Webhooks) whyPassThrough(ctx context.Context, spec *v1alpha1.ReclaimPolicySpec, name string) string {
	var namespace corev1.Namespace
	switch {
	case spec.Admission == v1alpha1.AdmissionPassthrough:
		return "the ReclaimPolicy's admission is Passthrough"
	case w.Cache.Get(ctx, client.ObjectKey{Name: name}, &namespace) == nil && policy.Draining(&namespace):
		return "the namespace is drained until kubectl gleaner resume -n " + name
	default:
		return ""
	}
}

// maxLimitRatio is the lowest of any node pool, as the pod's node is not known yet. It is zero if the policy gives none.
func maxLimitRatio(spec *v1alpha1.ReclaimPolicySpec) float64 {
	lowest := spec.Settings.MemoryHeadroom.MaxLimitRatio.Float()
	for i := range spec.NodePools {
		if ratio := spec.NodePools[i].Settings.MemoryHeadroom.MaxLimitRatio.Float(); lowest == 0 || ratio > 0 && ratio < lowest {
			lowest = ratio
		}
	}
	if lowest == 0 {
		return 0
	}
	return max(lowest, 1)
}

// joinGang carries over the gang that a pod, or Volcano's annotation on its owner, declares in a peer's way.
func (w *Webhooks) joinGang(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref != nil && w.Dialects.Has("volcano") && dialect.GangOf(pod) == nil &&
		slices.Contains([]string{"batch/v1/Job", "apps/v1/ReplicaSet", "apps/v1/StatefulSet"}, ref.APIVersion+"/"+ref.Kind) {
		// One object's metadata, by name: a cache would not yet hold the owner of the first pods.
		owner := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}}
		if err := w.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}, owner); client.IgnoreNotFound(err) != nil {
			return nil, apierrors.NewInternalError(fmt.Errorf("reading the pod's owner: %w", err))
		}
		if size := owner.Annotations[dialect.VolcanoMinMember]; size != "" {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, dialect.VolcanoMinMember, size)
		}
	}
	return w.Dialects.TranslateGang(pod)
}
