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

// gangOf returns all the members of a pod's gang, finished ones too, or else the pod alone.
func gangOf(ctx context.Context, c client.Reader, pod *corev1.Pod) (pods []*corev1.Pod, err error) {
	name := pod.Labels[podgroup.PodGroupLabel]
	if name == "" {
		return []*corev1.Pod{pod}, nil
	}
	err = EachPage(ctx, c, func(page *corev1.PodList) {
		for i := range page.Items {
			pods = append(pods, &page.Items[i])
		}
	}, client.InNamespace(pod.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: name})
	return pods, err
}

func explainGang(ctx context.Context, c client.Reader, e *PodExplanation, pod *corev1.Pod, pods []*corev1.Pod) error {
	name := pod.Labels[podgroup.PodGroupLabel]
	if name == "" {
		if native := reclaimed.GangName(pod); native != "" {
			e.detail("It belongs to Kubernetes' PodGroup %s.", native)
		}
		return nil
	}
	var group *podgroup.PodGroup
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
	}
	run := reclaimed.PresentRun(group, pods)
	if run == nil {
		e.detail("It belongs to PodGroup %s, which does not exist.", name)
		e.advise("create PodGroup " + name)
		return nil
	}
	need, waiting := run.Missing(), len(run.Waiting)
	if need == 0 {
		e.detail("It belongs to PodGroup %s, which has its minMember without it.", name)
		return nil
	}
	e.detail("It belongs to PodGroup %s, which has %s waiting. None is bound until %d can be.", name, Count(waiting, "pod"), need)
	if waiting < need {
		e.advise(fmt.Sprintf("create %s for the group, or lower its minMember", Count(need-waiting, "more pod")))
	}
	return nil
}
