package inspect

import (
	"context"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const askForView = "for the nodes' figures, ask an administrator to bind you to the ClusterRole gleaner-view with a ClusterRoleBinding"

// readAsAllowed is Read for someone who may be confined to a namespace. The reports stand in for what is forbidden.
func readAsAllowed(ctx context.Context, c client.Reader, now time.Time, only string, pods ...client.ListOption) (*Snapshot, error) {
	s := &Snapshot{Now: now, Scheduler: ReadScheduler(ctx, c)}
	if err := s.readNodes(ctx, c, only, true); err != nil {
		if s.reportsHidden = apierrors.IsForbidden(err); !s.reportsHidden {
			return nil, err
		}
		return s, nil
	}
	err := s.readTeams(ctx, c)
	if err == nil {
		err = EachPod(ctx, c, only, s.addPod, pods...)
	}
	if s.podsHidden = apierrors.IsForbidden(err); !s.podsHidden {
		return s, err
	}
	for _, node := range s.Nodes {
		node.Occupancy.Online = node.Report.OnlineRequests
		if cpu, memory := node.Status.CPU, node.Status.Memory; cpu != nil && memory != nil {
			node.Occupancy.Lent = reclaimed.Resources{CPU: reclaimed.MilliValue(cpu.ReclaimedRequests), Memory: reclaimed.Value(memory.ReclaimedRequests)}
		}
	}
	return s, nil
}

// nodesNamed returns nodes of which only the names are known.
func nodesNamed(names []string) *corev1.NodeList {
	var list corev1.NodeList
	for name := range sets.New(names...).Delete("") {
		slots := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(math.MaxInt32, resource.DecimalSI)}
		list.Items = append(list.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Allocatable: slots}})
	}
	return &list
}

// explainUnseen is for a placed pod whose node's report is forbidden.
func explainUnseen(e *PodExplanation, pod *corev1.Pod) {
	if pod.Status.Phase == corev1.PodPending {
		e.conclude("Pending", "is placed on node %s, and has not started yet.", pod.Spec.NodeName)
		return
	}
	e.conclude("Running", "runs on node %s, which lends it %s.", pod.Spec.NodeName, amountText(reclaimed.Requests(pod)))
	e.detail("Whether it is suppressed is in the node's report, which you may not read.")
	e.advise(askForView)
}
