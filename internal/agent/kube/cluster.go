package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/state"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// firstListsWait is how long an agent without a checkpoint waits for the policy, before it acts by the defaults.
const firstListsWait = 10 * time.Second

// View is what the API server last said of this node. It is never changed.
type View struct {
	// Known is false until there is something to act on: the API server's word, or a checkpoint of it.
	Known, Synced bool

	Node         state.Node
	Policy       lending.Policy
	Pods         map[types.UID]*Pod
	SpareMembers reclaimed.SpareMembers
	Services     report.Services
	Checkpoint   state.Checkpoint
}

// Cluster follows the node, its pods, their gangs and the policy.
type Cluster struct {
	outbox *Outbox

	mu     sync.Mutex
	view   *View // nil after a change
	synced bool
	// waitIsOver lets the agent act on what it has, though not every first list is in.
	waitIsOver bool
	// nodeGone stops reports, which the garbage collector would delete as fast as they came.
	nodeGone    bool
	kubeletPort int32

	facts   state.Checkpoint // all but its pods
	invalid error            // why the newest policy was refused
	// A hold is not stored: it is too short to matter while the API server is away.
	heldUntil time.Time
	badHold   error
	resting   string
	// stored are the checkpoint's pods, which stand in until the API server has listed the real ones.
	stored, pods map[types.UID]*Pod
	spareMembers reclaimed.SpareMembers
	policySeen   bool
	ended        []*corev1.Pod // the reclaimed pods that have ended since TakeEnded
}

// NewCluster starts from a checkpoint, which may be empty.
func NewCluster(stored state.Checkpoint, outbox *Outbox) *Cluster {
	c := &Cluster{outbox: outbox, stored: map[types.UID]*Pod{}, pods: map[types.UID]*Pod{}, spareMembers: reclaimed.SpareMembers{}}
	for _, object := range stored.Pods {
		c.stored[object.UID] = newPod(object)
	}
	c.facts, c.facts.Pods = stored, nil
	return c
}

func (c *Cluster) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.view = nil
}

// View returns the same view until something changes.
func (c *Cluster) View() *View {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view == nil {
		c.view = c.newView()
	}
	return c.view
}

func (c *Cluster) newView() *View {
	// Before the first list, only a checkpoint can say which settings are in force.
	if c.facts.Node == nil || !c.synced && !c.waitIsOver && c.facts.Format == 0 {
		return &View{}
	}
	v := &View{
		Known: true, Synced: c.synced && !c.nodeGone, Node: *c.facts.Node,
		Pods: map[types.UID]*Pod{}, SpareMembers: maps.Clone(c.spareMembers), Checkpoint: c.facts,
	}
	maps.Copy(v.Pods, c.stored)
	maps.Copy(v.Pods, c.pods)
	for _, uid := range slices.Sorted(maps.Keys(v.Pods)) {
		p := v.Pods[uid]
		if !p.Reclaimed {
			v.Services.Add(p.Object, p.Requests)
		}
		if p.Reclaimed || p.Object.Status.QOSClass == corev1.PodQOSGuaranteed {
			v.Checkpoint.Pods = append(v.Checkpoint.Pods, p.Object)
		}
	}
	v.Policy = lending.Policy{Settings: policy.Defaults(), Missing: true, Invalid: c.invalid, HeldUntil: c.heldUntil, BadHold: c.badHold, Resting: c.resting}
	v.Policy.Paused = c.facts.Paused || v.Node.Paused
	v.Policy.Draining = c.facts.Draining || v.Node.Draining
	if good := c.facts.Policy; good != nil {
		v.Policy.Settings, v.Policy.NodePool = policy.Resolve(good, v.Node.Labels)
		v.Policy.Missing, v.Policy.Generation = c.facts.PolicyDeleted, c.facts.PolicyGeneration
	}
	return v
}

// Watch follows the API server until ctx ends.
func (c *Cluster) Watch(ctx context.Context, api *Clients, nodeName string) {
	list := func(resource, field string) cache.ListerWatcher {
		return cache.NewListWatchFromClient(api.core.RESTClient(), resource, "", fields.OneTermEqualSelector(field, nodeName))
	}
	node := cache.NewSharedInformer(list("nodes", "metadata.name"), &corev1.Node{}, 0)
	pods := cache.NewSharedInformer(list("pods", "spec.nodeName"), &corev1.Pod{}, 0)
	utilruntime.Must(pods.SetTransform(trimPod)) // fails only on an informer that has started
	defer time.AfterFunc(firstListsWait, c.StopWaiting).Stop()
	gangs := &gangWatches{api: api, cluster: c, members: map[string]*gangWatch{}}
	synced := cache.WaitForCacheSync(ctx.Done(),
		follow(ctx, node, c.SetNode),
		followNamed(ctx, api.policySource, "", v1alpha1.PolicyName, c.decodePolicy),
		follow(ctx, pods, func(object *corev1.Pod, present bool) {
			c.SetPod(object, present)
			gangs.update(ctx, object, present)
		}),
	)
	if synced {
		c.MarkSynced()
	}
}

