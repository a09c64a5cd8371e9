package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestControllerJudgesThePolicyAndKeepsStatuses(t *testing.T) {
	c := newCluster(t)
	policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	nodePool := func(name, key string) v1alpha1.NodePool {
		return v1alpha1.NodePool{Name: name, NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{key: "true"}}}
	}
	try := func(edit func(*v1alpha1.ReclaimPolicySpec)) error {
		c.get(t, policy)
		edit(&policy.Spec)
		return c.Client.Update(t.Context(), policy, client.DryRunAll)
	}
	isValid := func(want bool) func() error {
		return func() error {
			c.get(t, policy)
			if valid := meta.FindStatusCondition(policy.Status.Conditions, "Valid"); valid == nil || valid.ObservedGeneration != policy.Generation ||
				(valid.Status == metav1.ConditionTrue) != want {
				return fmt.Errorf("the condition is %v", valid)
			}
			return nil
		}
	}
	// The node pool's lower mark is above the upper one that it inherits, which only merging shows.
	crossedMarks := func(spec *v1alpha1.ReclaimPolicySpec) {
		spec.NodePools = []v1alpha1.NodePool{nodePool("gpu", "gpu")}
		spec.NodePools[0].Settings.Thresholds.MemoryEvictLowerPercent = new(v1alpha1.Percent(95))
	}
	c.editPolicy(t, crossedMarks)
	controller := c.controller(t)

	t.Run("an old fault is shown, and blocks no other edit", func(t *testing.T) {
		c.fresh(t)
		eventually(t, isValid(false))
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Paused, spec.Settings.DryRun = true, new(false) })
	})

	t.Run("a new fault is refused by its path", func(t *testing.T) {
		eventually(t, isValid(true))
		eventually(t, func() error {
			return refusedWith(try(crossedMarks), "spec.nodePools[0].settings.thresholds.memoryEvictLowerPercent")
		})
	})

	t.Run("nodes are counted, and one that comes to match two node pools is named", func(t *testing.T) {
		c.fresh(t)
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
			spec.NodePools = []v1alpha1.NodePool{nodePool("gpu", "gpu"), nodePool("spot", "spot")}
		})
		c.get(t, policy)
		report := sandbox.Offer("1", "1Gi")
		report.PolicyGeneration = policy.Generation
		both := c.lendingNode(t, "gpu-spot-1", "1", "1Gi")
		c.lendingNode(t, "stale", "1", "1Gi")
		c.report(t, "gpu-spot-1", report)
		c.update(t, both, func() { both.Labels["gpu"], both.Labels["spot"] = "true", "true" })
		want := v1alpha1.ReclaimPolicyStatus{
			ObservedGeneration: policy.Generation, Nodes: 2, UpdatedNodes: 1, OverlappingNodes: 1,
			NodePools: []v1alpha1.NodePoolStatus{{Name: "gpu", Nodes: 1}, {Name: "spot"}},
			Overlaps:  []v1alpha1.PoolOverlap{{Node: "gpu-spot-1", Pools: []string{"gpu", "spot"}}},
		}
		eventually(t, func() error {
			c.get(t, policy)
			if want.Conditions = policy.Status.Conditions; !equality.Semantic.DeepEqual(policy.Status, want) {
				return fmt.Errorf("the status is %+v", policy.Status)
			}
			return nil
		})
		must(t, refusedWith(try(func(spec *v1alpha1.ReclaimPolicySpec) { spec.NodePools[1] = nodePool("cheap", "spot") }), "gpu-spot-1"))
	})

	t.Run("PodGroups get a status once their CRD appears, from their own namespace's pods", func(t *testing.T) {
		namespace, elsewhere := c.fresh(t), c.namespace(t)
		c.installGangCRD(t)
		group := &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "gang"}, Spec: podgroup.PodGroupSpec{MinMember: 2}}
		c.create(t, group)
		for _, pod := range []*corev1.Pod{sandbox.Pod(elsewhere, "a", "", ""), sandbox.Pod(namespace, "a", "", ""), sandbox.Pod(namespace, "b", "", "")} {
			pod.Labels = map[string]string{podgroup.PodGroupLabel: group.Name}
			c.create(t, pod)
			must(t, c.FinishPod(t.Context(), pod))
		}
		eventually(t, func() error {
			if c.get(t, group); group.Status.Phase != podgroup.PodGroupFinished || group.Status.Succeeded != 2 {
				return fmt.Errorf("the status is %+v", group.Status)
			}
			return nil
		})
	})
	neverForbidden(t, controller)
}
