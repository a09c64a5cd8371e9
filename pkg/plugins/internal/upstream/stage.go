package upstream

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
)

// Stage tries out placements within one scheduling cycle, on copies of the snapshot's nodes. End it with Strike.
type Stage struct {
	whole          framework.Framework
	changed        map[string]fwk.NodeInfo
	added, removed []fwk.PodInfo
	undo           []func()
}

// NewStage starts from the cycle's snapshot.
func NewStage(whole framework.Framework) *Stage {
	return &Stage{whole: whole, changed: map[string]fwk.NodeInfo{}}
}

// Node returns the node as it is on the stage, or nil if there is none of that name.
func (s *Stage) Node(name string) fwk.NodeInfo {
	if changed := s.changed[name]; changed != nil || name == "" {
		return changed
	}
	unchanged, _ := s.whole.SnapshotSharedLister().NodeInfos().Get(name)
	return unchanged
}

// PreFilter begins a pod's turn. Its status is nil if the pod may go on.
func (s *Stage) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) (*fwk.PreFilterResult, *fwk.Status) {
	allowed, status, _ := s.whole.RunPreFilterPlugins(ctx, state, pod)
	if !status.IsSuccess() {
		return nil, status
	}
	return allowed, s.replay(ctx, state, pod, s.added, s.removed)
}

// Place puts the pod on the node. It takes the pod's volumes and devices too, so that the next cannot count on them.
func (s *Stage) Place(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	placed := *pod
	placed.Spec.NodeName = node
	s.undo = append(s.undo, func() { s.whole.RunReservePluginsUnreserve(ctx, state, &placed, node) })
	if status := s.whole.RunReservePluginsReserve(ctx, state, &placed, node); !status.IsSuccess() {
		return status
	}
	info, err := framework.NewPodInfo(&placed)
	if err != nil {
		return fwk.AsStatus(err)
	}
	s.edit(node).AddPodInfo(info)
	s.added = append(s.added, info)
	return nil
}

// Remove takes the pod's victims off their node.
func (s *Stage) Remove(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, choice preemption.Candidate) *fwk.Status {
	node, earlier := s.edit(choice.Name()), len(s.removed)
	for _, victim := range choice.Victims().Pods {
		info := node.GetPods()[slices.IndexFunc(node.GetPods(), func(info fwk.PodInfo) bool { return info.GetPod().UID == victim.UID })]
		if err := node.RemovePod(klog.FromContext(ctx), victim); err != nil {
			return fwk.AsStatus(err)
		}
		s.removed = append(s.removed, info)
	}
	if status := s.replay(ctx, state, pod, nil, s.removed[earlier:]); status != nil {
		return status
	}
	// Reserve needs what Filter leaves in the state.
	return s.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, node)
}

// Removed returns the victims so far.
func (s *Stage) Removed() (victims []*corev1.Pod) {
	for _, info := range s.removed {
		victims = append(victims, info.GetPod())
	}
	return victims
}

// Strike gives back what Place took.
func (s *Stage) Strike() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

// replay tells the plugins that look across nodes what has happened since the snapshot.
func (s *Stage) replay(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, added, removed []fwk.PodInfo) *fwk.Status {
	for _, info := range added {
		if status := s.whole.RunPreFilterExtensionAddPod(ctx, state, pod, info, s.Node(info.GetPod().Spec.NodeName)); !status.IsSuccess() {
			return status
		}
	}
	for _, info := range removed {
		if status := s.whole.RunPreFilterExtensionRemovePod(ctx, state, pod, info, s.Node(info.GetPod().Spec.NodeName)); !status.IsSuccess() {
			return status
		}
	}
	return nil
}

func (s *Stage) edit(name string) fwk.NodeInfo {
	if s.changed[name] == nil {
		s.changed[name] = s.Node(name).Snapshot()
	}
	return s.changed[name]
}
