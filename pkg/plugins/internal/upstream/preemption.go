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

// Fork returns a copy of the plugin whose search for victims goes through hooks.
func Fork(base *defaultpreemption.DefaultPreemption, hooks preemption.Interface) defaultpreemption.DefaultPreemption {
	fork, evaluator := *base, *base.Evaluator
	evaluator.Interface, fork.Evaluator = hooks, &evaluator
	return fork
}

// Outranked returns the victim as one that a pod of its own priority may preempt.
func Outranked(victim *preemption.DomainVictim) *preemption.DomainVictim {
	lowered := *victim
	lowered.Victim = outranked{victim.Victim}
	return &lowered
}

type outranked struct{ preemption.Victim }

func (o outranked) Priority() int32 { return o.Victim.Priority() - 1 }

// Preempt evicts one victim as the plugin would, outside its PostFilter.
func Preempt(ctx context.Context, base *defaultpreemption.DefaultPreemption, pod, victim *corev1.Pod, choice preemption.Candidate) error {
	_, err := base.Executor.PreemptPod(ctx, choice, preemptor{pod}, victim, base.Evaluator.PluginName)
	return err
}

// preemptor presents a pod to upstream's executor.
type preemptor struct{ *corev1.Pod }

func (p preemptor) UID() types.UID               { return p.Pod.UID }
func (p preemptor) SchedulerName() string        { return p.Spec.SchedulerName }
func (p preemptor) Obj() runtime.Object          { return p.Pod }
func (p preemptor) Pods() map[string]*corev1.Pod { return map[string]*corev1.Pod{p.Name: p.Pod} }
func (p preemptor) Priority() int32              { return corehelpers.PodPriority(p.Pod) }
func (p preemptor) Type() string                 { return string(fwk.PodKeyType) }
