// Package rehearsal asks a profile's other plugins about the line's plans, on copies of the scheduling cycle's nodes.
package rehearsal

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"gleaner.dev/gleaner/internal/rules/placement"
)

const key = "gleaner.dev/rehearsal"

type mark struct{}

func (m mark) Clone() fwk.StateData { return m }

// Is reports whether the cycle is only a rehearsal. The line is locked meanwhile, so nothing may ask it.
func Is(cycle fwk.CycleState) bool {
	_, err := cycle.Read(key)
	return err == nil
}

// Judge is a placement.Judge for one scheduling cycle. End it with End.
type Judge struct {
	ctx   context.Context
	whole framework.Framework

	// The plan so far.
	nodes          map[string]fwk.NodeInfo // those that have been looked at, and copies of those that it has changed
	copied         sets.Set[string]
	added, removed []fwk.PodInfo
	claims         map[string]string // the node of the first pod that uses each claim which is still to be made
	undo           []func()
	obstacles      sets.Set[string]

	current *candidate
}

// candidate is the pod that is being asked about.
type candidate struct {
	uid     types.UID
	pod     *corev1.Pod
	cue     placement.Cue
	only    string // the one node on which it can run, if any
	cycle   fwk.CycleState
	allowed *fwk.PreFilterResult
	refused bool
}

// New returns a judge of the cycle's snapshot.
func New(ctx context.Context, whole framework.Framework) *Judge {
	return &Judge{ctx: ctx, whole: whole}
}

// Begin implements placement.Judge.
func (j *Judge) Begin() {
	j.End()
	*j = Judge{
		ctx: j.ctx, whole: j.whole,
		nodes: map[string]fwk.NodeInfo{}, copied: sets.New[string](), claims: map[string]string{}, obstacles: sets.New[string](),
	}
}

// End gives back the volumes and devices that Place took.
func (j *Judge) End() {
	for _, undo := range slices.Backward(j.undo) {
		undo()
	}
	j.undo = nil
}

// Obstacles implements placement.Judge.
func (j *Judge) Obstacles() []string { return sets.List(j.obstacles) }

// passes notes why a status does not.
func (j *Judge) passes(status *fwk.Status) bool {
	if !status.IsSuccess() {
		j.obstacles.Insert(status.Reasons()...)
	}
	return status.IsSuccess()
}

// turnTo runs PreFilter for the pod, unless it is the one that was last asked about.
func (j *Judge) turnTo(pod *placement.Pod) *candidate {
	if j.current != nil && j.current.uid == pod.UID {
		return j.current
	}
	c := &candidate{uid: pod.UID, pod: pod.Object, cycle: framework.NewCycleState()}
	j.current = c
	if len(fwk.GetPodAffinityTerms(c.pod.Spec.Affinity)) > 0 {
		c.cue = placement.AfterPlaces
	}
	j.hideSharedClaims(c)
	c.cycle.Write(key, mark{})
	allowed, status, _ := j.whole.RunPreFilterPlugins(j.ctx, c.cycle, c.pod)
	c.allowed = allowed
	c.refused = !j.passes(status) || !j.replay(c.cycle, j.added, j.removed)
	return c
}

// replay tells the plugins that look across nodes what has happened since the snapshot.
func (j *Judge) replay(cycle fwk.CycleState, added, removed []fwk.PodInfo) bool {
	pod := j.current.pod
	for _, info := range added {
		if !j.passes(j.whole.RunPreFilterExtensionAddPod(j.ctx, cycle, pod, info, j.nodes[info.GetPod().Spec.NodeName])) {
			return false
		}
	}
	for _, info := range removed {
		if !j.passes(j.whole.RunPreFilterExtensionRemovePod(j.ctx, cycle, pod, info, j.nodes[info.GetPod().Spec.NodeName])) {
			return false
		}
	}
	return true
}

// node returns the node as the plan has left it, or nil if the snapshot does not have it yet.
func (j *Judge) node(name string) fwk.NodeInfo {
	if node, seen := j.nodes[name]; seen {
		return node
	}
	node, err := j.whole.SnapshotSharedLister().NodeInfos().Get(name)
	if err != nil {
		return nil
	}
	j.nodes[name] = node
	// The snapshot may lag behind the line. Another pod must not be preempted in the place of one that is gone.
	pods := j.whole.SharedInformerFactory().Core().V1().Pods().Lister()
	j.remove(slices.DeleteFunc(slices.Clone(node.GetPods()), func(info fwk.PodInfo) bool {
		latest, err := pods.Pods(info.GetPod().Namespace).Get(info.GetPod().Name)
		return err == nil && latest.UID == info.GetPod().UID
	}))
	return j.nodes[name]
}