// StopWaiting has the agent protect the node without all its first lists. One may never come, as when the policy's CRD has been deleted.
func (c *Cluster) StopWaiting() {
	c.edit(func() { c.waitIsOver = true })
}

// MarkSynced says that the first lists are in.
func (c *Cluster) MarkSynced() {
	c.edit(func() {
		c.synced, c.stored = true, nil
		c.facts.Tetragon = slices.ContainsFunc(slices.Collect(maps.Values(c.pods)), func(p *Pod) bool { return lending.IsTetragon(p.Object) })
		if !c.policySeen {
			c.facts.PolicyDeleted, c.facts.Paused, c.facts.Draining = true, false, false // while the agent was away
		}
	})
}

// SetNode keeps a deleted Node's last state, since its pods may still be running.
func (c *Cluster) SetNode(node *corev1.Node, present bool) {
	runtime, _, _ := strings.Cut(node.Status.NodeInfo.ContainerRuntimeVersion, "://")
	c.edit(func() {
		c.nodeGone = !present
		c.kubeletPort = node.Status.DaemonEndpoints.KubeletEndpoint.Port
		c.heldUntil, c.badHold = policy.HeldUntil(node)
		c.facts.Node = &state.Node{
			UID: node.UID, Labels: node.Labels, Paused: policy.NodePaused(node), Draining: policy.Draining(node), Runtime: runtime,
			Capacity: reclaimed.FromList(node.Status.Capacity), Allocatable: reclaimed.FromList(node.Status.Allocatable),
			HugePages: hugePages(node), MemoryPressure: memoryPressure(node),
		}
	})
}

// SetReport takes the node's stored NodeHeadroom, which may be nil, for the controller's annotation.
func (c *Cluster) SetReport(object *stored.Object) {
	var resting string
	if object != nil {
		resting = fmt.Sprintf("%.1024s", object.Annotations[v1alpha1.AnnotationResting])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if resting != c.resting {
		c.resting, c.view = resting, nil
	}
}

func hugePages(node *corev1.Node) (bytes int64) {
	for name, quantity := range node.Status.Capacity {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			bytes = reclaimed.Sum(bytes, quantity.Value())
		}
	}
	return bytes
}

func memoryPressure(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeMemoryPressure {
			return condition.Status
		}
	}
	return corev1.ConditionUnknown
}

func (c *Cluster) decodePolicy(object *stored.Object) {
	if object == nil {
		c.SetPolicy(nil, nil)
		return
	}
	spec, err := policy.StoredSpec(object.Spec)
	c.SetPolicy(&v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Generation: object.Generation, Annotations: object.Annotations}, Spec: *spec}, err)
}

// SetPolicy keeps the last good settings in force when a bad policy arrives, or none is left: the defaults could be looser.
// The emergency switch works in a bad policy too.
func (c *Cluster) SetPolicy(object *v1alpha1.ReclaimPolicy, err error) {
	if object != nil && err == nil {
		err = policy.Validate(&object.Spec).ToAggregate()
	}
	c.edit(func() {
		c.policySeen, c.invalid, c.facts.Paused = true, nil, object != nil && object.Spec.Paused
		c.facts.Draining = object != nil && policy.Draining(object)
		switch {
		case object == nil:
			c.facts.PolicyDeleted = true
		case err != nil:
			c.invalid = fmt.Errorf("generation %d is refused, and the last good settings stay in force: %w", object.Generation, err)
			klog.ErrorS(err, "Refusing the ReclaimPolicy", "generation", object.Generation)
		default:
			c.facts.Policy, c.facts.PolicyGeneration, c.facts.PolicyDeleted = &object.Spec, object.Generation, false
		}
	})
}

// SetPod takes a pod's newest version, and tells it once of an annotation that cannot be read.
func (c *Cluster) SetPod(object *corev1.Pod, present bool) {
	described := newPod(object)
	c.edit(func() {
		delete(c.stored, object.UID)
		c.facts.Tetragon = c.facts.Tetragon || lending.IsTetragon(object)
		if present && !reclaimed.Finished(object) {
			if before := c.pods[object.UID]; described.annotationErr != nil && (before == nil || before.annotationErr == nil) {
				c.outbox.Warn(described.Pod, v1alpha1.EventInvalidAnnotation, described.annotationErr.Error()+"; the agent applies the policy's caps alone")
			}
			c.pods[object.UID] = described
		} else {
			if described.Reclaimed && c.pods[object.UID] != nil {
				c.ended = append(c.ended, object)
			}
			delete(c.pods, object.UID)
		}
	})
}

// TakeEnded returns the last version of each reclaimed pod that has ended since the last call.
func (c *Cluster) TakeEnded() (ended []*corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended, c.ended = c.ended, nil
	return ended
}
