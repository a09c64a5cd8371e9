package admission

import (
	"context"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored/surroundings"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// ownerLife is less than the ten seconds for which a Job waits after a failure.
	ownerLife = 5 * time.Second

	notAdopted = "the pod stays an ordinary one"
)

// neverRefusing admits an object as it came if the step fails, since adoption must not be why work does.
func neverRefusing[T any, P interface {
	*T
	DeepCopy() *T
}](next func(context.Context, P) ([]string, error)) func(context.Context, P) ([]string, error) {
	return func(ctx context.Context, object P) ([]string, error) {
		changed := object.DeepCopy()
		warnings, err := next(ctx, changed)
		if err != nil {
			log.FromContext(ctx).Error(err, "Admitting the object as it is")
			return nil, nil
		}
		*object = *changed
		return warnings, nil
	}
}

// adoptPod converts a pod that a rule picks. On a second pass it starts again, from what other webhooks have made of the pod.
func (w *Webhooks) adoptPod(ctx context.Context, pod *corev1.Pod) (warnings []string, _ error) {
	again, err := w.unadopt(ctx, pod)
	if err != nil {
		return nil, err
	}
	owner, err := w.ownerOf(ctx, pod)
	if err != nil {
		log.FromContext(ctx).Error(err, "The pod's owner cannot be read")
	}
	adopted, warnings, err := w.asAdopted(ctx, pod, owner)
	if adopted == nil {
		return warnings, err
	}
	if metav1.GetControllerOfNoCopy(pod) != nil {
		metav1.SetMetaDataAnnotation(&adopted.ObjectMeta, reclaimed.AnnotationFallbackKey, reclaimed.FallbackKey(pod))
		if again {
			adopted.Annotations[reclaimed.AnnotationFallbackKey] = pod.Annotations[reclaimed.AnnotationFallbackKey]
		} else if due, err := w.Tickets.RedeemIfSeen(ctx, w.Cache, adopted, isDryRun(ctx)); due || err != nil {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelFellBack, "true")
			return nil, err
		}
	}
	if !again && !isDryRun(ctx) {
		w.Lenders.Take(reclaimed.Requests(adopted))
	}
	*pod = *adopted
	return warnings, nil
}

// asAdopted returns a converted copy of the pod, or nil if it stays ordinary.
func (w *Webhooks) asAdopted(ctx context.Context, pod *corev1.Pod, owner adoption.Owner) (adopted *corev1.Pod, warnings []string, _ error) {
	spec, stopped, policyErr := watched.Policy(ctx, w.Policies)
	around, err := surroundings.Read(ctx, w.Cache, pod.Namespace)
	if err := errors.Join(policyErr, err); err != nil {
		return nil, nil, err
	}
	room, rule := w.Lenders.Room(), adoption.RuleFor(spec.Adopt, &around.Namespace, w.Tickets.Namespace, pod, owner)
	if rule == nil || stopped || !room.Lends() || w.EarlierScheduler() || w.optsIn(pod) || w.namesOurScheduler(pod) ||
		adoption.OptsOut(pod) || reclaimed.KeptOrdinary(pod) || !adoption.Chosen(rule, pod) {
		return nil, nil, nil
	}
	why := adoption.WhyNot(spec, rule, pod, owner, around)
	if why == "" {
		adopted = pod.DeepCopy()
		adoption.Mark(adopted, rule)
		adopted.Spec.SchedulerName = w.SchedulerNames[0]
		warnings, err = convert(adopted, terms{maxLimitRatio: maxLimitRatio(spec)})
		warnings = append(warnings, w.lendByUse(adopted, spec)...)
		why = room.WhyNone(adopted, reclaimed.Requests(adopted))
		if err := errors.Join(err, w.checkPod(adopted)); err != nil {
			why = "it would be refused: " + err.Error()
		}
	}
	if why != "" {
		return nil, []string{fmt.Sprintf("%s, although rule %q of Gleaner's policy matches it: %s", notAdopted, rule.Name, why)}, nil
	}
	return adopted, warnings, nil
}

// unadopt reports whether there was an adoption to undo. The priority comes from its class, since the pod's record could be forged.
func (w *Webhooks) unadopt(ctx context.Context, pod *corev1.Pod) (bool, error) {
	name, marked := adoption.Unmark(pod)
	if !marked {
		return false, nil
	}
	var class schedulingv1.PriorityClass
	if name != "" {
		if err := w.Cache.Get(ctx, client.ObjectKey{Name: name}, &class); err != nil {
			return false, err
		}
	}
	pod.Spec.PriorityClassName, pod.Spec.Priority = name, &class.Value
	named, ours := pod.Spec.SchedulerName, w.namesOurScheduler(pod)
	err := passThrough(pod)
	if !ours {
		pod.Spec.SchedulerName = named
	}
	return true, err
}

// ownerOf remembers for a moment, since an owner makes its pods in bursts.
func (w *Webhooks) ownerOf(ctx context.Context, pod *corev1.Pod) (adoption.Owner, error) {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return adoption.Owner{}, nil
	}
	key := [...]string{pod.Namespace, ref.Kind, ref.Name, string(ref.UID)}
	if known, found := w.owners.Get(key); found {
		return known.(adoption.Owner), nil
	}
	owner, err := surroundings.ReadOwner(ctx, w.Live, pod)
	if err == nil {
		w.owners.Add(key, owner, ownerLife)
	}
	return owner, err
}

// adoptJob has a new Job ignore the disruptions of its pods, if they will then be adopted.
func (w *Webhooks) adoptJob(ctx context.Context, job *batchv1.Job) (warnings []string, _ error) {
	kept := job.DeepCopy()
	reclaimed.KeepRetries(&kept.Spec, w.statesReplacement(ctx, job))
	adopted, _, err := w.asAdopted(ctx, adoption.PodOf("Job", &job.ObjectMeta, &job.Spec.Template), adoption.Owner{Job: kept})
	if adopted != nil {
		*job = *kept
	}
	return nil, err
}
