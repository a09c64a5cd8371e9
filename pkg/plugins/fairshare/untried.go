package fairshare

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
)

func (pl *plugin) podChanged(before, after *corev1.Pod, _ bool) {
	switch is := pl.awaitsUs(after); {
	case is && !pl.awaitsUs(before):
		pl.mu.Lock()
		defer pl.mu.Unlock()
		if pl.untried[after.Namespace] == nil {
			pl.untried[after.Namespace] = map[types.UID]*corev1.Pod{}
		}
		pl.untried[after.Namespace][after.UID] = after
	case before != nil && (!is || len(before.Status.Conditions) < len(after.Status.Conditions)): // an attempt can overtake this handler
		pl.forget(before)
	}
}

func (pl *plugin) awaitsUs(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0 &&
		pod.Spec.SchedulerName == pl.whole.ProfileName() && reclaimed.Is(pod)
}

func (pl *plugin) tried(pod *corev1.Pod) {
	pl.begin()
	pl.forget(pod)
}

func (pl *plugin) forget(pod *corev1.Pod) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if delete(pl.untried[pod.Namespace], pod.UID); len(pl.untried[pod.Namespace]) == 0 {
		delete(pl.untried, pod.Namespace)
	}
}

// yieldToUntried covers the pods that are further back in the queue, as all are after a failover. If the room would not
// be enough for them too, they join the line now, and it is the line that gives the room out.
func (pl *plugin) yieldToUntried(ctx context.Context, pod *corev1.Pod, nodes []fwk.NodeInfo) {
	count, rival := pl.survey(pod.Namespace)
	if rival == nil {
		return
	}
	own, theirs := reclaimed.Requests(pod), reclaimed.Requests(rival)
	seat := reclaimed.Resources{CPU: max(own.CPU, theirs.CPU), Memory: max(own.Memory, theirs.Memory)}
	shape, seats := waitline.ShapeOf(pod), 0
	var open []string
	for _, node := range nodes {
		free, fits := pl.lender.Free(node, shape)
		if !fits {
			continue
		}
		if part := placement.Part(seat, free); part > 0 {
			seats += int(1 / part)
		}
		if open = append(open, node.Node().Name); seats > count {
			return
		}
	}
	var untried []*corev1.Pod
	pl.mu.Lock()
	for _, pods := range pl.untried {
		for _, other := range pods {
			untried = append(untried, other)
		}
	}
	pl.mu.Unlock()
	pl.lender.Line().ShareOut(slices.DeleteFunc(untried, func(other *corev1.Pod) bool { return !pl.inQueue(ctx, other) }), open)
	pl.lender.Line().Settle(klog.FromContext(ctx))
}

// survey counts the untried pods, and returns one of another namespace, if there is any.
func (pl *plugin) survey(namespace string) (count int, rival *corev1.Pod) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	for name, pods := range pl.untried {
		count += len(pods)
		if rival != nil || name == namespace {
			continue
		}
		for _, rival = range pods {
			break
		}
	}
	return count, rival
}

// inQueue reports whether the pod's attempt is sure to come. Any other would hold its room for ever.
func (pl *plugin) inQueue(ctx context.Context, pod *corev1.Pod) bool {
	gates := func(gate fwk.PreEnqueuePlugin) bool { return !gate.PreEnqueue(ctx, pod).IsSuccess() }
	if podgroups.LeftToUpstream(pod) || slices.ContainsFunc(pl.whole.PreEnqueuePlugins(), gates) {
		pl.forget(pod)
		return false
	}
	return true
}
