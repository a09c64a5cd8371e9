package controller

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// reportPodGroupStatus reads the groups untyped, since one that Go cannot decode would stop the watch of all.
func reportPodGroupStatus(mgr manager.Manager) error {
	kind := podgroup.SchemeGroupVersion.WithKind("PodGroup")
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		stored := untyped(kind)
		if err := mgr.GetCache().Get(ctx, request.NamespacedName, stored); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		unstructured.RemoveNestedField(stored.Object, "spec", "minResources")
		unstructured.RemoveNestedField(stored.Object, "status", "scheduleStartTime")
		var group podgroup.PodGroup
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &group); err != nil {
			return reconcile.Result{}, reconcile.TerminalError(err)
		}
		pods, err := gangPods(ctx, mgr.GetCache(), request)
		status := reclaimed.GangStatus(&group, pods)
		if err != nil || status == group.Status {
			return reconcile.Result{}, err
		}
		// The type's own encoding leaves out a count that has returned to zero.
		patch, err := json.Marshal(map[string]map[string]any{"status": {
			"phase": status.Phase, "occupiedBy": status.OccupiedBy, "running": status.Running, "succeeded": status.Succeeded, "failed": status.Failed,
		}})
		if err == nil {
			err = mgr.GetClient().Status().Patch(ctx, stored, client.RawPatch(types.MergePatchType, patch))
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return builder.ControllerManagedBy(mgr).Named("podgroup").For(untyped(kind)).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(gangOf)).Complete(reconcile.Func(update))
}

func untyped(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

func gangOf(_ context.Context, pod client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: pod.GetLabels()[podgroup.PodGroupLabel]}}}
}

// gangPods returns the cache's own pods, which must not be changed.
func gangPods(ctx context.Context, cache client.Reader, gang reconcile.Request) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	err = cache.List(ctx, &list, client.InNamespace(gang.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: gang.Name}, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, err
}
