package upstream

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
)

// Preempt evicts one victim as the plugin would, outside its PostFilter.
func Preempt(ctx context.Context, base *defaultpreemption.DefaultPreemption, pod, victim *corev1.Pod, node string) error {
	_, err := base.Executor.PreemptPod(ctx, candidate{node: node}, preemptor{pod}, victim, base.Evaluator.PluginName)
	return err
}

// candidate presents a node to upstream's executor, which reads only its name.
type candidate struct {
	preemption.Candidate
	node string
}

func (c candidate) Name() string { return c.node }

// preemptor presents a pod to upstream's executor.
type preemptor struct{ *corev1.Pod }

func (p preemptor) UID() types.UID               { return p.Pod.UID }
func (p preemptor) SchedulerName() string        { return p.Spec.SchedulerName }
func (p preemptor) Obj() runtime.Object          { return p.Pod }
func (p preemptor) Pods() map[string]*corev1.Pod { return map[string]*corev1.Pod{p.Name: p.Pod} }
func (p preemptor) Priority() int32              { return corehelpers.PodPriority(p.Pod) }
func (p preemptor) Type() string                 { return string(fwk.PodKeyType) }
