// Package reports follows the nodes' NodeHeadrooms, for the jobs that need the cluster's offer or the agents' progress.
package reports

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// nodeReport is what is kept of a NodeHeadroom.
type nodeReport struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	watched placement.WatchedReport
	// policyGeneration is that of the policy which the node's agent follows.
	policyGeneration int64
	services         *v1alpha1.Services
	resting          string
	runs             []v1alpha1.Run
}

// DeepCopyObject implements runtime.Object.
func (r *nodeReport) DeepCopyObject() runtime.Object { return new(*r) }

func decodeReport(object *stored.Object) *nodeReport {
	headroom, _ := stored.Report(object) // one that cannot be read offers nothing
	// This field is read by itself, so that no fault in the rest can matter.
	var status struct {
		PolicyGeneration int64 `json:"policyGeneration"`
	}
	_ = json.Unmarshal(object.Status, &status)
	report := &nodeReport{
		ObjectMeta:       metav1.ObjectMeta{Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion},
		watched:          placement.WatchedReportOf(headroom),
		policyGeneration: status.PolicyGeneration,
		resting:          object.Annotations[v1alpha1.AnnotationResting],
	}
	if headroom != nil {
		report.services, report.runs = headroom.Status.Services, headroom.Status.Runs
	}
	return report
}

// Reports holds the latest report of each node.
type Reports struct {
	informer cache.SharedInformer
	synced   cache.InformerSynced

	mu     sync.Mutex
	byNode map[string]placement.Report // each dated by when it was seen
}

// Watch has every replica follow the reports.
func Watch(mgr manager.Manager) (*Reports, error) {
	informer, err := watched.Watch(mgr, watched.OnAll, stored.ReportKind(), "nodeheadrooms", decodeReport)
	if err != nil {
		return nil, err
	}
	r := &Reports{informer: informer, byNode: map[string]placement.Report{}}
	handler, err := stored.OnChange(informer, r.record)
	if err != nil {
		return nil, err
	}
	r.synced = handler.HasSynced
	return r, nil
}

func (r *Reports) record(before, after *nodeReport, initial bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case after == nil:
		delete(r.byNode, before.Name)
	case before == nil || !after.watched.Repeats(before.watched):
		r.byNode[after.Name] = after.watched.SeenAt(time.Now(), initial)
	}
}

// MaxAge is how long a report counts. The scheduler's own setting is not known here.
func MaxAge() time.Duration { return config.DefaultHeadroomArgs().MaxReportAge.Duration }

// ByNode returns the latest reports.
func (r *Reports) ByNode(ctx context.Context) (map[string]placement.Report, error) {
	if err := watched.WaitFor(ctx, r.synced); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byNode), nil
}

// Offer sums the offers of the nodes that lend.
func (r *Reports) Offer(ctx context.Context, now time.Time) (reclaimed.Resources, error) {
	byNode, err := r.ByNode(ctx)
	return placement.Offered(maps.Values(byNode), now.Add(-MaxAge())), err
}

// Offers returns the offer of each node that takes new pods.
func (r *Reports) Offers(ctx context.Context, now time.Time) (map[string]reclaimed.Resources, error) {
	if err := watched.WaitFor(ctx, r.synced); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	offers := make(map[string]reclaimed.Resources, len(r.byNode))
	for name, report := range r.byNode {
		if report.Closed(now.Add(-MaxAge())) == placement.Admitted && report.PodFormat >= v1alpha1.PodFormat {
			offers[name] = report.Offered
		}
	}
	return offers, nil
}

// OnRun calls ended once for each run that a node reports. initial marks those of the first list.
func (r *Reports) OnRun(ended func(run *v1alpha1.Run, initial bool)) error {
	_, err := stored.OnChange(r.informer, func(before, after *nodeReport, initial bool) {
		if after == nil {
			return
		}
		for i := range after.runs {
			if run := &after.runs[i]; before == nil || !slices.Contains(before.runs, *run) {
				ended(run, initial)
			}
		}
	})
	return err
}

// PolicyGenerations returns, by node, the generation of the policy that its agent follows.
func (r *Reports) PolicyGenerations(ctx context.Context) (map[string]int64, error) {
	if err := watched.WaitFor(ctx, r.informer.HasSynced); err != nil {
		return nil, err
	}
	generations := map[string]int64{}
	for _, object := range r.informer.GetStore().List() {
		report := object.(*nodeReport)
		generations[report.Name] = report.policyGeneration
	}
	return generations, nil
}

// Occupied is what a NodeHeadroom says of the node's online pods, and of its rest.
type Occupied struct {
	// Services is nil in a report from an earlier release.
	Services *v1alpha1.Services
	Requests reclaimed.Resources
	Lending  bool
	Resting  string
}

// Occupied returns that of each node that has a NodeHeadroom.
func (r *Reports) Occupied(ctx context.Context) (map[string]Occupied, error) {
	if err := watched.WaitFor(ctx, r.informer.HasSynced); err != nil {
		return nil, err
	}
	byNode := map[string]Occupied{}
	for _, object := range r.informer.GetStore().List() {
		report := object.(*nodeReport)
		byNode[report.Name] = Occupied{report.services, report.watched.Report.OnlineRequests, report.watched.Report.Lending, report.resting}
	}
	return byNode, nil
}

// OnPolicyGeneration calls changed whenever PolicyGenerations may have another answer.
func (r *Reports) OnPolicyGeneration(changed func()) error {
	_, err := stored.OnChange(r.informer, func(before, after *nodeReport, _ bool) {
		if before == nil || after == nil || before.policyGeneration != after.policyGeneration {
			changed()
		}
	})
	return err
}
