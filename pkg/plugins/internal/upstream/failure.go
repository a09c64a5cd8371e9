package upstream

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Silent is a framework with which the scheduler's failure handler requeues a pod, and writes neither its status nor an event.
type Silent struct{ framework.Framework }

// EventRecorder records nothing.
func (Silent) EventRecorder() events.EventRecorderLogger { return noEvents{} }

// APICacher writes nothing.
func (Silent) APICacher() fwk.APICacher { return noWrites{} }

type noEvents struct{}

func (n noEvents) WithLogger(klog.Logger) events.EventRecorderLogger     { return n }
func (noEvents) Eventf(_, _ runtime.Object, _, _, _, _ string, _ ...any) {}

// noWrites embeds the methods that the failure handler does not call.
type noWrites struct{ fwk.APICacher }

func (noWrites) PatchPodStatus(*corev1.Pod, []*corev1.PodCondition, *fwk.NominatingInfo) (<-chan error, error) {
	return nil, nil
}
