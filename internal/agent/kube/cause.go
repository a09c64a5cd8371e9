package kube

import (
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// waitingKills is more than a node has pods.
const waitingKills = 512

// noteKills has a lane of its own. A Job must hear of a kill before it sees the pod fail, even while an eviction waits for the controller.
func (o *Outbox) noteKills(ctx context.Context, api *Clients) {
	for {
		select {
		case <-ctx.Done():
			return
		case kill := <-o.kills:
			NoteCause(ctx, api.core, &kill)
		}
	}
}

// NoteCause sets the conditions by which a Job's podFailurePolicy goes. The node needs its memory back whether or not that works.
func NoteCause(ctx context.Context, api corev1client.PodsGetter, e *evictions.Eviction) {
	var conditions []corev1.PodCondition
	add := func(kind corev1.PodConditionType, reason, message string) {
		conditions = append(conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message, LastTransitionTime: metav1.Now()})
	}
	if e.Killed {
		add(corev1.DisruptionTarget, v1alpha1.EventKilledForMemory, "Gleaner's agent killed the pod, since its node was about to run out of memory")
	}
	if e.Outgrown {
		add(v1alpha1.PodOutgrown, v1alpha1.EventEvictedForMemory, "The pod is evicted because of the memory that it holds beyond its request")
	}
	if len(conditions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(e.Pod.Name, "/")
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": e.Pod.UID}, "status": map[string]any{"conditions": conditions}})
	if err == nil {
		_, err = api.Pods(namespace).Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	if err != nil && !apierrors.IsNotFound(err) {
		klog.ErrorS(err, "The pod's conditions do not say why it is ended", "pod", e.Pod.Name)
	}
}
