package upstream

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gleaner.dev/gleaner/test/inprocess"
)

const configuration = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: gleaner
    plugins: {multiPoint: {enabled: [{name: Probe}]}}
    pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]
`

// probe is a plugin that sees the scheduler as ours do. It refuses the pod named "refused".
type probe struct {
	*inprocess.Cluster
	whole           framework.Framework
	hadSiblings     bool
	reserved        atomic.Int32
	hints, tooEarly atomic.Int32
}

func newProbe(t *testing.T) *probe {
	p := &probe{Cluster: inprocess.New(t)}
	p.Must(p.Build(configuration, frameworkruntime.Registry{"Probe": func(_ context.Context, _ runtime.Object, handle fwk.Handle) (_ fwk.Plugin, err error) {
		p.whole, err = Framework(handle)
		return p, err
	}}))
	return p
}

func (*probe) Name() string { return "Probe" }

func (p *probe) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	_, p.hadSiblings = Sibling[*defaultpreemption.DefaultPreemption](p.whole)
	return []fwk.ClusterEventWithHint{{
		Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete},
		QueueingHintFn: func(_ klog.Logger, _ *corev1.Pod, gone, _ any) (fwk.QueueingHint, error) {
			if _, err := p.Cache.GetPod(gone.(*corev1.Pod)); err == nil {
				p.tooEarly.Add(1)
			}
			p.hints.Add(1)
			return fwk.QueueSkip, nil
		},
	}}, nil
}

func (*probe) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if pod.Labels["gang"] != "" {
		return nil, Unbatched("a member")
	}
	return nil, nil
}

func (*probe) Filter(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ fwk.NodeInfo) *fwk.Status {
	if pod.Name == "refused" {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable)
	}
	return nil
}

func (p *probe) Reserve(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status {
	p.reserved.Add(1)
	return nil
}

func (p *probe) Unreserve(context.Context, fwk.CycleState, *corev1.Pod, string) { p.reserved.Add(-1) }

// see puts nodes a and b, and these pods, in the snapshot of a scheduler that is not running.
func (p *probe) see(pods ...*corev1.Pod) {
	p.Cache.AddNode(klog.Logger{}, inprocess.Node("a"))
	p.Cache.AddNode(klog.Logger{}, inprocess.Node("b"))
	for _, pod := range pods {
		p.Must(p.Cache.AddPod(klog.Logger{}, pod))
	}
	p.Must(p.Cache.UpdateSnapshot(klog.Logger{}, p.Snapshot))
}

func (p *probe) awaitRefusal(name string) {
	p.Await(name+" waits", func() bool { return len(p.Pods()[name].Status.Conditions) > 0 })
}

func besideLoners() []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"loner": "true"}}}}
}

// loner returns a pod that shares no node with another like it.
func loner(name, node string) *corev1.Pod {
	pod := inprocess.Pod(name)
	pod.Labels["loner"], pod.Spec.NodeName = "true", node
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: besideLoners()}}
	return pod
}

// victim is a choice of one pod to preempt.
type victim struct{ pod *corev1.Pod }

func (v victim) Name() string                 { return v.pod.Spec.NodeName }
func (v victim) Victims() *extenderv1.Victims { return &extenderv1.Victims{Pods: []*corev1.Pod{v.pod}} }
func (victim) NumPodGroupDisruptions() int    { return 0 }

func TestAPluginSeesItsWholeProfileInOrder(t *testing.T) {
	p := newProbe(t)
	points := p.whole.ListPlugins()
	if !p.hadSiblings || Require(p.whole, "Probe", points.Filter, points.Reserve) != nil || Require(p.whole, "Probe", points.Score) == nil {
		t.Errorf("siblings were found: %t; the profile is %+v", p.hadSiblings, points)
	}
	if RequireOrder(p.whole, points.Reserve, "VolumeBinding", "Probe") != nil || RequireOrder(p.whole, points.Reserve, "Probe", "VolumeBinding") == nil {
		t.Errorf("an added plugin should follow the default ones: %v", points.Reserve)
	}
	if CheckFit(t.Context(), p.whole) == nil {
		t.Error("NodeResourcesFit passes though it does not ignore lent resources")
	}
}

func TestSignaturesTellPodsApartAndKeepMembersOutOfBatches(t *testing.T) {
	p, plain, member, choosy := newProbe(t), inprocess.Pod("plain"), inprocess.Pod("member"), inprocess.Pod("choosy")
	member.Labels["gang"], choosy.Spec.NodeSelector = "job", map[string]string{"disk": "fast"}
	if p.whole.SignPod(t.Context(), plain) == nil || p.whole.SignPod(t.Context(), member) != nil {
		t.Error("only the member should be left out of batches")
	}
	sign := func(pod *corev1.Pod) string { return Signature(t.Context(), p.whole, pod) }
	if sign(member) == "" || sign(member) != sign(plain) || sign(member) == sign(choosy) || sign(loner("loner", "")) != "" {
		t.Errorf("the signatures are %q, %q, %q and %q", sign(plain), sign(member), sign(choosy), sign(loner("loner", "")))
	}
}

func TestPluginsSeeTheStageAndTheSnapshotDoesNot(t *testing.T) {
	p, resident, ctx := newProbe(t), loner("resident", "a"), t.Context()
	p.see(resident)
	stage := NewStage(p.whole)
	fits := func(on *Stage, pod *corev1.Pod) (state fwk.CycleState, nodes []string) {
		state = framework.NewCycleState()
		_, status := on.PreFilter(ctx, state, pod)
		p.Must(status.AsError())
		return state, slices.DeleteFunc([]string{"a", "b"}, func(node string) bool {
			return !p.whole.RunFilterPluginsWithNominatedPods(ctx, state, pod, on.Node(node)).IsSuccess()
		})
	}
	first, second := loner("first", ""), loner("second", "")
	state, _ := fits(stage, first)
	p.Must(stage.Place(ctx, state, first, "b").AsError())
	state, nodes := fits(stage, second)
	if len(nodes) > 0 || p.reserved.Load() != 1 {
		t.Fatalf("with both nodes taken a pod fits on %v, and %d are reserved", nodes, p.reserved.Load())
	}
	p.Must(stage.Remove(ctx, state, second, victim{resident}).AsError())
	if _, nodes := fits(stage, loner("third", "")); !slices.Equal(nodes, []string{"a"}) || len(stage.Removed()) != 1 {
		t.Errorf("with the resident removed a pod fits on %v", nodes)
	}
	stage.Strike()
	if _, nodes := fits(NewStage(p.whole), second); !slices.Equal(nodes, []string{"b"}) || p.reserved.Load() != 0 {
		t.Errorf("afterwards a pod fits on %v, and %d are reserved", nodes, p.reserved.Load())
	}
}

// Headroom finds a node's summary by its generation alone.
func TestAGenerationNamesOneStateOfOneNode(t *testing.T) {
	p, resident := newProbe(t), loner("resident", "a")
	p.see(resident)
	stage := NewStage(p.whole)
	a, b, variant := stage.Node("a"), stage.Node("b"), stage.Node("a").Snapshot()
	p.Must(variant.RemovePod(klog.Logger{}, resident))
	generations := []int64{a.GetGeneration(), b.GetGeneration(), variant.GetGeneration()}
	if listed, _ := p.Snapshot.NodeInfos().List(); !slices.Contains(listed, a) {
		t.Error("the snapshot lists a copy of the node that it gets")
	}
	p.see(loner("later", "a"))
	if generations = append(generations, stage.Node("a").GetGeneration()); len(slices.Compact(slices.Sorted(slices.Values(generations)))) != 4 {
		t.Errorf("the generations are %v", generations)
	}
}

// Headroom wakes pods from its hint.
func TestAHintRunsAfterTheCacheHasSeenTheDeletion(t *testing.T) {
	p := newProbe(t)
	p.Add(inprocess.Node("a"), loner("resident", "a"), inprocess.Pod("refused"))
	p.Run()
	p.awaitRefusal("refused")
	p.Remove("resident")
	if p.Await("the hint has run", func() bool { return p.hints.Load() > 0 }); p.tooEarly.Load() > 0 {
		t.Error("the cache still held the pod")
	}
}

func TestTheSchedulerGoesThroughTheQuietQueue(t *testing.T) {
	p, follower := newProbe(t), inprocess.Pod("follower")
	follower.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: besideLoners()}}
	p.Must(QuietenQueue(t.Context(), p.Scheduler))
	q := p.SchedulingQueue.(*quietQueue)
	await := func(what string, missed bool, listening int) {
		p.Await(what, func() bool {
			q.mu.Lock()
			defer q.mu.Unlock()
			return q.missed == missed && len(q.listening) == listening
		})
	}
	bystander := inprocess.Pod("bystander")
	bystander.Spec.NodeName = "a"
	p.Add(inprocess.Node("a"), bystander)
	p.Run()
	await("a binding is kept from the queue", true, 0)
	p.Add(follower)
	await("an attempt has begun and failed", false, 1)
	p.Add(loner("leader", "a"))
	p.Await("the follower is bound", func() bool { return p.Pods()["follower"].Spec.NodeName == "a" })
	p.Await("nobody listens", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.listening) == 0
	})
}

// prefer takes over the choice of node.
type prefer struct {
	defaultpreemption.DefaultPreemption
	node     string
	narrowed bool
}

func (p *prefer) CandidatesToVictimsMap(candidates []preemption.Candidate) map[string]*extenderv1.Victims {
	p.narrowed = true
	return p.DefaultPreemption.CandidatesToVictimsMap(candidates)
}

func (p *prefer) OrderedScoreFuncs(context.Context, map[string]*extenderv1.Victims) []func(string) int64 {
	return []func(string) int64{func(node string) int64 { return map[string]int64{p.node: 1}[node] }}
}

func TestPreemptionCanBeSteeredAndDoneInTwoSteps(t *testing.T) {
	p, ctx, urgent := newProbe(t), t.Context(), loner("urgent", "")
	urgent.Spec.Priority = new(int32(1))
	p.see(loner("on-a", "a"), loner("on-b", "b"))
	p.Add(loner("on-a", "a"), loner("on-b", "b"))
	base, _ := Sibling[*defaultpreemption.DefaultPreemption](p.whole)
	state, stage := framework.NewCycleState(), NewStage(p.whole)
	_, status := stage.PreFilter(ctx, state, urgent)
	p.Must(status.AsError())
	for _, node := range []string{"a", "b"} {
		hooks := &prefer{node: node}
		hooks.DefaultPreemption = Fork(base, hooks)
		candidates, _, err := hooks.Evaluator.DryRunPreemption(ctx, state, urgent, []fwk.NodeInfo{stage.Node("a"), stage.Node("b")}, nil, 0, 2)
		p.Must(err)
		choice := hooks.Evaluator.SelectCandidate(ctx, candidates)
		if choice.Name() != node || !hooks.narrowed || base.Evaluator.Interface != preemption.Interface(base) || p.Pods()["on-"+node] == nil {
			t.Fatalf("%s was chosen for %s, or the choice had side effects", choice.Name(), node)
		}
		if p.Must(Preempt(ctx, base, urgent, choice.Victims().Pods[0], choice)); p.Pods()["on-"+node] != nil {
			t.Errorf("the victim on %s is still there", node)
		}
	}
}
