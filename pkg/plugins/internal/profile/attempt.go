package profile

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/pkg/plugins/internal/rehearsal"
)

// Attempt is one pod's scheduling cycle.
type Attempt struct {
	placement.Attempt
	Tenant placement.Tenant
	// OutOfTurn marks a pod of the line that has come into the cycle without a turn.
	OutOfTurn bool
	// Start is set from Reserve on, for a member of a gang that is not whole yet.
	Start *placement.Start

	inLine bool
}

// Clone implements fwk.StateData.
func (a *Attempt) Clone() fwk.StateData { return a }

// AttemptIn returns the cycle's. It is empty if an earlier plugin kept PreFilter from running.
func AttemptIn(cycle fwk.CycleState) *Attempt {
	if data, err := cycle.Read(Headroom); err == nil {
		return data.(*Attempt)
	}
	return &Attempt{}
}

// Begin notes the pod's attempt in its cycle.
func (s *State) Begin(cycle fwk.CycleState, pod *corev1.Pod) *Attempt {
	s.lead()
	attempt := &Attempt{Tenant: placement.TenantOf(pod), inLine: s.InLine(pod)}
	cycle.Write(Headroom, attempt)
	s.mu.Lock()
	defer s.mu.Unlock()
	if attempt.inLine {
		var has bool
		attempt.Attempt, has = s.line.Turn(pod.UID)
		attempt.OutOfTurn = !has
		if !has {
			s.gate.end(pod.UID)
		}
	} else if attempt.Tenant.Reclaimed() {
		s.outside[pod.UID] = pod
	}
	return attempt
}

// Admits applies the line's admission rule to one node.
func (s *State) Admits(attempt *Attempt, pod *corev1.Pod, node string) placement.Refusal {
	if !attempt.inLine && !attempt.Tenant.Reclaimed() {
		return placement.Admitted
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.line.Admits(pod.UID, &attempt.Tenant, node)
}

// Score rates a node for a reclaimed pod, from 0 to 1.
func (s *State) Score(pod *corev1.Pod, tenant *placement.Tenant, node string) float64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.line.Score(pod.UID, tenant, node)
}

// Assume counts the pod on its node, in the line of every profile. It returns false if the pod's turn has lapsed meanwhile.
func (s *State) Assume(attempt *Attempt, pod *corev1.Pod, node string) (assumed bool) {
	s.change(func(line *placement.Line, now time.Time) {
		if _, has := line.Turn(pod.UID); attempt.inLine && !has {
			return
		}
		s.gate.end(pod.UID)
		s.writer.Drop(pod.UID)
		attempt.Start, assumed = s.assume(pod, node, now), true
	})
	for _, other := range s.shared.states {
		if assumed && other != s {
			other.change(func(_ *placement.Line, now time.Time) { other.assume(pod, node, now) })
		}
	}
	return assumed
}

// assume needs mu. The line may not have heard of the pod yet, and must not be told of one whose deletion it has heard of.
func (s *State) assume(pod *corev1.Pod, node string, now time.Time) *placement.Start {
	if !s.line.Has(pod.UID) {
		if latest, err := s.pods.Pods(pod.Namespace).Get(pod.Name); err == nil && latest.UID == pod.UID {
			s.line.SetPod(s.read(latest), now)
		}
	}
	return s.line.Assume(pod.UID, node, now)
}

// Unassume undoes Assume.
func (s *State) Unassume(pod *corev1.Pod) {
	for _, state := range s.shared.states {
		state.Failed(pod, "")
	}
}

// Prepared notes that a member of a starting gang is ready to bind.
func (s *State) Prepared(start *placement.Start) {
	s.change(func(line *placement.Line, now time.Time) { line.Prepared(start, now) })
}

// Failed ends whatever was under way for the pod.
func (s *State) Failed(pod *corev1.Pod, failure string) {
	s.change(func(line *placement.Line, now time.Time) {
		s.gate.end(pod.UID)
		line.Failed(pod.UID, failure, now)
	})
}

// Refused ends an attempt that found no node. Call it within the cycle.
func (s *State) Refused(ctx context.Context, pod *corev1.Pod, statuses fwk.NodeToStatusReader) {
	s.lead()
	judge := rehearsal.New(ctx, s.Framework)
	defer judge.End()
	s.change(func(line *placement.Line, now time.Time) {
		s.gate.end(pod.UID)
		attempt, has := line.Turn(pod.UID)
		if !has {
			return
		}
		for _, member := range line.Fellows(pod.UID) {
			s.Framework.DeleteNominatedPodIfExists(member.Object) // or the gang would stand in its own way
		}
		line.Refused(pod.UID, s.refusals(&attempt, statuses), judge, now)
	})
}

// refusals returns what other plugins had against the nodes that were tried.
func (s *State) refusals(attempt *placement.Attempt, statuses fwk.NodeToStatusReader) (found []placement.NodeRefusal) {
	if attempt.Plan {
		return nil
	}
	snapshot := s.Framework.SnapshotSharedLister().NodeInfos()
	var nodes []fwk.NodeInfo
	if attempt.Nodes == nil {
		nodes, _ = snapshot.List() // a snapshot never fails
	}
	for _, name := range attempt.Nodes {
		if node, err := snapshot.Get(name); err == nil {
			nodes = append(nodes, node)
		}
	}
	latest := s.Framework.SharedInformerFactory().Core().V1().Nodes().Lister()
	for _, node := range nodes {
		name := node.Node().Name
		status := statuses.Get(name)
		// The snapshot may not show a change that the line has heard of, and then nothing would lift the refusal.
		if known, _ := latest.Get(name); status.IsRejected() && status.Plugin() != Headroom && known == node.Node() {
			found = append(found, placement.NodeRefusal{
				Node: name, Reason: status.Message(), Busy: status.Code() == fwk.Unschedulable, ByLabels: status.Plugin() == names.InterPodAffinity,
			})
		}
	}
	return found
}