func (j *Judge) edit(name string) fwk.NodeInfo {
	if !j.copied.Has(name) {
		j.nodes[name] = j.nodes[name].Snapshot()
		j.copied.Insert(name)
	}
	return j.nodes[name]
}

func (j *Judge) remove(infos []fwk.PodInfo) {
	for _, info := range infos {
		_ = j.edit(info.GetPod().Spec.NodeName).RemovePod(klog.FromContext(j.ctx), info.GetPod()) // it was found there
	}
	j.removed = append(j.removed, infos...)
	j.current.refused = j.current.refused || !j.replay(j.current.cycle, nil, infos)
}

// find returns those of the pods that are still on their nodes.
func (j *Judge) find(pods []placement.Pod) (infos []fwk.PodInfo) {
	for _, pod := range pods {
		if node := j.node(pod.Node); node != nil {
			if at := slices.IndexFunc(node.GetPods(), func(info fwk.PodInfo) bool { return info.GetPod().UID == pod.UID }); at >= 0 {
				infos = append(infos, node.GetPods()[at])
			}
		}
	}
	return infos
}

// Accepts implements placement.Judge.
func (j *Judge) Accepts(pod placement.Pod, name string, without []placement.Pod) bool {
	c := j.turnTo(&pod)
	if c.refused || !c.allowed.AllNodes() && !c.allowed.NodeNames.Has(name) || c.only != "" && c.only != name || j.node(name) == nil {
		return false
	}
	away := j.find(without)
	cycle, node := c.cycle, j.node(name)
	if len(away) > 0 {
		cycle, node = cycle.Clone(), node.Snapshot()
		for _, info := range away {
			if info.GetPod().Spec.NodeName == name {
				_ = node.RemovePod(klog.FromContext(j.ctx), info.GetPod()) // it was found there
			}
		}
	}
	return j.replay(cycle, nil, away) && j.passes(j.whole.RunFilterPluginsWithNominatedPods(j.ctx, cycle, c.pod, node))
}

// Prefers implements placement.Judge. Of nodes that score alike it takes the first.
func (j *Judge) Prefers(pod placement.Pod, names []string) string {
	c := j.turnTo(&pod)
	nodes := make([]fwk.NodeInfo, len(names))
	for i, name := range names {
		nodes[i] = j.node(name)
	}
	if !j.whole.RunPreScorePlugins(j.ctx, c.cycle, c.pod, nodes).IsSuccess() {
		return names[0]
	}
	scores, status := j.whole.RunScorePlugins(j.ctx, c.cycle, c.pod, nodes)
	if !status.IsSuccess() {
		return names[0]
	}
	return slices.MaxFunc(scores, func(a, b fwk.NodePluginScores) int { return cmp.Compare(a.TotalScore, b.TotalScore) }).Name
}

// Place implements placement.Judge. It takes the pod's volumes and devices too, so that the next cannot count on them.
func (j *Judge) Place(pod placement.Pod, name string, without []placement.Pod) (placement.Cue, bool) {
	c := j.turnTo(&pod)
	j.remove(j.find(without))
	// Reserve needs what Filter leaves in the cycle's state.
	if !j.Accepts(pod, name, nil) {
		return 0, false
	}
	placed := *c.pod
	placed.Spec.NodeName = name
	j.undo = append(j.undo, func() { j.whole.RunReservePluginsUnreserve(j.ctx, c.cycle, &placed, name) })
	info, err := framework.NewPodInfo(&placed)
	if !j.passes(fwk.AsStatus(err)) || !j.passes(j.whole.RunReservePluginsReserve(j.ctx, c.cycle, &placed, name)) {
		return 0, false
	}
	j.edit(name).AddPodInfo(info)
	j.added = append(j.added, info)
	j.noteClaims(&placed)
	return c.cue, true
}

// Violations implements placement.Judge.
func (j *Judge) Violations(pods []placement.Pod) []bool {
	violates := make([]bool, len(pods))
	budgets, _ := j.whole.SharedInformerFactory().Policy().V1().PodDisruptionBudgets().Lister().List(labels.Everything()) // a cache never fails
	if len(budgets) == 0 {
		return violates
	}
	victims := make([]preemption.Victim, len(pods))
	for i, pod := range pods {
		victims[i] = preemption.NewPodVictim(&framework.PodInfo{Pod: pod.Object}, nil, nil)
	}
	violating, _ := preemption.FilterVictimsWithPDBViolation(victims, budgets)
	for _, one := range violating {
		violates[slices.Index(victims, one.Victim)] = true
	}
	return violates
}
