package demo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/test/sandbox"
)

// keptAfter is several times what the scheduler takes to fill room.
const keptAfter = 50 * time.Millisecond

// errMayBeKept is about room that a pod could use, beside another pod for which it is not yet enough.
var errMayBeKept = errors.New("it may be kept for a larger pod")

// awaitScheduler lists the pods until the scheduler has nothing more to do. Nothing in the API shows room that is
// being gathered, so room that may be is taken to be once it has stayed free for a while.
func (s *simulation) awaitScheduler(ctx context.Context) error {
	busyAt := time.Now()
	return sandbox.Poll(ctx, func() error {
		listedAt := time.Now()
		if err := s.list(ctx); err != nil {
			return err
		}
		err := s.unsettled()
		if !errors.Is(err, errMayBeKept) {
			busyAt = time.Now()
		} else if listedAt.Sub(busyAt) >= keptAfter {
			return nil
		}
		return err
	})
}

// unsettled returns what the scheduler has yet to do, if anything.
func (s *simulation) unsettled() error {
	var waiting []placement.Pod
	for i := range s.pods {
		switch pod := &s.pods[i]; {
		case pod.DeletionTimestamp != nil:
			return fmt.Errorf("pod %s is still terminating", pod.Name)
		case pod.Spec.NodeName != "":
		case sandbox.WhyWaiting(pod) == "" || pod.Status.NominatedNodeName != "":
			return fmt.Errorf("pod %s has been neither placed nor refused", pod.Name)
		default:
			waiting = append(waiting, placement.PodOf(pod, true))
		}
	}
	line := s.line()
	var doubt error
	for _, n := range s.nodes {
		admitted := 0
		for _, pod := range waiting {
			if line.Admits(pod.UID, &pod.Tenant, n.object.Name) == placement.Admitted {
				admitted++
			}
		}
		switch {
		case admitted == 0:
		case admitted == len(waiting):
			return fmt.Errorf("pods wait, though any of them fits on %s", n.object.Name)
		default:
			doubt = fmt.Errorf("%s has room: %w", n.object.Name, errMayBeKept)
		}
	}
	return doubt
}

// line knows the nodes and what runs on them, as the scheduler's does.
func (s *simulation) line() *placement.Line {
	line := placement.NewLine(placement.Config{
		MaxReportAge: math.MaxInt64, // these agents never stop reporting
	})
	now := time.Now()
	for _, n := range s.nodes {
		line.SetNode(n.object)
		line.SetReport(n.object.Name, placement.ReportOf(n.report), now)
		for _, pod := range n.mirrored {
			line.SetPod(placement.PodOf(pod, false), now)
		}
		for _, pod := range s.podsOn(n) {
			line.SetPod(placement.PodOf(pod, true), now)
		}
	}
	return line
}
