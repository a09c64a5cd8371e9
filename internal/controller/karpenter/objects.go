package karpenter

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gleaner.dev/gleaner/internal/rules/resting"
	"gleaner.dev/gleaner/internal/stored"
)

const (
	labelNodePool  = "karpenter.sh/nodepool"
	taintDisrupted = "karpenter.sh/disrupted"
)

func kindOf(name string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: name}
}

// nodePoolSpec is what Gleaner reads of Karpenter's.
type nodePoolSpec struct {
	// Replicas is set for a pool of a fixed size.
	Replicas   *int64
	Disruption struct {
		ConsolidateAfter    string
		ConsolidationPolicy string
		Budgets             []budget
	}
}

type budget struct {
	Reasons                   []string
	Nodes, Schedule, Duration string
}

// rulesOf lets nothing go in a pool that cannot be read.
func rulesOf(pool *stored.Object, now time.Time) resting.Rules {
	var spec nodePoolSpec
	if json.Unmarshal(pool.Spec, &spec) != nil {
		return resting.Rules{}
	}
	allows := func(reason string) bool {
		return !slices.ContainsFunc(spec.Disruption.Budgets, func(b budget) bool { return b.forbids(reason, now) })
	}
	after, err := time.ParseDuration(spec.Disruption.ConsolidateAfter) // "Never" is an error
	consolidates := err == nil && spec.Replicas == nil
	return resting.Rules{
		ConsolidateAfter:     after,
		RemovesEmpty:         consolidates && allows("Empty"),
		RemovesUnderutilized: consolidates && spec.Disruption.ConsolidationPolicy != "WhenEmpty" && allows("Underutilized"),
		ReplacesDrifted:      allows("Drifted"),
	}
}

// forbids reports whether the budget lets no node go for this reason now.
func (b budget) forbids(reason string, now time.Time) bool {
	if strings.TrimSuffix(b.Nodes, "%") != "0" || len(b.Reasons) > 0 && !slices.Contains(b.Reasons, reason) {
		return false
	}
	schedule, err := cron.ParseStandard("TZ=UTC " + b.Schedule)
	if err != nil {
		return true // it has no schedule, or one for which Karpenter disrupts nothing
	}
	lasts, _ := time.ParseDuration(b.Duration)
	began := schedule.Next(now.Add(-lasts))
	return !began.IsZero() && !began.After(now)
}

// nodeClaim is what is kept of Karpenter's.
type nodeClaim struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	node    string
	drifted bool
}

// DeepCopyObject implements runtime.Object.
func (c *nodeClaim) DeepCopyObject() runtime.Object { return new(*c) }

func decodeClaim(object *stored.Object) *nodeClaim {
	var status struct {
		NodeName   string
		Conditions []metav1.Condition
	}
	_ = json.Unmarshal(object.Status, &status) // one that cannot be read has not drifted
	return &nodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion},
		node:       status.NodeName, drifted: meta.IsStatusConditionTrue(status.Conditions, "Drifted"),
	}
}

func isDisrupted(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == taintDisrupted })
}
