// Package unboost makes the API calls that end a startup boost, for the controller and for uninstalling.
package unboost

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Resize gives the pod its original CPU back in place.
// It fails with a conflict if the pod has changed since it was read, so that it overwrites nobody's resize.
func Resize(ctx context.Context, c client.Client, pod *corev1.Pod, record *boost.Record) error {
	patch := client.StrategicMergeFrom(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if !record.Undo(pod) {
		return nil
	}
	return c.SubResource("resize").Patch(ctx, pod, patch)
}

// Unmark removes the label of a pod whose boost has ended. It is a call of its own because a resize drops metadata.
func Unmark(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	patch := client.MergeFromWithOptions(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	delete(pod.Labels, boost.Label)
	return c.Patch(ctx, pod, patch)
}

// All ends every boost in the cluster now. It goes on past a pod that fails, and names each one.
func All(ctx context.Context, c client.Client) error {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.MatchingLabels{boost.Label: "true"}); err != nil {
		return fmt.Errorf("listing boosted pods: %w", err)
	}
	var errs []error
	for i := range pods.Items {
		key := client.ObjectKeyFromObject(&pods.Items[i])
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return endNow(ctx, c, key) })
		if client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("ending the boost of pod %s: %w", key, err))
		}
	}
	return errors.Join(errs...)
}

func endNow(ctx context.Context, c client.Client, key client.ObjectKey) error {
	pod := &corev1.Pod{}
	if err := c.Get(ctx, key, pod); err != nil {
		return err
	}
	if !reclaimed.Finished(pod) {
		record, err := boost.Recorded(pod)
		if err != nil {
			return err
		}
		if err := Resize(ctx, c, pod, record); err != nil {
			return err
		}
	}
	return Unmark(ctx, c, pod)
}
