package profile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/status"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
	"gleaner.dev/gleaner/pkg/plugins/internal/watches"
)

// Headroom is the name of the plugin that the others need.
const Headroom = "Headroom"

// Shared is what a scheduler's profiles have in common. It is the informer of reports, because the informer factory is
// the one thing that kube-scheduler hands to every plugin's constructor and that keeps what it is given.
type Shared struct {
	cache.SharedIndexInformer
	states map[string]*State // by profile
}

func sharedOf(handle fwk.Handle) (*Shared, error) {
	reports, err := watches.Reports(handle.KubeConfig())
	if err != nil {
		return nil, err
	}
	return handle.SharedInformerFactory().InformerFor(&watches.Report{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return &Shared{SharedIndexInformer: reports}
	}).(*Shared), nil
}

// State is one profile's.
type State struct {
	Framework framework.Framework
	// Preemption evicts the line's victims. It is nil without HeadroomPreemption.
	Preemption *defaultpreemption.DefaultPreemption

	shared  *Shared
	pods    corelisters.PodLister
	quotas  corelisters.ResourceQuotaLister
	groups  *watches.Groups // nil without Gang
	writer  *status.Writer
	wakeups prometheus.Counter
	synced  []cache.InformerSynced
	lead    func() // returns once the line knows the cluster, and gives out turns
	changed chan struct{}

	// A rehearsal takes the queue's lock while it holds mu. So what the queue calls may take only the gate's.
	gate       gate
	mu         sync.RWMutex
	line       *placement.Line
	teamsStale bool
	outside    map[types.UID]*corev1.Pod // reclaimed pods of upstream's own cycle for groups, which any new room wakes
}

// Of returns the profile's State, which the first of its plugins to ask builds.
func Of(ctx context.Context, handle fwk.Handle) (*State, error) {
	shared, err := sharedOf(handle)
	if err != nil {
		return nil, err
	}
	if s := shared.states[handle.ProfileName()]; s != nil {
		return s, nil
	}
	whole, err := upstream.Framework(handle)
	if err != nil {
		return nil, err
	}
	s := &State{
		Framework: whole, shared: shared, pods: handle.SharedInformerFactory().Core().V1().Pods().Lister(),
		quotas: handle.SharedInformerFactory().Core().V1().ResourceQuotas().Lister(),
		writer: status.NewWriter(ctx, handle), changed: make(chan struct{}, 1),
		gate: gate{turns: map[types.UID]bool{}}, line: placement.NewLine(placement.Config{}), outside: map[types.UID]*corev1.Pod{},
	}
	const fewest, share = 100, 5 // upstream's least, in nodes and in percent
	s.line.NodesToScore = placement.Sample{Percent: share, AtLeast: fewest}
	if stated := whole.PercentageOfNodesToScore(); stated != nil && *stated > 0 {
		s.line.NodesToScore.Percent = int(*stated)
	}
	s.lead = sync.OnceFunc(func() {
		s.gate.close()
		cache.WaitForCacheSync(ctx.Done(), s.synced...)
		go s.run(ctx)
	})
	if shared.states == nil {
		shared.states = map[string]*State{}
	}
	shared.states[handle.ProfileName()] = s
	if err := s.watch(); err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	return s, s.registerMetrics()
}

// Config returns the line's. Only a plugin's constructor may change it.
func (s *State) Config() *placement.Config { return &s.line.Config }

// InLine reports whether it is the line that places the pod: a reclaimed one, or a member of a gang.
func (s *State) InLine(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == s.Framework.ProfileName() && !leftToUpstream(pod) &&
		(reclaimed.Is(pod) || s.groups != nil && reclaimed.GangName(pod) != "")
}

// leftToUpstream reports whether kube-scheduler's own cycle for groups places the pod.
func leftToUpstream(pod *corev1.Pod) bool {
	return pod.Spec.SchedulingGroup != nil && utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload)
}

// change tells the line something, and has it asked what follows.
func (s *State) change(tell func(line *placement.Line, now time.Time)) {
	s.mu.Lock()
	tell(s.line, time.Now())
	s.mu.Unlock()
	s.signal()
}

func (s *State) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// SpareMembers says how many members each of these pods' gangs can lose.
func (s *State) SpareMembers(pods []reclaimed.Pod) reclaimed.SpareMembers {
	spare := reclaimed.SpareMembers{}
	for _, pod := range pods {
		if _, known := spare[pod.Gang]; !known && pod.Gang != "" {
			s.change(func(line *placement.Line, _ time.Time) { spare[pod.Gang] = line.SpareMembers(pod.Gang) })
		}
	}
	return spare
}
