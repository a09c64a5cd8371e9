package demo

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/simulate"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// A simulated batch pod uses these shares of its requests, unless it is held back.
const (
	batchCPUShare    = 0.9
	batchMemoryShare = 0.8
)

// node is a simulated node. A trace stands in for its cgroups; the decisions are the agent's own,
// and reach the API server with an agent's credentials.
type node struct {
	object   *corev1.Node
	cluster  *sandbox.Cluster
	agent    client.Client
	model    *simulate.Node
	reporter *report.Reporter
	report   *v1alpha1.NodeHeadroom
	journal  sizing.Journal

	services []trace.Pod
	mirrored map[service]*corev1.Pod
	// quotas is the CPU that each reclaimed pod gets until the next turn, by namespace/name.
	quotas map[string]int64
	// batch is what they use together.
	batch     reclaimed.Resources
	bestOffer reclaimed.Resources
}

// service identifies a pod of the trace. With other requests it is another pod.
type service struct {
	name     string
	requests trace.Resources
}

func addNode(ctx context.Context, cluster *sandbox.Cluster, index int, size trace.Resources) (*node, error) {
	n := &node{
		object:   sandbox.Node(fmt.Sprintf("simulated-%d", index+1), fmt.Sprintf("%dm", size.CPU), fmt.Sprintf("%dMi", size.Memory/trace.MiB)),
		cluster:  cluster,
		model:    simulate.NewNode(size),
		reporter: report.NewReporter(uint64(index)),
		mirrored: map[service]*corev1.Pod{},
	}
	if err := cluster.AddNode(ctx, n.object); err != nil {
		return nil, err
	}
	identity, err := cluster.AgentConfig(ctx, n.object.Name)
	if err != nil {
		return nil, err
	}
	if n.agent, err = client.New(identity, client.Options{Scheme: cluster.Client.Scheme(), Mapper: cluster.Client.RESTMapper()}); err != nil {
		return nil, err
	}
	n.report = &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{
		Name:            n.object.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.object.Name, UID: n.object.UID}},
	}}
	return n, n.agent.Create(ctx, n.report)
}

// online returns what the services request and use.
func (n *node) online() (requests, use reclaimed.Resources) {
	for _, pod := range n.services {
		requests, use = requests.Add(reclaimed.Resources(pod.Request)), use.Add(reclaimed.Resources(pod.Use))
	}
	return requests, use
}

// observe takes one step of the trace.
func (n *node) observe(now time.Time, services []trace.Pod) {
	n.services = append(n.services[:0], services...)
	n.model.Observe(now, services)
}

// mirror keeps a Pod for each service, so that the scheduler sees what the node has promised.
func (n *node) mirror(ctx context.Context) error {
	gone := maps.Clone(n.mirrored)
	for _, traced := range n.services {
		key := service{traced.Name, traced.Request}
		if delete(gone, key); n.mirrored[key] != nil {
			continue
		}
		pod := sandbox.Pod(serviceNamespace, "", "", "")
		pod.GenerateName, pod.Spec.NodeName = "service-", n.object.Name
		pod.Spec.Containers[0].Resources.Requests = reclaimed.Resources(traced.Request).List()
		if err := n.cluster.Client.Create(ctx, pod); err != nil {
			return err
		}
		n.mirrored[key] = pod
	}
	for key, pod := range gone {
		if err := n.cluster.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)); client.IgnoreNotFound(err) != nil {
			return err
		}
		delete(n.mirrored, key)
	}
	return nil
}

// decide is one round of the agent's loop, given the reclaimed pods here. It returns the pods that it evicted.
func (n *node) decide(ctx context.Context, now time.Time, object *v1alpha1.ReclaimPolicy, pods []*corev1.Pod) ([]reclaimed.Pod, error) {
	n.model.Pods = nil
	for _, pod := range pods {
		p := &simulate.Pod{ReclaimedPod: lending.ReclaimedPod{Pod: reclaimed.Describe(pod), Tolerance: placement.TenantOf(pod).Tolerance, Terminating: pod.DeletionTimestamp != nil}}
		p.Written, _ = reclaimed.Requested(pod)
		p.Demand = demandOf(pod)
		p.Use.CPU, n.model.Pods = n.quotas[p.Name], append(n.model.Pods, p)
	}
	rules := &lending.Policy{
		Generation: object.Generation,
		Paused:     object.Spec.Paused || policy.NodePaused(n.object),
		Draining:   policy.Draining(object) || policy.Draining(n.object),
	}
	rules.Settings, rules.NodePool = policy.Resolve(&object.Spec, n.object.Labels)
	decision := n.model.Decide(now, rules)

	n.noteUse(now, pods)
	n.model.ShareCPU()
	n.quotas, n.batch = map[string]int64{}, reclaimed.Resources{}
	for _, pod := range n.model.Pods {
		n.quotas[pod.Name], n.batch = pod.Use.CPU, n.batch.Add(pod.Use)
	}
	if err := n.publish(ctx, now, n.reporter.Next(now, &decision.Outlook)); err != nil {
		return nil, err
	}
	return n.evict(ctx, append(decision.Kills, decision.Evictions...), pods)
}

func demandOf(pod *corev1.Pod) reclaimed.Resources {
	requests, _ := reclaimed.Requested(pod)
	return reclaimed.Resources{CPU: reclaimed.Scale(requests.CPU, batchCPUShare), Memory: reclaimed.Scale(requests.Memory, batchMemoryShare)}
}

// noteUse has the agent's journal see the last turn.
func (n *node) noteUse(now time.Time, pods []*corev1.Pod) {
	var sample []lending.ReclaimedPod
	objects := map[types.UID]*corev1.Pod{}
	for i, pod := range n.model.Pods {
		sample, objects[pod.UID] = append(sample, pod.ReclaimedPod), pods[i]
		sample[i].Started = time.Time{} // which is by another clock
	}
	n.journal.Observe(now, sample, func(uid types.UID) *corev1.Pod { return objects[uid] })
}

func (n *node) publish(ctx context.Context, now time.Time, status *v1alpha1.NodeHeadroomStatus) error {
	if status == nil {
		return nil
	}
	// The scheduler lives in real time.
	status.UpdateTime, status.Runs = metav1.Now(), n.journal.Recent(now)
	for i := range status.Conditions {
		status.Conditions[i].LastTransitionTime = status.UpdateTime
	}
	offer := reclaimed.FromList(status.Offered)
	n.bestOffer = reclaimed.Resources{CPU: max(n.bestOffer.CPU, offer.CPU), Memory: max(n.bestOffer.Memory, offer.Memory)}
	n.report.Status, n.report.ManagedFields = *status, nil // the server has them, and they are most of the object
	if err := n.agent.Status().Update(ctx, n.report); err != nil {
		return fmt.Errorf("reporting for %s: %w", n.object.Name, err)
	}
	return nil
}

// evict also stands in for killing, since a simulated pod has no processes.
func (n *node) evict(ctx context.Context, chosen []evictions.Eviction, pods []*corev1.Pod) (evicted []reclaimed.Pod, _ error) {
	for _, pod := range pods {
		for _, eviction := range chosen {
			if eviction.Pod.UID != pod.UID {
				continue
			}
			if err := n.agent.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}); client.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("evicting %s: %w", pod.Name, err)
			}
			evicted = append(evicted, eviction.Pod)
			n.batch = n.batch.Sub(reclaimed.Resources{CPU: n.quotas[eviction.Pod.Name], Memory: demandOf(pod).Memory})
			break
		}
	}
	return evicted, nil
}
