package controller

import (
	"context"
	"encoding/json"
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
)

// nodeReport is what is kept of a NodeHeadroom.
type nodeReport struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	placement.Report
	// policyGeneration is that of the policy which the node's agent follows.
	policyGeneration int64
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
	return &nodeReport{
		ObjectMeta:       metav1.ObjectMeta{Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion},
		Report:           placement.ReportOf(headroom),
		policyGeneration: status.PolicyGeneration,
	}
}

// nodeReports follows what the nodes' agents report.
type nodeReports struct {
	informer cache.SharedInformer
	synced   cache.InformerSynced

	mu     sync.Mutex
	byNode map[string]nodeReport
}

func watchReports(mgr manager.Manager) (*nodeReports, error) {
	informer, err := watched.Watch(mgr, watched.OnLeader, stored.ReportKind(), "nodeheadrooms", decodeReport)
	if err != nil {
		return nil, err
	}
	r := &nodeReports{informer: informer, byNode: map[string]nodeReport{}}
	handler, err := stored.OnChange(informer, r.record)
	if err != nil {
		return nil, err
	}
	r.synced = handler.HasSynced
	return r, nil
}

func (r *nodeReports) record(before, after *nodeReport, _ bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if after == nil {
		delete(r.byNode, before.Name)
		return
	}
	r.byNode[after.Name] = *after
}

// Offer sums the offers of the nodes that lend.
func (r *nodeReports) Offer(ctx context.Context, now time.Time) (offered reclaimed.Resources, err error) {
	if err := watched.WaitFor(ctx, r.synced); err != nil {
		return offered, err
	}
	freshSince := now.Add(-config.DefaultHeadroomArgs().MaxReportAge.Duration)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, report := range r.byNode {
		if report.Closed(freshSince) == placement.Admitted {
			offered = offered.Add(report.Offered)
		}
	}
	return offered, nil
}

// PolicyGenerations returns, by node, the generation of the policy that its agent follows.
func (r *nodeReports) PolicyGenerations(ctx context.Context) (map[string]int64, error) {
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

// OnPolicyGeneration calls changed whenever PolicyGenerations may have another answer.
func (r *nodeReports) OnPolicyGeneration(changed func()) error {
	_, err := stored.OnChange(r.informer, func(before, after *nodeReport, _ bool) {
		if before == nil || after == nil || before.policyGeneration != after.policyGeneration {
			changed()
		}
	})
	return err
}
