package deadlines

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	sweepEvery = 2 * time.Second
	atOnce     = "1s"
)

func (d *deadlines) keepSweeping(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := d.sweep(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Some pods wait for a rule that is gone")
		}
	}, sweepEvery)
	return nil
}

// sweep ends the wait of each adopted pod whose rule no longer covers its namespace, or is stopped.
func (d *deadlines) sweep(ctx context.Context) error {
	var pods corev1.PodList
	spec, stopped, err := watched.Policy(ctx, d.policies)
	if err := errors.Join(err, d.pods.List(ctx, &pods, client.HasLabels{v1alpha1.LabelAdoptedBy}, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	for i := range pods.Items {
		pod, namespace := &pods.Items[i], &corev1.Namespace{}
		after := pod.Annotations[v1alpha1.AnnotationFallbackAfter]
		if !reclaimed.Waits(pod) || after == "" || after == atOnce || d.client.Get(ctx, client.ObjectKey{Name: pod.Namespace}, namespace) != nil {
			continue
		}
		if !stopped && slices.ContainsFunc(spec.Adopt, func(rule v1alpha1.AdoptionRule) bool {
			return rule.Name == pod.Labels[v1alpha1.LabelAdoptedBy] && adoption.Covers(&rule, namespace, d.tickets.Namespace)
		}) {
			continue
		}
		if failure := d.writeMarks(ctx, pod.DeepCopy(), v1alpha1.AnnotationFallbackAfter, new(atOnce)); !writes.IsStale(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
