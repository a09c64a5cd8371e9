package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// statusBatch gathers the changes of many nodes into one write.
	statusBatch = time.Second
	// maxOverlaps is how many overlapping nodes the status names.
	maxOverlaps = 10
)

func reportPolicyStatus(mgr manager.Manager) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	soon := func(q queue) {
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: v1alpha1.PolicyName}}, statusBatch)
	}
	recount := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { soon(q) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q queue) { soon(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { soon(q) },
	}
	generationChanged := predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
		return update.ObjectOld.(*v1alpha1.NodeHeadroom).Status.PolicyGeneration != update.ObjectNew.(*v1alpha1.NodeHeadroom).Status.PolicyGeneration
	}}
	c := mgr.GetClient()
	update := func(ctx context.Context, current *v1alpha1.ReclaimPolicy) error {
		var nodes corev1.NodeList
		var reports v1alpha1.NodeHeadroomList
		if err := errors.Join(c.List(ctx, &nodes, client.UnsafeDisableDeepCopy), c.List(ctx, &reports, client.UnsafeDisableDeepCopy)); err != nil {
			return err
		}
		status := policyStatus(current, nodes.Items, reports.Items)
		if equality.Semantic.DeepEqual(status, current.Status) {
			return nil
		}
		current.Status = status
		return c.Status().Update(ctx, current)
	}
	return builder.ControllerManagedBy(mgr).Named("policy-status").For(&v1alpha1.ReclaimPolicy{}).
		Watches(&corev1.Node{}, recount, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Watches(&v1alpha1.NodeHeadroom{}, recount, builder.WithPredicates(generationChanged)).
		Complete(reconcile.AsReconciler(c, updater[*v1alpha1.ReclaimPolicy](update)))
}

func policyStatus(current *v1alpha1.ReclaimPolicy, nodes []corev1.Node, reports []v1alpha1.NodeHeadroom) v1alpha1.ReclaimPolicyStatus {
	status := v1alpha1.ReclaimPolicyStatus{
		ObservedGeneration: current.Generation,
		Nodes:              int32(len(nodes)),
		Conditions:         slices.Clone(current.Status.Conditions),
	}
	generations := make(map[string]int64, len(reports))
	for i := range reports {
		generations[reports[i].Name] = reports[i].Status.PolicyGeneration
	}
	pools, won := policy.NewPools(&current.Spec), map[string]int32{}
	for i := range nodes {
		if generations[nodes[i].Name] == current.Generation {
			status.UpdatedNodes++
		}
		matches := pools.Matching(nodes[i].Labels)
		var tied []string
		for _, pool := range matches {
			if pool.Priority == matches[0].Priority {
				tied = append(tied, pool.Name)
			}
		}
		if len(tied) > 0 {
			won[tied[0]]++
		}
		if len(tied) > 1 {
			status.Overlaps = append(status.Overlaps, v1alpha1.PoolOverlap{Node: nodes[i].Name, Pools: tied})
		}
	}
	status.OverlappingNodes = int32(len(status.Overlaps))
	slices.SortFunc(status.Overlaps, func(a, b v1alpha1.PoolOverlap) int { return strings.Compare(a.Node, b.Node) })
	status.Overlaps = status.Overlaps[:min(len(status.Overlaps), maxOverlaps)]
	for _, pool := range current.Spec.NodePools {
		status.NodePools = append(status.NodePools, v1alpha1.NodePoolStatus{Name: pool.Name, Nodes: won[pool.Name]})
	}
	meta.SetStatusCondition(&status.Conditions, validity(current))
	return status
}

func validity(current *v1alpha1.ReclaimPolicy) metav1.Condition {
	condition := metav1.Condition{Type: "Valid", Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: current.Generation}
	if errs := policy.Validate(&current.Spec); len(errs) > 0 {
		condition.Status, condition.Reason = metav1.ConditionFalse, "Invalid"
		condition.Message = fmt.Sprintf("Agents keep their last good settings: %.4000s", errs.ToAggregate().Error())
	}
	return condition
}
