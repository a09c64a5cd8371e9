package agent

import (
	"context"
	"fmt"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// view is what the API server last said of this node. The loop has a copy of its own.
type view struct {
	// known is false until there is something to act on: the API server's word, or a checkpoint of it.
	known, synced bool

	nodeUID               types.UID
	capacity, allocatable reclaimed.Resources
	policy                lending.Policy
	pods                  map[types.UID]*pod
	spareMembers          reclaimed.SpareMembers
	checkpoint            checkpoint
}

// cluster follows the node, its pods, their gangs and the policy.
type cluster struct {
	mu      sync.Mutex
	changed bool
	synced  bool
	// nodeGone stops reports, which the garbage collector would delete as fast as they came.
	nodeGone bool

	facts   checkpoint // all but its pods
	invalid error      // why the newest policy was refused
	// stored are the checkpoint's pods, which stand in until the API server has listed the real ones.
	stored, pods map[types.UID]*pod
	spareMembers reclaimed.SpareMembers
	policySeen   bool
}

func newCluster(stored checkpoint) *cluster {
	c := &cluster{changed: true, stored: map[types.UID]*pod{}, pods: map[types.UID]*pod{}, spareMembers: reclaimed.SpareMembers{}}
	for _, object := range stored.Pods {
		c.stored[object.UID] = newPod(object)
	}
	c.facts, c.facts.Pods = stored, nil
	return c
}

func (c *cluster) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed = true
}

// update brings a view up to date, and reports whether anything had changed.
func (c *cluster) update(v *view) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.changed {
		return false
	}
	c.changed = false
	*v = view{checkpoint: c.facts, pods: maps.Clone(c.pods), spareMembers: maps.Clone(c.spareMembers)}
	node := c.facts.Node
	// Before the first list, only a checkpoint can say that the node is not paused.
	if v.known = node != nil && (c.synced || c.facts.Format != 0); !v.known {
		return true
	}
	for uid, stored := range c.stored {
		if v.pods[uid] == nil {
			v.pods[uid] = stored
		}
	}
	v.synced, v.nodeUID, v.capacity, v.allocatable = c.synced && !c.nodeGone, node.UID, node.Capacity, node.Allocatable
	v.policy = lending.Policy{Settings: policy.Defaults(), Missing: true, Paused: c.facts.Paused || node.Paused, Invalid: c.invalid}
	if good := c.facts.Policy; good != nil {
		v.policy.Settings, v.policy.NodePool = policy.Resolve(good, node.Labels)
		v.policy.Missing, v.policy.Generation = false, c.facts.PolicyGeneration
	}
	return true
}

func (c *cluster) watch(ctx context.Context, api *clients, nodeName string) {
	list := func(resource, field string) cache.ListerWatcher {
		return cache.NewListWatchFromClient(api.core.RESTClient(), resource, "", fields.OneTermEqualSelector(field, nodeName))
	}
	gangs := &gangWatches{api: api, cluster: c, members: map[string]*gangWatch{}}
	synced := cache.WaitForCacheSync(ctx.Done(),
		follow(ctx, list("nodes", "metadata.name"), &corev1.Node{}, nil, c.setNode),
		followNamed(ctx, api.policies, v1alpha1.PolicyName, c.setPolicy),
		follow(ctx, list("pods", "spec.nodeName"), &corev1.Pod{}, trimPod, func(object *corev1.Pod, present bool) {
			c.setPod(object, present)
			gangs.update(ctx, object, present)
		}),
	)
	if synced {
		c.markSynced()
	}
}

func (c *cluster) markSynced() {
	c.edit(func() {
		c.synced, c.stored = true, nil
		if !c.policySeen {
			c.facts.Policy, c.facts.Paused = nil, false // it was deleted while the agent was away
		}
	})
}

// setNode keeps a deleted Node's last state, since its pods may still be running.
func (c *cluster) setNode(node *corev1.Node, present bool) {
	c.edit(func() {
		c.nodeGone = !present
		c.facts.Node = &nodeFacts{
			UID: node.UID, Labels: node.Labels, Paused: policy.NodePaused(node),
			Capacity: reclaimed.FromList(node.Status.Capacity), Allocatable: reclaimed.FromList(node.Status.Allocatable),
		}
	})
}

// setPolicy keeps the last good policy in force when a bad one arrives. The emergency switch works in either.
func (c *cluster) setPolicy(object *v1alpha1.ReclaimPolicy, err error) {
	if object != nil && err == nil {
		err = policy.Validate(&object.Spec).ToAggregate()
	}
	c.edit(func() {
		c.policySeen, c.invalid, c.facts.Paused = true, nil, object != nil && object.Spec.Paused
		switch {
		case object == nil:
			c.facts.Policy = nil
		case err != nil:
			c.invalid = fmt.Errorf("generation %d is refused, and the last good settings stay in force: %w", object.Generation, err)
			klog.ErrorS(err, "Refusing the ReclaimPolicy", "generation", object.Generation)
		default:
			c.facts.Policy, c.facts.PolicyGeneration = &object.Spec, object.Generation
		}
	})
}

func (c *cluster) setPod(object *corev1.Pod, present bool) {
	described := newPod(object)
	c.edit(func() {
		delete(c.stored, object.UID)
		if present && !reclaimed.Finished(object) {
			c.pods[object.UID] = described
		} else {
			delete(c.pods, object.UID)
		}
	})
}
