package controller

import (
	"context"
	"encoding/json"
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
	"sigs.k8s.io/controller-runtime/pkg/source"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// statusBatch gathers the changes of many nodes into one write.
	statusBatch = time.Second
	// maxOverlaps is how many overlapping nodes the status names.
	maxOverlaps = 10
)

func reportPolicyStatus(mgr manager.Manager, policies *watched.Objects, reports *nodeReports) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	soon := func(q queue) {
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: v1alpha1.PolicyName}}, statusBatch)
	}
	recount := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { soon(q) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q queue) { soon(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { soon(q) },
	}
	generations := source.Func(func(_ context.Context, q queue) error {
		return reports.OnPolicyGeneration(func() { soon(q) })
	})
	return builder.ControllerManagedBy(mgr).Named("policy-status").
		WatchesRawSource(policies.Changes()).
		WatchesRawSource(generations).
		Watches(&corev1.Node{}, recount, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			object, err := policies.Get(ctx, request.NamespacedName)
			if object == nil {
				return reconcile.Result{}, err
			}
			return retryIfStale(updatePolicyStatus(ctx, mgr, object, reports))
		}))
}

func updatePolicyStatus(ctx context.Context, mgr manager.Manager, object *stored.Object, reports *nodeReports) error {
	var nodes corev1.NodeList
	generations, err := reports.PolicyGenerations(ctx)
	if err := errors.Join(err, mgr.GetCache().List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	spec, unreadable := policy.StoredSpec(object.Spec)
	current := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Generation: object.Generation}, Spec: *spec}
	if json.Unmarshal(object.Status, &current.Status) != nil {
		current.Status = v1alpha1.ReclaimPolicyStatus{} // it is written anew
	}
	status := policyStatus(current, nodes.Items, generations)
	meta.SetStatusCondition(&status.Conditions, validity(current, unreadable))
	if equality.Semantic.DeepEqual(status, current.Status) {
		return nil
	}
	return live.UpdateStatus(ctx, mgr.GetClient(), stored.PolicyKind(), object, status)
}

func policyStatus(current *v1alpha1.ReclaimPolicy, nodes []corev1.Node, generations map[string]int64) v1alpha1.ReclaimPolicyStatus {
	status := v1alpha1.ReclaimPolicyStatus{
		ObservedGeneration: current.Generation,
		Nodes:              int32(len(nodes)),
		Conditions:         slices.Clone(current.Status.Conditions),
	}
	nodePools, won := policy.NewNodePools(&current.Spec), map[string]int32{}
	for i := range nodes {
		if generations[nodes[i].Name] == current.Generation {
			status.UpdatedNodes++
		}
		matches := nodePools.Matching(nodes[i].Labels)
		var tied []string
		for _, nodePool := range matches {
			if nodePool.Priority == matches[0].Priority {
				tied = append(tied, nodePool.Name)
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
	for _, nodePool := range current.Spec.NodePools {
		status.NodePools = append(status.NodePools, v1alpha1.NodePoolStatus{Name: nodePool.Name, Nodes: won[nodePool.Name]})
	}
	return status
}

func validity(current *v1alpha1.ReclaimPolicy, unreadable error) metav1.Condition {
	condition := metav1.Condition{Type: "Valid", Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: current.Generation}
	if err := errors.Join(unreadable, policy.Validate(&current.Spec).ToAggregate()); err != nil {
		condition.Status, condition.Reason = metav1.ConditionFalse, "Invalid"
		condition.Message = fmt.Sprintf("Agents keep their last good settings: %.4000s", err.Error())
	}
	return condition
}
