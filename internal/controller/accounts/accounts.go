// Package accounts keeps each team's figures, as metrics and, for those that add up, in a ConfigMap.
package accounts

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/reports"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

const (
	accountEvery = 5 * time.Second
	// roundLimit lets two rounds end within the 30 seconds that a pod has to stop.
	roundLimit = 10 * time.Second
	// maxTotals keeps the ConfigMap within its mebibyte.
	maxTotals = 5000
)

// Accounts follows the reclaimed pods, and sums them up by team in rounds.
type Accounts struct {
	mgr       manager.Manager
	nodes     *reports.Reports
	namespace string
	metrics   *teamMetrics
	last      time.Time
	unsaved   map[string]installed.Totals // by team

	mu     sync.Mutex
	pods   map[types.UID]*corev1.Pod
	events map[string]installed.Totals // by namespace, since the last round
}

// Register adds the job to the manager. pods is a cache of the reclaimed pods, and namespace is that of the ConfigMap.
func Register(mgr manager.Manager, pods cache.Cache, nodes *reports.Reports, namespace string) (*Accounts, error) {
	a := &Accounts{
		mgr: mgr, nodes: nodes, namespace: namespace, metrics: newTeamMetrics(), unsaved: map[string]installed.Totals{},
		pods: map[types.UID]*corev1.Pod{}, events: map[string]installed.Totals{},
	}
	return a, errors.Join(a.metrics.register(metrics.Registry), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		informer, err := pods.GetInformer(ctx, &corev1.Pod{})
		if err != nil {
			return err
		}
		handler, err := a.follow(informer)
		if err == nil && toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			a.last = time.Now()
			a.run(ctx)
		}
		return err
	})))
}

// run ends with a round of its own, or each upgrade would lose what has been counted since the last one.
func (a *Accounts) run(ctx context.Context) {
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

func (a *Accounts) follow(informer stored.Notifier) (toolscache.ResourceEventHandlerRegistration, error) {
	return stored.OnChange(informer, a.podChanged)
}

func (a *Accounts) podChanged(before, after *corev1.Pod, _ bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// A deletion brings the pod's last version, which may be the first to show its eviction.
	pod := cmp.Or(after, before)
	if known := a.pods[pod.UID]; known != nil && !reclaimed.Evicted(known) && reclaimed.Evicted(pod) && pod.Spec.NodeName != "" {
		a.events[pod.Namespace] = a.events[pod.Namespace].Plus(installed.Totals{Evictions: 1})
	}
	if after == nil {
		delete(a.pods, pod.UID)
	} else {
		a.pods[pod.UID] = pod
	}
}

// NoteFallback counts a pod that was removed at its deadline.
func (a *Accounts) NoteFallback(namespace string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events[namespace] = a.events[namespace].Plus(installed.Totals{Fallbacks: 1})
}

func (a *Accounts) round(ctx context.Context, now time.Time) error {
	line, teams, err := a.census(ctx, now)
	if err != nil {
		return err
	}
	added := map[string]installed.Totals{}
	a.mu.Lock()
	for namespace, events := range a.events {
		added[teams.Of(namespace)] = added[teams.Of(namespace)].Plus(events)
	}
	clear(a.events)
	a.mu.Unlock()

	current := line.Accounts(now)
	for team, account := range current {
		if lent, seconds := account.Lent, now.Sub(a.last).Seconds(); lent != (reclaimed.Resources{}) {
			added[team] = added[team].Plus(installed.Totals{CoreSeconds: float64(lent.CPU) / 1000 * seconds, ByteSeconds: float64(lent.Memory) * seconds})
		}
	}
	a.last = now
	a.metrics.update(teams, current, added, now)
	for team, more := range added {
		a.unsaved[team] = a.unsaved[team].Plus(more)
	}
	return a.save(ctx, teams)
}

// census builds the line as the scheduler would have it now.
func (a *Accounts) census(ctx context.Context, now time.Time) (*placement.Line, placement.Teams, error) {
	var namespaces corev1.NamespaceList
	var nodes corev1.NodeList
	byNode, err := a.nodes.ByNode(ctx)
	cached := a.mgr.GetCache()
	err = errors.Join(err, cached.List(ctx, &namespaces, client.UnsafeDisableDeepCopy), cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy))
	teams := placement.TeamsOf(nil)
	for i := range namespaces.Items {
		teams.Add(&namespaces.Items[i])
	}
	line := placement.NewLine(placement.Config{MaxReportAge: reports.MaxAge(), Quiet: true})
	line.SetTeams(teams)
	for i, node := range nodes.Items {
		line.SetNode(&nodes.Items[i])
		line.SetReport(node.Name, byNode[node.Name], now)
	}
	a.mu.Lock()
	pods := slices.Collect(maps.Values(a.pods))
	a.mu.Unlock()
	for _, pod := range pods {
		if read, counts := placement.Counted(pod); counts {
			line.SetPod(read, now)
		}
	}
	return line, teams, err
}

// save adds to what is stored, so that a new leader goes on from there. A team's totals go with its last namespace.
func (a *Accounts) save(ctx context.Context, teams placement.Teams) error {
	if len(a.unsaved) == 0 {
		return nil
	}
	var configMap corev1.ConfigMap
	if err := a.mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: installed.TotalsConfigMap}, &configMap); err != nil {
		return err
	}
	totals, err := installed.ReadTotals(&configMap)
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
	configMap.Data = map[string]string{installed.TotalsKey: string(encoded)}
	if err := a.mgr.GetClient().Update(ctx, &configMap, client.FieldOwner(installed.Controller)); err != nil {
		return err
	}
	clear(a.unsaved)
	return nil
}
