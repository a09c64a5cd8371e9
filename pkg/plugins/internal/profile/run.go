package profile

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/pkg/plugins/internal/upstream"
)

// run does what the line asks, until the context ends. Only a leader gets here.
func (s *State) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-timer.C:
		}
		decisions := s.next()
		s.activate(ctx, decisions.Attempts)
		for _, preemption := range decisions.Preemptions {
			s.preempt(ctx, preemption)
		}
		for _, pod := range decisions.Cancelled {
			if preparing := s.Framework.GetPodInPreBind(pod.UID); preparing != nil {
				preparing.CancelPod("its gang will try again") // it may wait minutes for a volume
			}
		}
		timer.Reset(time.Until(decisions.Wake))
	}
}

func (s *State) next() placement.Decisions {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.teamsStale {
		s.regroup()
	}
	for _, pod := range s.gate.takeNews() {
		s.line.News(pod, now)
	}
	decisions := s.line.Next(now)
	// Under the lock, so that neither overtakes what an attempt's end does.
	for _, attempt := range decisions.Attempts {
		s.gate.open(attempt)
	}
	for _, notice := range decisions.Notices {
		s.writer.Tell(notice)
	}
	return decisions
}

// activate sends pods into the scheduling cycle. One that another plugin would keep out of it fails at once.
func (s *State) activate(ctx context.Context, attempts []placement.Attempt) {
	pods := map[string]*corev1.Pod{}
	for _, attempt := range attempts {
		pod := attempt.Pod.Object
		if status := s.gated(ctx, pod); status != nil {
			s.Failed(pod, status.Message())
		} else {
			pods[string(pod.UID)] = pod
		}
	}
	if len(pods) > 0 {
		s.wakeups.Add(float64(len(pods)))
		s.Framework.Activate(klog.FromContext(ctx), pods)
	}
}

func (s *State) gated(ctx context.Context, pod *corev1.Pod) *fwk.Status {
	for _, plugin := range s.Framework.PreEnqueuePlugins() {
		if plugin.Name() == Headroom {
			continue
		}
		if status := plugin.PreEnqueue(ctx, pod); !status.IsSuccess() {
			return status
		}
	}
	return nil
}

// preempt evicts the victims. The nomination keeps what is not lent room, such as a device, from other pods.
func (s *State) preempt(ctx context.Context, preemption placement.Preemption) {
	pod := preemption.Pod.Object
	s.Framework.AddNominatedPod(klog.FromContext(ctx), &framework.PodInfo{Pod: pod},
		&fwk.NominatingInfo{NominatingMode: fwk.ModeOverride, NominatedNodeName: preemption.Node})
	for _, victim := range preemption.Victims {
		go func() {
			if err := upstream.Preempt(ctx, s.Preemption, pod, victim.Object, preemption.Node); err != nil {
				s.Failed(pod, fmt.Sprintf("preempting %s: %v", klog.KObj(victim.Object), err))
			}
		}()
	}
}
