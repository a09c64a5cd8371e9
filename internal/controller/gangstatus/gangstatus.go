// Package gangstatus keeps the status of each PodGroup in step with its pods.
package gangstatus

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"gleaner.dev/gleaner/internal/controller/gangpods"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
)

// Register adds the job to the manager.
func Register(mgr manager.Manager, groups *watched.Objects) error {
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		object, err := groups.Get(ctx, request.NamespacedName)
		if object == nil {
			return reconcile.Result{}, err
		}
		group, err := stored.PodGroupCounts(object)
		if err != nil {
			return reconcile.Result{}, reconcile.TerminalError(err)
		}
		pods, err := gangpods.List(ctx, mgr.GetCache(), request)
		status := reclaimed.GangStatus(group, pods)
		if err != nil || status == group.Status {
			return reconcile.Result{}, err
		}
		// The type's own encoding leaves out a count that has returned to zero.
		patch, err := json.Marshal(map[string]map[string]any{"status": {
			"phase": status.Phase, "occupiedBy": status.OccupiedBy, "running": status.Running, "succeeded": status.Succeeded, "failed": status.Failed,
		}})
		if err == nil {
			err = mgr.GetClient().Status().Patch(ctx, live.Ref(stored.PodGroupKind(), request.NamespacedName), client.RawPatch(types.MergePatchType, patch))
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return builder.ControllerManagedBy(mgr).Named("podgroup").WatchesRawSource(groups.Changes()).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangpods.GangOf)).Complete(reconcile.Func(update))
}
