package inspect

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
)

func explainGang(ctx context.Context, c client.Reader, e *PodExplanation, pod *corev1.Pod) error {
	name := pod.Labels[podgroup.PodGroupLabel]
	if name == "" {
		if native := reclaimed.GangName(pod); native != "" {
			e.detail("It belongs to Kubernetes' PodGroup %s.", native)
		}
		return nil
	}
	var pods []*corev1.Pod
	if err := EachPod(ctx, c, "", func(member *corev1.Pod) { pods = append(pods, member) },
		client.InNamespace(pod.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: name}); err != nil {
		return err
	}
	bound, waiting := reclaimed.LiveMembers(pods)
	group := reclaimed.ImpliedGroup(bound, waiting)
	switch object, err := live.Get(ctx, c, stored.PodGroupKind(), client.ObjectKey{Namespace: pod.Namespace, Name: name}); {
	case err == nil:
		group, err = stored.PodGroup(object)
		if err != nil {
			e.detail("It belongs to PodGroup %s, which cannot be read: %v.", name, err)
			e.advise("correct PodGroup " + name)
			return nil
		}
	case apierrors.IsForbidden(err):
		e.detail("It belongs to PodGroup %s, which you may not read.", name)
		return nil
	case !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err):
		return err
	case group == nil:
		e.detail("It belongs to PodGroup %s, which does not exist.", name)
		e.advise("create PodGroup " + name)
		return nil
	}
	need := reclaimed.Quorum(group, len(waiting)) - len(bound)
	if need <= 0 {
		e.detail("It belongs to PodGroup %s, which has its minMember without it.", name)
		return nil
	}
	e.detail("It belongs to PodGroup %s, which has %s waiting. None is bound until %d can be.", name, Count(len(waiting), "pod"), need)
	if len(waiting) < need {
		e.advise(fmt.Sprintf("create %s for the group, or lower its minMember", Count(need-len(waiting), "more pod")))
	}
	return nil
}
