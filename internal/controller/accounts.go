package controller

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	accountEvery = 5 * time.Second
	// roundLimit lets two rounds end within the 30 seconds that a pod has to stop.
	roundLimit = 10 * time.Second
	// maxTotals keeps the ConfigMap within its mebibyte.
	maxTotals = 5000
)

// accounts keeps each team's figures, as metrics and, for those that add up, in a ConfigMap.
type accounts struct {
	mgr       manager.Manager
	reports   *nodeReports
	namespace string
	metrics   *teamMetrics
	last      time.Time
	unsaved   map[string]installed.Totals // by team

	mu     sync.Mutex
	pods   map[types.UID]*corev1.Pod
	events map[string]installed.Totals // by namespace, since the last round
}

func keepAccounts(mgr manager.Manager, pods cache.Cache, reports *nodeReports, namespace string) (*accounts, error) {
	a := &accounts{
		mgr: mgr, reports: reports, namespace: namespace, metrics: newTeamMetrics(), unsaved: map[string]installed.Totals{},
		pods: map[types.UID]*corev1.Pod{}, events: map[string]installed.Totals{},
	}
	return a, errors.Join(a.metrics.register(metrics.Registry), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		informer, err := pods.GetInformer(ctx, &corev1.Pod{})
		if err != nil {
			return err
		}
		handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: a.podChanged, UpdateFunc: func(_, pod any) { a.podChanged(pod) }, DeleteFunc: a.podGone,
		})
		if err == nil && toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			a.last = time.Now()
			a.run(ctx)
		}
		return err
	})))
}

// run ends with a round of its own, or each upgrade would lose what has been counted since the last one.
func (a *accounts) run(ctx context.Context) {
	round := func() {
		// A save that is cut short may have been stored, and would then be added twice.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), roundLimit)
		defer cancel()
		if err := a.round(ctx, time.Now()); err != nil {
			a.mgr.GetLogger().Error(err, "The teams' figures are not up to date")
		}
	}
	wait.Until(round, accountEvery, ctx.Done())
	round()
}

// trimReclaimed keeps what deadlines and accounts read, since a backlog is large.
func trimReclaimed(object any) (any, error) {
	pod, isPod := object.(*corev1.Pod)
	if !isPod {
		return object, nil
	}
	requests := reclaimed.Requests(pod)
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return key != v1alpha1.AnnotationFallbackAfter })
	pod.Labels, pod.ManagedFields = nil, nil
	pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, SchedulingGates: pod.Spec.SchedulingGates, Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			v1alpha1.ResourceMilliCPU: *resource.NewQuantity(requests.CPU, resource.DecimalSI), v1alpha1.ResourceMemory: reclaimed.MemoryQuantity(requests.Memory),
		}},
	}}}
	pod.Status = corev1.PodStatus{
		Phase: pod.Status.Phase, NominatedNodeName: pod.Status.NominatedNodeName,
		Conditions: slices.Clone(slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type != corev1.DisruptionTarget })),
	}
	return pod, nil
}

func (a *accounts) podChanged(object any) {
	pod := object.(*corev1.Pod)
	a.mu.Lock()
	defer a.mu.Unlock()
	if before := a.pods[pod.UID]; before != nil && !reclaimed.Evicted(before) && reclaimed.Evicted(pod) && pod.Spec.NodeName != "" {
		a.events[pod.Namespace] = a.events[pod.Namespace].Plus(installed.Totals{Evictions: 1})
	}
	a.pods[pod.UID] = pod
}

func (a *accounts) podGone(object any) {
	if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	if pod, ok := object.(*corev1.Pod); ok {
		a.podChanged(pod)
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.pods, pod.UID)
	}
}

func (a *accounts) noteFallback(namespace string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events[namespace] = a.events[namespace].Plus(installed.Totals{Fallbacks: 1})
}

func (a *accounts) round(ctx context.Context, now time.Time) error {
	var namespaces corev1.NamespaceList
	offered, err := a.reports.Offer(ctx, now)
	if err := errors.Join(err, a.mgr.GetCache().List(ctx, &namespaces, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	tally, added := placement.Tally{Teams: placement.TeamsOf(nil)}, map[string]installed.Totals{}
	for i := range namespaces.Items {
		tally.Teams.Add(&namespaces.Items[i])
	}
	a.mu.Lock()
	for _, pod := range a.pods {
		tally.Add(pod)
	}
	for namespace, events := range a.events {
		added[tally.Teams.Of(namespace)] = added[tally.Teams.Of(namespace)].Plus(events)
	}
	clear(a.events)
	a.mu.Unlock()

	current := tally.Accounts(offered)
	for team, account := range current {
		if account.Lent.CPU > 0 {
			added[team] = added[team].Plus(installed.Totals{CoreSeconds: float64(account.Lent.CPU) / 1000 * now.Sub(a.last).Seconds()})
		}
	}
	a.last = now
	a.metrics.update(tally.Teams, current, added, now)
	for team, more := range added {
		a.unsaved[team] = a.unsaved[team].Plus(more)
	}
	return a.save(ctx, tally.Teams)
}

// save adds to what is stored, so that a new leader goes on from there. A team's totals go with its last namespace.
func (a *accounts) save(ctx context.Context, teams placement.Teams) error {
	if len(a.unsaved) == 0 {
		return nil
	}
	var stored corev1.ConfigMap
	if err := a.mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: installed.TotalsConfigMap}, &stored); err != nil {
		return err
	}
	totals, err := installed.ReadTotals(&stored)
	if err != nil {
		return err
	}
	maps.DeleteFunc(totals, func(team string, _ installed.Totals) bool { return team != otherTeams && !teams.Has(team) })
	for team, more := range a.unsaved {
		if _, known := totals[team]; !known && len(totals) >= maxTotals {
			team = otherTeams
		}
		totals[team] = totals[team].Plus(more)
	}
	encoded, err := json.Marshal(totals)
	if err != nil {
		return err
	}
	stored.Data = map[string]string{installed.TotalsKey: string(encoded)}
	if err := a.mgr.GetClient().Update(ctx, &stored, client.FieldOwner(component)); err != nil {
		return err
	}
	clear(a.unsaved)
	return nil
}
