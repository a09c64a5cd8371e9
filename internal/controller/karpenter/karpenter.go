// Package karpenter has nodes rest so that Karpenter can remove them, and evicts the reclaimed pods that would keep one.
package karpenter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/reports"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/resting"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	roundEvery = 3 * time.Second
	// grace lets short pods finish, and a service that is being replaced come back.
	grace = 30 * time.Second
)

type job struct {
	client  client.Client
	pods    client.Reader
	reports *reports.Reports
	pools   *watched.Objects
	claims  *watched.Kind[*nodeClaim]
	events  events.EventRecorder

	tries    map[string]*resting.Pool // by NodePool
	evictDue map[string]time.Time     // by node
}

// Register adds the job to the manager. pods is a cache of the reclaimed pods.
func Register(mgr manager.Manager, pods client.Reader, nodes *reports.Reports) error {
	pools, poolsErr := watched.Watch(mgr, watched.OnLeader, kindOf("NodePool"), "nodepools", stored.Undecoded)
	claims, claimsErr := watched.Watch(mgr, watched.OnLeader, kindOf("NodeClaim"), "nodeclaims", decodeClaim)
	if err := errors.Join(poolsErr, claimsErr); err != nil {
		return err
	}
	j := &job{
		client: mgr.GetClient(), pods: pods, reports: nodes, pools: pools, claims: claims, events: mgr.GetEventRecorder(installed.Controller),
		tries: map[string]*resting.Pool{}, evictDue: map[string]time.Time{},
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if watched.WaitFor(ctx, func() bool { return pools.HasSynced() && claims.HasSynced() }) != nil {
			return nil // the controller is stopping
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := j.round(ctx, time.Now()); err != nil && ctx.Err() == nil {
				mgr.GetLogger().Error(err, "Reclaimed pods may keep Karpenter from removing a node")
			}
		}, roundEvery)
		return nil
	}))
}

func (j *job) round(ctx context.Context, now time.Time) error {
	occupied, err := j.reports.Occupied(ctx)
	if err != nil {
		return err
	}
	rests, residents, err := j.decide(ctx, now, occupied)
	if err != nil {
		return err
	}
	maps.DeleteFunc(j.evictDue, func(node string, _ time.Time) bool { return !rests[node].Vacate })
	var errs []error
	for node, report := range occupied {
		rest := rests[node]
		if rest.Why != report.Resting {
			errs = append(errs, j.mark(ctx, node, rest.Why))
		}
		due, known := j.evictDue[node]
		switch {
		case !rest.Vacate:
		case !known:
			j.evictDue[node] = now.Add(grace)
		case !now.Before(due) && !report.Lending: // or the replacements would come straight back
			j.evictDue[node] = now.Add(grace)
			errs = append(errs, j.vacate(ctx, residents[node], rest.Why))
		}
	}
	return errors.Join(errs...)
}

// decide returns each node's rest, and its reclaimed pods.
func (j *job) decide(ctx context.Context, now time.Time, occupied map[string]reports.Occupied) (map[string]resting.Rest, map[string][]*corev1.Pod, error) {
	pools := j.pools.GetStore().List()
	if len(pools) == 0 {
		return nil, nil, nil
	}
	var nodes corev1.NodeList
	var pods corev1.PodList
	if err := errors.Join(j.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy), j.pods.List(ctx, &pods, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, nil, err
	}
	residents := map[string][]*corev1.Pod{}
	for i := range pods.Items {
		if pod := &pods.Items[i]; pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !reclaimed.Finished(pod) {
			residents[pod.Spec.NodeName] = append(residents[pod.Spec.NodeName], pod)
		}
	}
	drifted := sets.New[string]()
	for _, object := range j.claims.GetStore().List() {
		if claim := object.(*nodeClaim); claim.drifted {
			drifted.Insert(claim.node)
		}
	}
	byPool := map[string][]resting.Node{}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if pool, report := node.Labels[labelNodePool], occupied[node.Name]; pool != "" && report.Services != nil {
			byPool[pool] = append(byPool[pool], describe(node, report, residents[node.Name], drifted.Has(node.Name)))
		}
	}
	rests, tries := map[string]resting.Rest{}, map[string]*resting.Pool{}
	for _, object := range pools {
		pool := object.(*stored.Object)
		tries[pool.Name] = cmp.Or(j.tries[pool.Name], &resting.Pool{})
		maps.Copy(rests, tries[pool.Name].Next(now, rulesOf(pool, now), byPool[pool.Name]))
	}
	j.tries = tries
	return rests, residents, nil
}

func describe(node *corev1.Node, report reports.Occupied, residents []*corev1.Pod, drifted bool) resting.Node {
	services, allocatable := report.Services, reclaimed.FromList(node.Status.Allocatable)
	return resting.Node{
		Name: node.Name, Services: int(services.Pods), Requests: reclaimed.FromList(services.Requests),
		Allocatable: allocatable, Free: allocatable.Sub(report.Requests),
		FreeSlots:     int(node.Status.Allocatable.Pods().Value()) - int(services.Pods) - int(services.OtherPods),
		ReclaimedPods: len(residents), Tied: slices.ContainsFunc(residents, reclaimed.Tied),
		Pinned:  services.Pinned || node.Annotations[reclaimed.AnnotationDoNotDisrupt] == "true",
		Drifted: drifted, Disrupted: isDisrupted(node),
	}
}

// mark tells the node's agent. An empty why ends the rest.
func (j *job) mark(ctx context.Context, node, why string) error {
	annotations := map[string]any{v1alpha1.AnnotationResting: nil}
	if why != "" {
		annotations[v1alpha1.AnnotationResting] = why
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(j.client.Patch(ctx, live.Ref(stored.ReportKind(), client.ObjectKey{Name: node}), client.RawPatch(types.MergePatchType, patch)))
}

func (j *job) vacate(ctx context.Context, pods []*corev1.Pod, why string) error {
	var errs []error
	for _, pod := range pods {
		switch err := writes.Evict(ctx, j.client, pod, metav1.Preconditions{UID: &pod.UID}); {
		case err == nil:
			j.events.Eventf(pod, nil, corev1.EventTypeWarning, reclaimed.EventVacated, "Vacate", "On %s: %s", pod.Spec.NodeName, why)
		case apierrors.IsTooManyRequests(err):
			j.events.Eventf(pod, nil, corev1.EventTypeWarning, v1alpha1.EventEvictionRefused, "Vacate", "On %s: %s; the eviction failed: %v", pod.Spec.NodeName, why, err)
		case !writes.IsStale(err):
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
