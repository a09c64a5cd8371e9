// Package gangpods finds the pods of a gang in the manager's cache, for the jobs that reconcile gangs.
package gangpods

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

// GangOf maps a pod to the request for its gang.
func GangOf(_ context.Context, pod client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: pod.GetLabels()[podgroup.PodGroupLabel]}}}
}

// List returns a gang's pods. Those from a cache are its own, and must not be changed.
func List(ctx context.Context, from client.Reader, gang reconcile.Request) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	err = from.List(ctx, &list, client.InNamespace(gang.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: gang.Name}, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, err
}
